"""Running a sample through a saved graph, ONNX Runtime or compiled C."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from conformance.trees import mapped


class Refused(Exception):
    """An exporter says that its format can't hold the call."""


def via_saved(lib: Any, run: Callable[..., Any], fresh: Callable[[bool], Any]) -> Any:
    traced, file = lib.jit.trace(run), io.BytesIO()
    for halved in (True, False, False):  # The later ones add a recording if a guard fails.
        traced(*fresh(halved))
    lib.jit.save(traced, file)
    loaded = lib.jit.load(io.BytesIO(file.getvalue()))
    for _ in range(2):  # The third call runs a plan.
        loaded(*fresh(False))
    return loaded


def via_onnx(lib: Any, run: Callable[..., Any], fresh: Callable[[bool], Any]) -> Any:
    import onnx
    import onnxruntime

    def for_numpy(value: Any) -> Any:
        return value.float() if getattr(value, "dtype", None) is lib.bfloat16 else value

    file = io.BytesIO()
    lib.onnx.export(lambda *tensors: mapped(run(*tensors), for_numpy), fresh(True), file)
    onnx.checker.check_model(file.getvalue(), full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(file.getvalue(), options)

    def staged(*tensors: Any) -> Any:
        feeds = {f"input_{at}": np.array(t.detach().numpy()) for at, t in enumerate(tensors)}
        return shaped_like(lib, run(*fresh(False)), map(lib.from_numpy, session.run(None, feeds)))

    return staged


class ViaC:
    """A first pass over an entry's samples only notes the calls, so that they compile together."""

    def __init__(self) -> None:
        self.jobs: list[Any] = []
        self.results: Iterator[Any] | None = None

    def compile(self) -> None:
        from c10.testing.c_programs import SANITIZED, run_each_in_c

        self.results = iter(run_each_in_c(self.jobs, ["cc", *SANITIZED]))

    def __call__(self, lib: Any, run: Callable[..., Any], fresh: Callable[[bool], Any]) -> Any:
        def as_tensor(value: Any) -> Any:
            is_float = isinstance(value, float)
            return lib.as_tensor(value, dtype=lib.float64 if is_float else None)

        if self.results is None:
            self.jobs.append((lambda *tensors: mapped(run(*tensors), as_tensor), fresh(False)))
            raise Refused
        if isinstance(result := next(self.results), Exception):
            raise result
        return lambda *tensors: shaped_like(lib, run(*tensors), result)


def shaped_like(lib: Any, eager: Any, tensors: Any) -> Any:
    """An eager result, with these tensors in place of its own and of its numbers."""
    found = iter(tensors)

    def in_place_of(value: Any) -> Any:
        if value is None:
            return None
        if not isinstance(value, lib.Tensor):
            return next(found).item()
        return next(found).bfloat16() if value.dtype is lib.bfloat16 else next(found)

    return mapped(eager, in_place_of)


# Each exports `run`, on examples that `fresh(halved)` makes, and gives a function that runs that.
EXPORTS = {"saved": via_saved, "onnx": via_onnx, "c": (via_c := ViaC())}


def exported(lib: Any, export: Any, run: Any, fresh: Any, inputs: list[Any]) -> Any:
    try:
        staged = export(lib, run, fresh)
    except lib.export.ExportError as error:
        raise Refused(str(error).partition(", but ")[2] or error) from None
    return staged(*inputs)
