"""Complex tensors: promotion, parts, views in autograd, training and exchange."""

import cmath
import copy
import io
import pickle

import numpy as np
import pytest

import c10
from c10.autograd import gradcheck, gradgradcheck
from c10.testing import assert_close


def normal(*shape, seed=0):
    generator = c10.Generator().manual_seed(seed)
    return c10.randn(*shape, dtype=c10.complex128, generator=generator)


@pytest.mark.parametrize(
    ("first", "second", "wanted"),
    [
        (c10.int64, 1j, c10.complex64), (c10.float64, 1j, c10.complex128),
        (c10.bfloat16, 1j, c10.complex64), (c10.complex64, 1.5, c10.complex64),
        (c10.float32, np.complex128(1j), c10.complex64),
        (c10.float32, lambda: c10.tensor(1j, dtype=complex), c10.complex64),
        (c10.int32, lambda: c10.tensor(1j, dtype=complex), c10.complex128),
        (c10.float64, lambda: c10.tensor([1j]), c10.complex128),
    ],
)  # fmt: skip
def test_promotion(first, second, wanted):
    first, second = c10.ones(2, dtype=first), second() if callable(second) else second
    assert (first * second).dtype is (second * first).dtype is wanted
    assert c10.result_type(first, second) is wanted


def test_a_real_tensor_never_loses_an_imaginary_part_in_silence():
    x, z = c10.ones(2), c10.tensor([1j, 2])
    for call in (
        lambda: x.mul_(1j), lambda: x.add_(z), lambda: x.add(x, alpha=1j), lambda: x.fill_(1j),
        lambda: x.masked_fill(x > 0, 1j), lambda: x.masked_fill(x > 0, z[0]),
        lambda: c10.tensor([1j], dtype=c10.float32), lambda: c10.exp(z, out=x),
        lambda: x.__setitem__(0, 1j), lambda: x.__setitem__([0], 1j), lambda: x.clamp(1j),
        lambda: x.index_put_((c10.arange(2),), z), lambda: x.scatter(0, c10.arange(2), 1j),
        lambda: c10.addmv(x, c10.eye(2), x, beta=1j), lambda: float(z[0]), lambda: x < 1j,
        lambda: c10.arange(1j), lambda: x.addcmul(x, x, value=1j), lambda: x.norm(1j),
        lambda: z.norm(1j), lambda: x.index_fill(0, c10.arange(2), 1j), lambda: x.normal_(1j),
    ):  # fmt: skip
        with pytest.raises((RuntimeError, TypeError)):
            call()
        assert x.tolist() == [1, 1]
    with pytest.warns(UserWarning, match="discards the imaginary part"):
        assert z.float().tolist() == [0, 2]
    assert z.bool().tolist() == [True, True]


def test_an_index_is_never_complex():
    for index in c10.tensor([1 + 0j]), c10.tensor(1 + 0j), [1j], 1j:
        with pytest.raises(IndexError):
            normal(3)[index]


def test_printing():
    assert repr(c10.tensor([1 + 2j, -3.5 - 4j])) == "tensor([ 1.0000+2.j, -3.5000-4.j])"
    assert repr(c10.tensor(0.5j, dtype=complex)) == "tensor(0.+0.5000j, dtype=c10.complex128)"


def test_parts_are_views():
    z = c10.zeros(2, 2, dtype=c10.complex64)
    z.real, z.imag[0] = 1, 2
    c10.view_as_real(z.T)[0, 1, 1] = 3
    assert z.tolist() == [[1 + 2j, 1 + 2j], [1 + 3j, 1]]
    assert c10.view_as_complex(c10.view_as_real(z)).data_ptr() == z.data_ptr()
    for parts in c10.ones(3), c10.ones(2, 2).T, c10.ones(5)[1:].view(2, 2), c10.ones(2).half():
        with pytest.raises(RuntimeError, match="view_as_complex: expected"):
            c10.view_as_complex(parts)


def written_through_parts(z, w):
    z = z * 1
    earlier = z[1:].imag
    z.real.mul_(w.imag)
    z[0].imag = w[1].real
    z[c10.tensor([2])] += w[0]
    return z.sin_() * earlier.sum()


def written_through_a_complex_view(z, w):
    parts = c10.view_as_real(z) * 1
    earlier = c10.view_as_complex(parts)
    c10.view_as_complex(parts[1:]).mul_(w[1:])
    parts[0] *= w[0].real
    return earlier * parts[:, 1]


