"""Checks a backend against the CPU, op by op, on the ops' samples."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import c10
from c10.backend import Backend, find_backend
from c10.op.dispatch import Op
from c10.op.roles import Decomposition, Empty, Grow, Memory
from c10.testing.comparison import assert_close
from c10.testing.samples import LAYOUTS, Call, forms_of, leaves, mapped, sample
from c10.testing.stresses import bad_calls, hard_calls

STATUSES = ("native", "composed", "falling back", "missing", "wrong")
# Room for another order of summation, and for a definition that rounds at each step.
TOLERANCES = {c10.float64: 1e-7, c10.float32: 2e-4, c10.float16: 2e-2, c10.bfloat16: 1e-1}
TOLERANCES |= {c10.complex128: 1e-7, c10.complex64: 2e-4}
_BAD_CALL = (RuntimeError, TypeError, ValueError, IndexError)


class Raised(str):
    """The outcome of a call with bad data."""


class Verdict(NamedTuple):
    """How an op runs on a backend: one of `STATUSES`, and the first fault or what fell back."""

    op: str
    status: str
    detail: str = ""


def check_op(op: Op, device: str, dtypes: tuple[c10.dtype, ...] | None = None) -> Verdict:
    """Compare an op's values, dtypes and gradients with the CPU's, over dtypes and layouts."""
    backend = find_backend(device)
    before = dict(backend.fallback_counts)
    unsupported = None  # a call whose result has a dtype that the backend lacks
    dtypes, is_native = dtypes or backend.dtypes, _has_kernel(op, backend)
    for label, run, call, dtype in trials(op, dtypes, is_native and device != "meta"):
        try:
            expected = run(call, "cpu")
        except _BAD_CALL:
            continue
        if not all(backend.supports(tensor.dtype) for tensor in leaves(expected)):
            unsupported = call
        if call is unsupported:
            continue
        try:
            compare(op, run(call, device), expected, dtype, device)
        except Exception as error:
            status = "missing" if isinstance(error, NotImplementedError) else "wrong"
            text = " ".join(str(error).split())
            return Verdict(op.name, status, f"{label}: {type(error).__name__}: {text}")
    fell = [name for name, count in backend.fallback_counts.items() if count != before.get(name)]
    if fell:
        return Verdict(op.name, "falling back", ", ".join(fell))
    return Verdict(op.name, "native" if is_native else "composed")


def _has_kernel(op: Op, backend: Backend) -> bool:
    try:
        return bool(op.kernel(backend.type_id))
    except NotImplementedError:
        return False


def trials(
    op: Op, dtypes: tuple[c10.dtype, ...], is_native: bool = False
) -> Iterator[tuple[str, Callable[[Call, str], Any], Call, c10.dtype]]:
    """Each way to try an op: a label, `run(call, device)`, the call and its dtype.

    An op that has a kernel of its own also gets the calls of `c10.testing.stresses`.
    """
    if isinstance(op.role, Memory):
        return
    floats = [dtype for dtype in dtypes if dtype.is_differentiable]
    finest = min(floats, key=TOLERANCES.__getitem__, default=None)
    for dtype in dtypes:
        thorough = dtype in (finest, c10.int64)
        for layout in LAYOUTS if thorough else ("dense",):
            try:
                call = sample(op, 5, dtype=dtype, layout=layout)
            except _BAD_CALL:
                continue
            runs = {"result": _result}
            if thorough and layout in ("dense", "transposed"):
                runs |= {form: _FORMS[form] for form in forms_of(op) if form in _FORMS}
                if dtype is finest and not op.random:
                    runs["gradient"] = _gradient
            for name, run in runs.items():
                yield f"{name}, {dtype.name}, {layout}", partial(run, op), call, dtype
    if is_native:
        for label, call, dtype in hard_calls(op, finest):
            if dtype in dtypes:
                yield f"{label}, {dtype.name}", partial(_result, op), call, dtype
        for label, call in bad_calls(op, finest):
            yield label, partial(_error, op), call, c10.int64


def _error(op: Op, call: Call, device: str) -> Any:
    """What the call raises by the time its result is read. Primitives have a stated class."""
    try:
        for result in leaves(call.to(c10, device).run(op)):
            result.cpu()
    except (IndexError, RuntimeError) as error:
        if isinstance(error, NotImplementedError):
            raise
        return Raised(type(error).__name__ if op.is_primitive else "an error")
    return Raised("no error")


def _result(op: Op, call: Call, device: str) -> Any:
    call = call.to(c10, device)
    return call.run(op), call.tensors()  # the inputs too: only some ops may change them


def _in_place(op: Op, call: Call, device: str) -> Any:
    return _result(op.in_place, call, device)


def _out(op: Op, call: Call, device: str) -> Any:
    call = call.to(c10, device)
    out = mapped(call.run(op), lambda result: result.new_zeros((*result.shape, 2))[..., 0])
    call.run(op, out=out)
    return out


def _gradient(op: Op, call: Call, device: str) -> Any:
    call = call.to(c10, device, requires_grad=True)
    results = [result for result in leaves(call.run(op)) if result.requires_grad]
    if isinstance(op.role, Decomposition):
        results = [(result * result.conj()).real for result in results]
    inputs = [tensor for tensor in call.tensors() if tensor.requires_grad]
    if not results:
        return None
    weights = [
        c10.arange(result.numel(), device="cpu").sin().view(result.shape).to(result)
        for result in results
    ]
    grads = c10.autograd.grad(results, inputs, weights, allow_unused=True)
    return [c10.zeros_like(t) if g is None else g for t, g in zip(inputs, grads, strict=True)]


_FORMS = {"in-place": _in_place, "out": _out}


def compare(op: Op, actual: Any, expected: Any, dtype: c10.dtype, device: str) -> None:
    """Raise AssertionError unless a trial on `device` gave what the CPU's did."""
    if isinstance(expected, Raised):
        if actual != expected:
            raise AssertionError(f"expected {expected}, got {actual}")
        return
    dtypes = [dtype, *(tensor.dtype for tensor in leaves(expected))]
    tolerance = max(TOLERANCES.get(dtype, 0.0) for dtype in dtypes)
    blank = op.random or isinstance(op.role, Empty | Grow)

    def comparable(value: Any) -> Any:
        if not isinstance(value, c10.Tensor):
            return value if isinstance(value, int | float | complex | None) else type(value) is str
        if blank or value.is_meta or device == "meta":
            return value.detach().to("meta")
        value = value.detach().cpu()
        return value.abs() if isinstance(op.role, Decomposition) else value

    if any(t.device.type != c10.device(device).type for t in leaves(actual)):
        raise AssertionError(f"expected results on {device}")
    actual, expected = mapped(actual, comparable), mapped(expected, comparable)
    assert_close(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
