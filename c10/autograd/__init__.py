"""Gradients of any order. Importing this package switches recording on."""

import c10.autograd.attributes
import c10.autograd.recording
from c10.autograd.grad_mode import (
    enable_grad,
    inference_mode,
    is_grad_enabled,
    is_inference_mode_enabled,
    no_grad,
    set_grad_enabled,
)
from c10.autograd.passes import backward, grad
from c10.op.table import on_first_use

TYPE_CHECKING = False
if TYPE_CHECKING:
    from c10.autograd import function, functional
    from c10.autograd.anomaly import detect_anomaly, is_anomaly_enabled, set_detect_anomaly
    from c10.autograd.checking import GradcheckError, gradcheck, gradgradcheck
    from c10.autograd.function import Function

on_first_use(
    globals(),
    {
        "Function": "c10.autograd.function:Function",
        "GradcheckError": "c10.autograd.checking:GradcheckError",
        "detect_anomaly": "c10.autograd.anomaly:detect_anomaly",
        "function": "c10.autograd.function",
        "functional": "c10.autograd.functional",
        "gradcheck": "c10.autograd.checking:gradcheck",
        "gradgradcheck": "c10.autograd.checking:gradgradcheck",
        "is_anomaly_enabled": "c10.autograd.anomaly:is_anomaly_enabled",
        "set_detect_anomaly": "c10.autograd.anomaly:set_detect_anomaly",
    },
)
