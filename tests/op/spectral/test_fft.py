"""`c10.fft` against NumPy's, in float64."""

import numpy as np
import pytest

import c10
from c10.autograd import gradcheck, gradgradcheck
from c10.op import ops

ONE = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]
# Every radix, whole lines and split ones, odd lengths, and primes that need a convolution.
LENGTHS = [*range(1, 36), 64, 100, 127, 131, 262, 400, 512, 1001, 1009, 4096]


def signal(name, shape, dtype=np.float64):
    values = np.random.default_rng(0).normal(size=(2, *shape)).astype(dtype)
    return values[0] if name.startswith(("rfft", "ihfft")) else values[0] + 1j * values[1]


def assert_accurate(ours, expected):
    """In norm, as the error of a transform is bounded."""
    assert ours.shape == expected.shape
    found = ours.numpy()
    assert np.iscomplexobj(found) == np.iscomplexobj(expected)
    error = np.linalg.norm(found - expected)
    assert error <= 6 * np.finfo(found.dtype).eps * np.linalg.norm(expected)


def wide(x):
    return x.astype(np.promote_types(x.dtype, np.float64))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ONE)
def test_every_kind_of_length_alone_in_rows_and_in_columns(name, dtype):
    for n in LENGTHS:
        for shape, dim in ((n,), 0), ((19, n), 1), ((2, n, 21), 1), ((n, 2), 0):
            x = signal(name, shape, dtype)
            expected = getattr(np.fft, name)(wide(x), n, dim)
            assert_accurate(getattr(c10.fft, name)(c10.tensor(x), n, dim), expected)


@pytest.mark.parametrize("name", ["fft", "ifft"])
def test_a_real_signal_gives_its_whole_spectrum(name):
    for n in LENGTHS:
        for x in signal("rfft", (n,)), signal("rfft", (19, n)):
            assert_accurate(getattr(c10.fft, name)(c10.tensor(x)), getattr(np.fft, name)(x))


@pytest.mark.parametrize("shape", [(1 << 17,), (44_100,), (40_009,), (3, 50_625), (300, 512)])
@pytest.mark.parametrize("name", ["fft", "rfft", "irfft"])
def test_long_transforms_do_not_depend_on_the_number_of_threads(name, shape):
    x, results = signal(name, shape, np.float32), []
    for threads in 1, 3:
        c10.set_num_threads(threads)
        results.append(getattr(c10.fft, name)(c10.tensor(x), shape[-1]))
    assert c10.equal(*results)
    assert_accurate(results[0], getattr(np.fft, name)(wide(x), shape[-1]))


@pytest.mark.parametrize("norm", [None, "forward", "ortho"])
@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn", "irfftn"])
@pytest.mark.parametrize(("s", "dim"), [(None, None), ((4, 9), (2, 0)), ((6, 7, 3), (0, 1, 2))])
def test_several_dimensions_cropped_and_padded(name, s, dim, norm):
    x = signal(name, (5, 6, 8))
    strided = c10.tensor(x.T.copy()).permute(2, 1, 0)
    expected = getattr(np.fft, name)(x, s, dim, norm)
    assert_accurate(getattr(c10.fft, name)(strided, s, dim, norm), expected)


def test_the_hermitian_transforms_in_two_dimensions():
    x = signal("rfft", (5, 7))
    half = c10.fft.ihfft2(c10.tensor(x))
    assert_accurate(half, np.fft.ifft2(x)[:, :4])
    assert_accurate(c10.fft.hfft2(half, (5, 7)), x)


@pytest.mark.parametrize("n", [4, 5])
@pytest.mark.parametrize("name", [*ONE, "fft2", "rfft2", "irfft2"])
def test_derivatives_of_two_orders_in_both_modes(name, n):
    x = c10.tensor(signal(name, (2, 4)), requires_grad=True)

    def transform(x):
        return getattr(c10.fft, name)(x, (3, n) if name.endswith("2") else n, norm="ortho")

    assert gradcheck(transform, (x,), check_forward_ad=True)
    assert gradgradcheck(lambda x: transform(x) ** 2, (x,))


def test_a_line_does_not_reach_its_neighbours():
    x = c10.ones(20, 12)
    x[3, 5] = c10.nan
    for spectra in c10.fft.fft(x), c10.fft.rfft(x), c10.fft.rfft(x, 11):
        assert spectra.isnan().any(1).nonzero().tolist() == [[3]]


def test_vmap_traces_and_meta():
    x = c10.randn(3, 4, 10)
    expected = c10.fft.rfft2(x)
    c10.testing.assert_close(c10.vmap(c10.fft.rfft2, 2)(x.permute(1, 2, 0)), expected)
    traced = c10.jit.trace(lambda x: c10.fft.rfft2(x))
    for scale in 3, 2, 1:
        c10.testing.assert_close(traced(x * scale), expected * scale, atol=1e-4, rtol=0)
    assert c10.fft.irfft2(expected.to("meta")).shape == x.shape


def test_dtypes_empty_batches_and_out():
    assert c10.fft.fft(c10.arange(4)).tolist() == [6, -2 + 2j, -2, -2 - 2j]
    assert c10.fft.irfft(c10.tensor([4.0, 0, 0])).tolist() == [1, 1, 1, 1]
    assert c10.fft.rfft(c10.ones(0, 6)).shape == (0, 4)
    out = c10.empty(0, dtype=c10.complex64)
    assert c10.fft.fft(c10.ones(2), out=out) is out and out.tolist() == [2, 0]


def test_tables_that_left_the_cache_are_made_again():
    x = signal("fft", (400,))
    for n in [*range(1, 400), 1, 2, 3]:
        assert_accurate(c10.fft.fft(c10.tensor(x), n), np.fft.fft(x, n))


@pytest.mark.parametrize("n", [1, 6, 7])
def test_frequencies_and_shifts(n):
    for name in "fftfreq", "rfftfreq":
        found = getattr(c10.fft, name)(n, 0.1, dtype=c10.float64)
        np.testing.assert_allclose(found.numpy(), getattr(np.fft, name)(n, 0.1))
    x = np.arange(3 * n).reshape(3, n)
    for name in "fftshift", "ifftshift":
        for dim in None, 1:
            found = getattr(c10.fft, name)(c10.tensor(x), dim)
            assert found.tolist() == getattr(np.fft, name)(x, dim).tolist()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: c10.fft.fft(c10.ones(())), IndexError, "fft.fft: .*0-d"),
        (lambda: c10.fft.fft(c10.ones(3), 0), RuntimeError, "at least 1 point"),
        (lambda: c10.fft.irfft(c10.ones(1)), RuntimeError, "at least 1 point"),
        (lambda: c10.fft.rfft(c10.ones(3) * 1j), RuntimeError, "a real tensor"),
        (lambda: c10.fft.fft(c10.ones(3).half()), RuntimeError, "precision"),
        (lambda: c10.fft.fft(c10.ones(3), norm="none"), RuntimeError, "a norm of"),
        (lambda: c10.fft.fftn(c10.ones(3, 3), dim=(0, -2)), RuntimeError, "at most once"),
        (lambda: c10.fft.fftn(c10.ones(3), (2, 2)), RuntimeError, "a size for each"),
        (lambda: ops.fft_c2c(c10.ones(3, 2), (1,), False, 1.0), RuntimeError, "before the pairs"),
        (lambda: ops.fft_c2r(c10.ones(3, 2), 8, False, 1.0), RuntimeError, "n // 2"),
    ],
)
def test_bad_calls(call, error, message):
    with pytest.raises(error, match=message):
        call()
