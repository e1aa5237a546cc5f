"""Schedules for the learning rate.

Where it can, a schedule changes the rate that it finds in the group, so that several schedules,
and changes made by hand, multiply together.
"""

from c10.optim.lr_scheduler.base import LRScheduler as LRScheduler
from c10.optim.lr_scheduler.combined import ChainedScheduler as ChainedScheduler
from c10.optim.lr_scheduler.combined import SequentialLR as SequentialLR
from c10.optim.lr_scheduler.curves import ConstantLR as ConstantLR
from c10.optim.lr_scheduler.curves import CosineAnnealingLR as CosineAnnealingLR
from c10.optim.lr_scheduler.curves import ExponentialLR as ExponentialLR
from c10.optim.lr_scheduler.curves import LambdaLR as LambdaLR
from c10.optim.lr_scheduler.curves import LinearLR as LinearLR
from c10.optim.lr_scheduler.curves import MultiplicativeLR as MultiplicativeLR
from c10.optim.lr_scheduler.curves import MultiStepLR as MultiStepLR
from c10.optim.lr_scheduler.curves import PolynomialLR as PolynomialLR
from c10.optim.lr_scheduler.curves import StepLR as StepLR
from c10.optim.lr_scheduler.cycles import CosineAnnealingWarmRestarts as CosineAnnealingWarmRestarts
from c10.optim.lr_scheduler.cycles import CyclicLR as CyclicLR
from c10.optim.lr_scheduler.cycles import OneCycleLR as OneCycleLR
from c10.optim.lr_scheduler.plateau import ReduceLROnPlateau as ReduceLROnPlateau

_LRScheduler = LRScheduler  # its older name, which many subclasses use
