"""Optimisers, and schedules for their learning rates."""

from c10.optim import lr_scheduler
from c10.optim.first_order import SGD, Adadelta, Adagrad, Adam, Adamax, AdamW, RAdam, RMSprop
from c10.optim.lbfgs import LBFGS
from c10.optim.optimizer import Optimizer
