"""Schedules for the learning rate.

Where it can, a schedule changes the rate that it finds in the group, so that several schedules,
and changes made by hand, multiply together.
"""

from c10.optim.lr_scheduler.base import LRScheduler
from c10.optim.lr_scheduler.combined import ChainedScheduler, SequentialLR
from c10.optim.lr_scheduler.curves import (
    ConstantLR,
    CosineAnnealingLR,
    ExponentialLR,
    LambdaLR,
    LinearLR,
    MultiplicativeLR,
    MultiStepLR,
    PolynomialLR,
    StepLR,
)
from c10.optim.lr_scheduler.cycles import CosineAnnealingWarmRestarts, CyclicLR, OneCycleLR
from c10.optim.lr_scheduler.plateau import ReduceLROnPlateau

_LRScheduler = LRScheduler  # its older name, which many subclasses use
