"""Short-time transforms and windows."""

import numpy as np
import pytest

import c10
from c10.autograd import gradcheck
from c10.testing import assert_close


def test_stft_is_the_spectrum_of_each_windowed_frame():
    x, window = np.random.default_rng(0).normal(size=(2, 50)), np.hanning(9)
    padded = np.pad(x, ((0, 0), (6, 6)), "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, 12, -1)[:, ::5]
    expected = np.fft.rfft(frames * np.pad(window, (1, 2)), norm="ortho").mT
    arguments = c10.tensor(x), 12, 5, 9, c10.tensor(window)
    found = c10.stft(*arguments, normalized=True, return_complex=True)
    np.testing.assert_allclose(found.numpy(), expected, atol=1e-12)
    pairs = c10.stft(*arguments, normalized=True, return_complex=False)
    assert_close(pairs, c10.view_as_real(found))


@pytest.mark.parametrize("n_fft", [15, 16])
@pytest.mark.parametrize("dtype", [c10.float64, c10.complex128])
@pytest.mark.parametrize("center", [False, True])
def test_istft_undoes_stft(n_fft, dtype, center):
    x = c10.randn(2, n_fft + 40, dtype=dtype)
    settings = {"window": c10.hamming_window(n_fft, dtype=c10.float64), "center": center}
    spectra = x.stft(n_fft, 4, return_complex=True, **settings)
    found = spectra.istft(n_fft, 4, length=x.size(1), return_complex=x.is_complex(), **settings)
    assert_close(found, x, rtol=0, atol=1e-13)


def test_gradients_reach_the_signal_and_the_window():
    x, window = c10.randn(14).double().requires_grad_(), (c10.rand(6) + 1).double().requires_grad_()

    def filtered(x, window):
        spectra = c10.stft(x, 6, 2, window=window, return_complex=True)
        return c10.istft(spectra * spectra, 6, 2, window=window)

    assert gradcheck(filtered, (x, window), check_forward_ad=True)


def test_istft_pads_to_a_longer_length_and_refuses_gaps():
    spectra = c10.stft(c10.ones(16), 8, 8, center=False, return_complex=True)
    with pytest.warns(UserWarning, match="length=18"):
        assert c10.istft(spectra, 8, 8, center=False, length=18).tolist() == [1] * 16 + [0] * 2
    with pytest.raises(RuntimeError, match="overlap"):
        c10.istft(spectra, 8, 8, window=c10.hann_window(8), center=False)
    with pytest.raises(RuntimeError, match="return_complex"):
        c10.stft(c10.ones(16), 8)


@pytest.mark.parametrize("count", [0, 1, 2, 9, 10, 257, 258])
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("bartlett", np.bartlett), ("blackman", np.blackman), ("hamming", np.hamming),
        ("hann", np.hanning), ("kaiser", lambda count: np.kaiser(count, 12)),
    ],
)  # fmt: skip
def test_windows_against_numpy(name, expected, count):
    window = getattr(c10, f"{name}_window")
    assert_close(window(count, False, dtype=c10.float64), c10.tensor(expected(count)).double())
    if count > 1:
        assert_close(window(count), c10.tensor(expected(count + 1)[:-1]).float())


@pytest.mark.parametrize("sym", [False, True])
@pytest.mark.parametrize("name", c10.signal.windows.__all__)
def test_windows_against_scipy(name, sym):
    windows = pytest.importorskip("scipy.signal.windows")
    settings = {
        "exponential": {"tau": 2.0, "center": None if sym else 3},
        "gaussian": {"std": 2.0},
        "general_cosine": {"a": [0.5, 0.3, 0.2]},
        "general_hamming": {"alpha": 0.7},
        "kaiser": {"beta": 5.0},
    }.get(name, {})
    for count in 0, 2, 9, 10:
        found = getattr(c10.signal.windows, name)(count, sym=sym, dtype=c10.float64, **settings)
        expected = getattr(windows, name)(count, sym=sym, **settings)
        np.testing.assert_allclose(found.numpy(), expected, atol=1e-14)


def test_a_narrow_kaiser_window_does_not_overflow():
    assert c10.kaiser_window(3, False, 2000.0).tolist() == [0, 1, 0]


def test_no_time_is_spent_on_the_frames_of_an_empty_batch():
    assert c10.op.ops.overlap_add(c10.empty(0, 2, 2**40), 4).shape == (0, 2**40 + 4)
