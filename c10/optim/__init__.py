"""Optimisers, and schedules for their learning rates."""

from c10.guts.long_help import offer_long_help as _offer_long_help
from c10.optim import lr_scheduler as lr_scheduler
from c10.optim import swa_utils as swa_utils
from c10.optim.averaged import ASGD as ASGD
from c10.optim.composed import Adagrad as Adagrad
from c10.optim.composed import Adamax as Adamax
from c10.optim.composed import NAdam as NAdam
from c10.optim.composed import RAdam as RAdam
from c10.optim.first_order import SGD as SGD
from c10.optim.first_order import Adadelta as Adadelta
from c10.optim.first_order import Adam as Adam
from c10.optim.first_order import AdamW as AdamW
from c10.optim.first_order import RMSprop as RMSprop
from c10.optim.lbfgs import LBFGS as LBFGS
from c10.optim.matrix import Adafactor as Adafactor
from c10.optim.matrix import Muon as Muon
from c10.optim.optimizer import Optimizer as Optimizer
from c10.optim.sign import Rprop as Rprop

_offer_long_help(globals())
