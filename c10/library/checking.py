"""`opcheck`: whether what was declared about a custom op agrees with its kernel."""

from __future__ import annotations

from typing import Any

import c10
from c10._tensor import Tensor
from c10.guts.tree import leaves_of, map_tree
from c10.library.named import CustomOpDef, find
from c10.testing import assert_close


class OpCheckError(Exception):
    """A test of `opcheck` failed."""


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in leaves_of(tree) if isinstance(leaf, Tensor)]


def _copies(values: Any, device: Any = None) -> Any:
    def copy(x: Tensor) -> Tensor:
        return x.detach().to(device or x.device, copy=True).requires_grad_(x.requires_grad)

    return map_tree(lambda x: copy(x) if isinstance(x, Tensor) else x, values)


@c10.no_grad()
def _schema(entry: CustomOpDef, values: dict[str, Any], **tolerances: Any) -> None:
    entry(**(after := _copies(values)))
    for name in values.keys() - set(entry.op.mutates):
        message = f"it wrote to {name}, which is not in mutates_args"
        old, new = _tensors(values[name]), _tensors(after[name])
        assert_close(new, old, rtol=0, atol=0, equal_nan=True, msg=message)


def _autograd(entry: CustomOpDef, values: dict[str, Any], **tolerances: Any) -> None:
    outputs = [out for out in _tensors(entry(**_copies(values))) if out.requires_grad]
    if outputs:
        c10.autograd.backward(outputs, [c10.ones_like(out) for out in outputs])


@c10.no_grad()
def _fake(entry: CustomOpDef, values: dict[str, Any], **tolerances: Any) -> None:
    real, fake = (
        [(out.shape, out.dtype) for out in _tensors(entry(**_copies(values, device)))]
        for device in (None, "meta")
    )
    if real != fake:
        raise AssertionError(f"the kernel gave {real}, and the fake one {fake}")


@c10.no_grad()
def _compiled(entry: CustomOpDef, values: dict[str, Any], **tolerances: Any) -> None:
    state, expected = c10.get_rng_state(), entry(**_copies(values))
    c10.set_rng_state(state)
    found = c10.compile(entry.__call__, min_elements=0)(**_copies(values))
    assert_close(found, expected, equal_nan=True, **tolerances)


_TESTS = {
    "test_schema": _schema,
    "test_autograd_registration": _autograd,
    "test_faketensor": _fake,
    "test_aot_dispatch_dynamic": _compiled,
}


def opcheck(
    op: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any] | None = None,
    *,
    test_utils: Any = tuple(_TESTS),
    raise_exception: bool = True,
    atol: float | None = None,
    rtol: float | None = None,
) -> dict[str, Any]:
    """Test a custom op on copies of the arguments. Returns "SUCCESS" or the error, by test.

    It must write only to `mutates_args`, have a derivative if an argument requires grad, give the
    same shapes and dtypes on meta tensors, and give the same values under `c10.compile`.
    """
    entry, outcomes = find(op), dict[str, Any]()
    values = entry._signature.bind(*args, **kwargs or {}).arguments
    for name in [test_utils] if isinstance(test_utils, str) else test_utils:
        if (test := _TESTS.get(name.replace("_static", "_dynamic"))) is None:
            raise ValueError(f"opcheck: expected tests among {list(_TESTS)}, got {name!r}")
        try:
            test(entry, values, atol=atol, rtol=rtol)
            outcomes[name] = "SUCCESS"
        except Exception as error:
            if raise_exception:
                raise OpCheckError(f"opcheck: {entry.name()} failed {name}: {error}") from error
            outcomes[name] = error
    return outcomes
