"""Custom ops in PyTorch's forms."""

import pickle

import numpy as np
import pytest

import c10
from c10 import Tensor, library
from c10.testing import assert_close


@library.custom_op("tests::sin", mutates_args=())
def numpy_sin(x: Tensor, *, scale: float = 1.0) -> Tensor:
    return c10.from_numpy(np.asarray(np.sin(x.numpy()) * scale))


@numpy_sin.register_fake
def _(x, *, scale=1.0):
    return c10.empty_like(x)


def keep_input(ctx, inputs, keyword_only_inputs, output):
    ctx.save_for_backward(*inputs)
    ctx.scale = keyword_only_inputs["scale"]


numpy_sin.register_autograd(
    lambda ctx, grad: grad * ctx.scale * ctx.saved_tensors[0].cos(), setup_context=keep_input
)


@library.custom_op("tests::bump", mutates_args={"xs"}, device_types="cpu")
def bump(xs: list[Tensor], by: int) -> None:
    assert type(xs) is list
    for x in xs:
        x.numpy()[...] += by


@pytest.fixture
def lib():
    yield (made := library.Library("scratch", "DEF"))
    made._destroy()


def test_an_op_has_a_kernel_a_fake_and_a_derivative():
    x = c10.randn(3, dtype=c10.float64, requires_grad=True)
    assert_close(c10.ops.tests.sin(x, scale=2), 2 * x.sin())
    assert c10.ops.tests.sin.default is numpy_sin is pickle.loads(pickle.dumps(numpy_sin))
    assert c10.autograd.gradcheck(numpy_sin, x, check_forward_ad=True)
    assert c10.autograd.gradgradcheck(lambda x: numpy_sin(x, scale=3), x)
    assert numpy_sin(c10.empty(2, 5, device="meta")).shape == (2, 5)
    assert not hasattr(c10.ops.tests, "cos")


def test_it_is_one_op_to_modes_and_graphs():
    seen = []
    mode = type(
        "M", (c10.DispatchMode,), {"dispatch": lambda _, op, a: seen.append(op.name) or op.apply(a)}
    )
    x = c10.zeros(2)
    with mode():
        bump([x], 1)
    assert seen[0] == "tests::bump" and x.tolist() == [1, 1] and x._version

    def step(x):
        bump([x], 1)
        return c10.ops.tests.sin(x * 2) + 1

    for wrapped in c10.compile(step, min_elements=0), (traced := c10.jit.trace(step)):
        for _ in range(4):
            assert_close(wrapped(x), (x * 2).sin() + 1)
    assert x.tolist() == [9, 9] and traced.stats["hits"] > 0, traced.stats


def test_vmap_calls_it_for_each_example_unless_it_has_a_rule():
    x = c10.randn(3, 2)
    assert_close(c10.vmap(c10.func.grad(lambda x: numpy_sin(x).sum()), 1)(x), x.cos().T)
    twice = library.custom_op("tests::twice", lambda x: x * 2, mutates_args=())
    library.register_vmap("tests::twice", lambda info, dims, x: (x * info.batch_size, dims[0]))
    assert_close(c10.vmap(twice)(x), x * 3)


def test_lists_of_tensors_are_differentiated():
    @library.custom_op("tests::scaled", mutates_args=())
    def scaled(xs: list[Tensor], shape: list[int]) -> list[Tensor]:
        return [x * len(shape) for x in xs]

    x = c10.ones(2, requires_grad=True)
    with pytest.raises(RuntimeError, match="register_autograd"):
        scaled([x], [1])[0].sum().backward()
    scaled.register_autograd(lambda ctx, grads: ([g * 2 for g in grads], None))
    sum(scaled([x, x * 3], [1, 1])).sum().backward()
    assert x.grad.tolist() == [8, 8]


def test_autocast_and_subclasses():
    kind = library.custom_op("tests::copy", lambda x: x.clone(), mutates_args=())
    kind.register_autocast("cpu", c10.float16)
    with c10.autocast("cpu"):
        assert kind(c10.ones(1)).dtype is c10.float16
    tagged = c10.ones(1).as_subclass(type("Tagged", (Tensor,), {}))
    assert type(kind(tagged)) is type(tagged)


def test_a_library_defines_ops_by_schema(lib):
    lib.define("scale(Tensor x, int[2] by=[1, 2], *, str how='a, b') -> Tensor")
    lib.define("scale.Tensor(Tensor x, Tensor by) -> Tensor")
    lib.impl("scale", lambda x, by=(1, 2), *, how="": x * sum(by), "CPU")
    library.impl("scratch::scale.Tensor", "CompositeImplicitAutograd", c10.mul)
    x, scale = c10.ones(1, requires_grad=True), c10.ops.scratch.scale
    assert [scale(x).item(), scale(x, [2, 2]).item(), scale(x, x * 5).item()] == [3, 4, 5]
    assert c10.autograd.grad(scale.default(x), x)[0].item() == 3
    with pytest.raises(NotImplementedError, match="register_fake"):
        scale(c10.ones(1, device="meta"))
    with pytest.raises(RuntimeError, match="is defined"):
        lib.define("scale(Tensor x) -> Tensor")


def test_refusals(lib):
    with pytest.raises(RuntimeError, match="new tensors"):
        library.custom_op("tests::same", lambda x: x[0], mutates_args=())(c10.ones(1))
    with pytest.raises(ValueError, match="namespace::name"):
        library.custom_op("same", mutates_args=())
    with pytest.raises(ValueError, match="expected a schema"):
        lib.define("broken(Tensor) -> Tensor")
    with pytest.raises(TypeError, match="'by' to be an int"):
        bump([], "one")


def test_inferred_schemas_are_pytorchs():
    def prototype(x: Tensor, ys: list[Tensor], z: Tensor | None, n: int = 1, *, f: float = 0.5):
        pass

    prototype.__annotations__["return"] = tuple[Tensor, Tensor]
    schema = library.infer_schema(prototype, mutates_args=["ys"])
    assert schema == (
        "(Tensor x, Tensor(a1!)[] ys, Tensor? z, SymInt n=1, *, float f=0.5) -> (Tensor, Tensor)"
    )
    assert library.parse_schema(schema)[1] == ("ys",)


def test_opcheck_finds_each_false_declaration():
    @library.custom_op("tests::careless", mutates_args=())
    def careless(x: Tensor) -> Tensor:
        return x.add_(1) * 2

    careless.register_fake(lambda x: x.new_empty(7))
    x = c10.ones(3, requires_grad=True)
    outcomes = library.opcheck(careless, (x,), raise_exception=False)
    assert [outcome == "SUCCESS" for outcome in outcomes.values()] == [False, False, False, True]
    assert x.tolist() == [1, 1, 1]
    with pytest.raises(Exception, match="wrote to x"):
        library.opcheck(c10.ops.tests.careless, (x,))
    assert set(library.opcheck(numpy_sin, (x,), {"scale": 2.0}).values()) == {"SUCCESS"}