@pytest.mark.parametrize("function", [written_through_parts, written_through_a_complex_view])
def test_gradients_of_writes_through_views_of_another_dtype(function):
    inputs = normal(3).requires_grad_(), normal(3, seed=1).requires_grad_()
    batched = {"check_batched_grad": True, "check_batched_forward_grad": True}
    assert gradcheck(function, inputs, check_forward_ad=True, **batched)
    assert gradgradcheck(function, inputs, check_fwd_over_rev=True)
    gradient = c10.func.grad(lambda z, w: function(z, w).abs().sum(), (0, 1))
    z, w = normal(2, 3), normal(2, 3, seed=1)
    assert_close([found[1] for found in c10.vmap(gradient)(z, w)], gradient(z[1], w[1]))


def test_gradients_of_real_operands():
    x, z = normal(3).real.clone().requires_grad_(), normal(3, seed=1).requires_grad_()
    for function in (
        lambda x, z: x * z + (1j * x).exp() / x, lambda x, z: x**z + (-2) ** z + x ** (1 + 1j),
        lambda x, z: c10.polar(x, x * x) * c10.complex(x, z.imag), lambda x, z: c10.cat([x, z]),
        lambda x, z: c10.where(x > 0, x, z).cumsum(0) + x.sum(dtype=z.dtype),
    ):  # fmt: skip
        assert gradcheck(function, (x, z), check_forward_ad=True)
    assert c10.autograd.grad((x * z).real.sum(), x)[0].dtype is x.dtype


def test_gradients_at_zero():
    z = c10.zeros(2, dtype=c10.complex64, requires_grad=True)
    for result in z.abs(), z.angle(), z.sgn().real, z.norm(), z.std():
        assert c10.autograd.grad(result.sum(), z)[0].tolist() == [0, 0]
    with pytest.raises(RuntimeError, match="real"):
        z.sum().backward()


def test_random_numbers():
    z = normal(40_000)
    assert z.real.var() == pytest.approx(0.5, abs=0.02) == z.imag.var()
    parts = c10.view_as_real(c10.rand(2000, dtype=c10.complex64))
    assert 0 <= parts.min() < 0.01 < 0.99 < parts.max() < 1
    assert z.normal_(3, 1e-9).mean().item() == pytest.approx(3 + 3j)


OPTIMISERS = "SGD Adam AdamW RMSprop Adadelta Adagrad Adamax NAdam RAdam ASGD Rprop LBFGS"


@pytest.mark.parametrize("name", OPTIMISERS.split())
def test_an_optimiser_treats_the_parts_as_separate_numbers(name):
    def train(start, as_complex):
        param = c10.nn.Parameter(start.clone())
        options = {"momentum": 0.9} if name == "SGD" else {}
        optimizer = getattr(c10.optim, name)([param], lr=0.05, **options)

        def closure():
            optimizer.zero_grad()
            (loss := (as_complex(param).sin() - 1j).abs().square().sum()).backward()
            return loss

        for _ in range(3):
            optimizer.step(closure)
            optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
        return as_complex(param.detach())

    z = normal(2, 3)
    assert_close(train(z, lambda z: z), train(c10.view_as_real(z), c10.view_as_complex))


def test_modules():
    model = c10.nn.Sequential(c10.nn.Conv1d(2, 3, 2, dtype=c10.complex64), c10.nn.Tanh())
    model.append(c10.nn.Linear(4, 1).to(c10.complex64))
    assert {param.dtype for param in model.double().parameters()} == {c10.complex64}
    model.to(c10.complex128)(normal(7, 2, 5)).abs().sum().backward()
    c10.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
    grads = c10.cat([param.grad.flatten() for param in model.parameters()])
    assert grads.norm() == pytest.approx(0.5, 1e-4)
    q = c10.nn.init.orthogonal_(normal(4, 4))
    assert_close(q @ q.mH, c10.eye(4, dtype=q.dtype))


def test_a_trace_replays():
    @c10.jit.trace
    def rotate(x, angle):
        z = c10.view_as_complex(x.view(-1, 2)) * c10.polar(c10.ones_like(angle), angle) * 1j
        return c10.view_as_real(z.exp() + z.sum()).flatten() * z.abs().mean()

    for seed in range(6):
        x, angle = c10.view_as_real(normal(9000, seed=seed)).flatten(), normal(9000).real * seed
        assert_close(rotate(x, angle), rotate.function(x, angle))
    assert rotate.stats["hits"] == 5


