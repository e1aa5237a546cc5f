import pytest

import c10
import c10.nn.functional as F
from c10.testing import assert_close

pytestmark = pytest.mark.parametrize("dims", [1, 2, 3])


def test_unpooling_restores_the_maxima(dims):
    x = c10.rand(2, 3, *[5] * dims) + 1
    pool, unpool = getattr(F, f"max_pool{dims}d"), getattr(F, f"max_unpool{dims}d")
    values, indices = pool(x, 2, return_indices=True)
    restored = unpool(values, indices, 2, output_size=x.shape)
    assert restored.count_nonzero() == values.numel()
    assert ((restored == x) | (restored == 0)).all()
    with pytest.raises(ValueError, match="output size"):
        unpool(values, indices, 2, output_size=[9] * dims)


def test_lp_pooling_is_a_norm(dims):
    x = c10.randn(2, *[3] * dims)
    for p in 2, c10.inf:
        assert_close(getattr(F, f"lp_pool{dims}d")(x, p, 3).flatten(), x.flatten(1).norm(p, 1))
    zeros = c10.zeros_like(x, requires_grad=True)
    assert not c10.autograd.grad(getattr(F, f"lp_pool{dims}d")(zeros, 2, 3).sum(), zeros)[0].any()


def test_fractional_pooling_spans_the_input(dims):
    x = c10.arange(9.0).expand(2, 3, *[4] * min(dims, 2), 9)
    pool = getattr(F, f"fractional_max_pool{x.ndim - 2}d")
    values, indices = pool(x, 2, (*[2] * min(dims, 2), 4), return_indices=True)
    assert (values[..., 0] == 1).all()
    assert (values[..., -1] == 8).all()
    assert set(values.diff().flatten().tolist()) <= {2, 3}
    assert c10.equal(x.flatten(2).gather(2, indices.flatten(2)), values.flatten(2))


@pytest.mark.parametrize("dtype", [c10.float32, c10.float64])
def test_the_fractional_kernel_agrees_with_its_definition(dtype, dims):
    x = c10.randint(4, (9, 7, 11, 13)).to(dtype).transpose(1, 2)
    x[x == 0] = c10.nan
    axes = max(dims, 2)
    offsets = c10.rand(*x.shape[:-axes], axes, dtype=dtype)
    offsets[0] = c10.tensor([c10.nan, -5, 1e30][:axes])
    args = x, offsets, (5, 3, 7)[-axes:], (2, 3, dims)[-axes:]
    argmax = c10.op.ops.fractional_argmax
    assert c10.equal(argmax(*args), argmax.apply_definition(args))
