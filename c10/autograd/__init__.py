"""Gradients of any order. Importing this package switches recording on."""

from c10.autograd import attributes, functional, recording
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

__all__ = [
    "Function", "GradcheckError", "attributes", "backward", "detect_anomaly", "enable_grad",
    "functional", "grad", "gradcheck", "gradgradcheck", "inference_mode", "is_anomaly_enabled", "is_grad_enabled",
    "is_inference_mode_enabled", "no_grad", "recording", "set_detect_anomaly", "set_grad_enabled",
]  # fmt: skip
