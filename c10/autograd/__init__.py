"""Gradients of any order. Importing this package switches recording on."""

import c10.autograd.attributes
import c10.autograd.functional
import c10.autograd.recording
from c10.autograd.anomaly import detect_anomaly, is_anomaly_enabled, set_detect_anomaly
from c10.autograd.checking import GradcheckError, gradcheck, gradgradcheck
from c10.autograd.function import Function
from c10.autograd.grad_mode import (
    enable_grad,
    inference_mode,
    is_grad_enabled,
    is_inference_mode_enabled,
    no_grad,
    set_grad_enabled,
)
from c10.autograd.passes import backward, grad