@pytest.mark.parametrize("stage", [c10.jit.trace, lambda f: c10.compile(f, min_elements=0)])
def test_graphs_follow_numbers_that_change(stage):
    def function(z, t):
        moved = z.lerp(z * z, t).add(z, alpha=t) + c10.full((3,), t) * 1j + z.real * (1j * t)
        return c10.nn.functional.pad(moved, (1, 0), value=t) ** t, z.real * t, z[0].item()

    staged = stage(function)
    for seed, t in enumerate([0.1, 0.2, 0.3, 0.4, 0.7, 1, 1 + 0j, 2j, 3j, 4j, 1.0]):
        for z in normal(3), normal(3, seed=seed):
            assert_close(staged(z, t), function(z, t))


def test_a_traced_training_step():
    def train(stage):
        c10.manual_seed(0)
        layer = c10.nn.Linear(3, 2, dtype=c10.complex128)
        optimizer = c10.optim.Adam(layer.parameters(), 0.1)

        def step(z):
            optimizer.zero_grad()
            (layer(z).tanh() - 1j).abs().mean().backward()
            optimizer.step()

        step = stage(step)
        for seed in range(6):
            step(normal(5, 3, seed=seed))
        return layer.state_dict(), step

    found, step = train(c10.jit.trace)
    assert_close(found, train(lambda step: step)[0])
    assert step.stats["hits"]


@pytest.mark.parametrize("dtype", [c10.complex64, c10.complex128], ids=str)
def test_exchange(dtype):
    z = normal(3, 4).to(dtype).T[1:]
    for array in z.numpy(), np.from_dlpack(z), np.asarray(memoryview(z)):
        assert (array.dtype.name, array.tolist()) == (dtype.name, z.tolist())
        assert c10.from_numpy(array).data_ptr() == c10.from_dlpack(array).data_ptr() == z.data_ptr()
    c10.save({"z": z, "parts": c10.view_as_real(z)}, file := io.BytesIO())
    loaded = c10.load(io.BytesIO(file.getvalue()))
    assert_close(loaded, {"z": z, "parts": c10.view_as_real(z)})
    assert_close([pickle.loads(pickle.dumps(z)), copy.deepcopy(z)], [z, z])
    assert_close(z.numpy() * z, z * z)
    assert_close(c10.frombuffer(bytearray(z.contiguous().numpy()), dtype=dtype), z.flatten())


def test_files_pass_to_and_from_pytorch():
    torch, z = pytest.importorskip("torch"), normal(2, 3)
    c10.save([z, z.cfloat()], file := io.BytesIO())
    theirs = torch.load(io.BytesIO(file.getvalue()))
    # PyTorch saves a conjugate as the original and a flag.
    torch.save([*theirs, theirs[0].conj(), theirs[0].clone().conj().imag], file := io.BytesIO())
    assert_close(c10.load(io.BytesIO(file.getvalue())), [z, z.cfloat(), z.conj(), -z.imag])


@pytest.mark.parametrize("name", ["asin", "acos", "atan", "asinh", "acosh", "atanh"])
def test_inverse_functions_of_infinite_parts(name):
    parts = [0.0, 2.0, -2.0, float("inf"), -float("inf")]
    points = [complex(x, y) for x in parts for y in parts[3:]]
    points += [complex(z.imag, z.real) for z in points]
    found = getattr(c10, name)(c10.tensor(points, dtype=c10.complex128)).tolist()
    assert found == [getattr(cmath, name)(z) for z in points]


def test_a_trace_tells_the_signs_of_a_zero_part_apart():
    def angles(x):
        return [c10.full_like(x, complex(-1, zero)).angle().sign().item() for zero in (0.0, -0.0)]

    traced = c10.jit.trace(angles)
    assert [traced(c10.ones(1, dtype=c10.complex64)) for _ in range(4)] == [[1, -1]] * 4
    assert traced.stats["hits"] == 3
    traced = c10.jit.trace(lambda x: c10.tensor(x.item()).angle().sign())
    assert [traced(c10.tensor(complex(-1, z))).item() for z in (0.0, 0.0, -0.0)] == [1, 1, -1]
