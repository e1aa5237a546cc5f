"""Reverse and forward mode, to any order. Importing this package switches recording on."""

import c10.autograd.attributes
import c10.autograd.recording
from c10.autograd.grad_mode import enable_grad as enable_grad
from c10.autograd.grad_mode import inference_mode as inference_mode
from c10.autograd.grad_mode import is_grad_enabled as is_grad_enabled
from c10.autograd.grad_mode import is_inference_mode_enabled as is_inference_mode_enabled
from c10.autograd.grad_mode import no_grad as no_grad
from c10.autograd.grad_mode import set_grad_enabled as set_grad_enabled
from c10.autograd.passes import backward as backward
from c10.autograd.passes import grad as grad
from c10.op.table import on_first_use

TYPE_CHECKING = False
if TYPE_CHECKING:
    from c10.autograd import forward_ad as forward_ad
    from c10.autograd import function as function
    from c10.autograd import functional as functional
    from c10.autograd import graph as graph
    from c10.autograd.anomaly import detect_anomaly as detect_anomaly
    from c10.autograd.anomaly import is_anomaly_enabled as is_anomaly_enabled
    from c10.autograd.anomaly import set_detect_anomaly as set_detect_anomaly
    from c10.autograd.checking import GradcheckError as GradcheckError
    from c10.autograd.checking import gradcheck as gradcheck
    from c10.autograd.checking import gradgradcheck as gradgradcheck
    from c10.autograd.function import Function as Function

on_first_use(
    globals(),
    {
        "Function": "c10.autograd.function:Function",
        "GradcheckError": "c10.autograd.checking:GradcheckError",
        "detect_anomaly": "c10.autograd.anomaly:detect_anomaly",
        "forward_ad": "c10.autograd.forward_ad",
        "function": "c10.autograd.function",
        "functional": "c10.autograd.functional",
        "gradcheck": "c10.autograd.checking:gradcheck",
        "gradgradcheck": "c10.autograd.checking:gradgradcheck",
        "graph": "c10.autograd.graph",
        "is_anomaly_enabled": "c10.autograd.anomaly:is_anomaly_enabled",
        "set_detect_anomaly": "c10.autograd.anomaly:set_detect_anomaly",
    },
)
