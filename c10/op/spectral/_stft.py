"""The short-time Fourier transform and its inverse."""

from __future__ import annotations

import warnings
from math import inf

from c10.op.annotations import Tensor
from c10.op.declare import FUNCTION, METHOD, deferred, ops
from c10.op.transforms import LINEAR, Partwise, leading

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _hop_and_window(
    op: str, input: Tensor, n_fft: int, hop: int | None, length: int | None, window: Tensor | None
) -> tuple[int, int, Tensor | None]:
    """The hop, the window's own length, and the window centred in `n_fft` points."""
    hop, length = n_fft // 4 if hop is None else hop, n_fft if length is None else length
    if hop < 1 or not 0 < length <= n_fft:
        raise RuntimeError(
            f"{op}: expected hop_length > 0 and 0 < win_length <= n_fft, got {hop}, {length} and "
            f"{n_fft}"
        )
    if window is None:
        if length == n_fft:
            return hop, length, None
        window = ops.ones(length, dtype=input.dtype.to_real(), device=input.device)
    if window.shape != (length,) or window.device != input.device:
        raise RuntimeError(
            f"{op}: expected a window of shape ({length},) on {input.device}, got "
            f"{tuple(window.shape)} on {window.device}"
        )
    spare = n_fft - length
    return hop, length, ops.pad(window, (spare // 2, spare - spare // 2)) if spare else window


def _signals(make: Any, n: int) -> tuple:
    return make(2, n * n // 2), 2 * n, n // 2, 2 * n, make(2 * n, low=0.5), {"return_complex": True}


@deferred(forms=FUNCTION | METHOD, sample=_signals, autocast="float32")
def stft(
    input: Tensor, n_fft: int, hop_length: int | None = None, win_length: int | None = None,
    window: Tensor | None = None, center: bool = True, pad_mode: str = "reflect",
    normalized: bool = False, onesided: bool | None = None, return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Tensor:  # fmt: skip
    """The spectra of overlapping frames of a signal or a batch, as (..., frequencies, frames).

    Frames have `n_fft` points and are `hop_length` apart, by default a quarter of that. With
    `center`, frame t is centred on sample `t * hop_length`. A real signal needs `return_complex`:
    False gives pairs of real numbers.
    """
    if input.ndim not in (1, 2) or not (input.is_floating_point() or input.is_complex()):
        raise RuntimeError(
            f"stft: expected 1 or 2 dimensions of floats or complex numbers, got "
            f"{tuple(input.shape)} of {input.dtype}"
        )
    hop, length, window = _hop_and_window("stft", input, n_fft, hop_length, win_length, window)
    is_complex = input.is_complex() or (window is not None and window.is_complex())
    if return_complex is None and not is_complex:
        raise RuntimeError("stft: expected return_complex to be given for a real signal, got None")
    if onesided and is_complex:
        raise RuntimeError("stft: expected a real signal and window with onesided, got complex")
    if center and align_to_window is not None:
        raise RuntimeError("stft: expected center=False with align_to_window, got center=True")
    if center:
        input = ops.pad(input.unsqueeze(0), (n_fft // 2, n_fft // 2), pad_mode).squeeze(0)
    elif align_to_window:
        input = ops.pad(input, ((n_fft - length) // 2,) * 2)
    if input.size(-1) < n_fft:
        raise RuntimeError(f"stft: expected at least n_fft={n_fft} samples, got {input.size(-1)}")
    frames = input.unfold(-1, n_fft, hop)
    transform = ops.fft_fft if is_complex or onesided is False else ops.fft_rfft
    norm = "ortho" if normalized else None
    spectra = transform(frames if window is None else frames * window, None, -1, norm).mT
    return ops.view_as_real(spectra) if return_complex is False else spectra


@deferred(
    forms=0,
    derivative=lambda grad, frames_shape, hop: grad.unfold(-1, frames_shape[-1], hop),
    tangent=LINEAR,
    batch=leading,
    complex=Partwise("frames"),
    sample=lambda make, n: (make(n, n), n // 2),
)
def overlap_add(frames: Tensor, hop: int) -> Tensor:
    """The sum of the rows of each matrix, each starting `hop` places after the one before."""
    if frames.ndim < 2 or hop < 1 or not frames.size(-2):
        raise RuntimeError(f"overlap_add: expected frames and a hop, got {frames.shape} and {hop}")
    *batch, count, size = frames.shape
    whole = frames.new_zeros((*batch, size + hop * (count - 1)))
    if not frames.numel():
        return whole
    places = whole.unfold(-1, size, hop)
    for start in range(0, size, hop):  # Frames overlap, but `hop` places of each don't.
        places[..., start : start + hop].add_(frames[..., start : start + hop])
    return whole


def _spectra(make: Any, n: int) -> tuple:
    *args, keywords = _signals(make, n)
    return stft(*args, **keywords), *args[1:]


@deferred(forms=FUNCTION | METHOD, sample=_spectra, raises=True)
def istft(
    input: Tensor, n_fft: int, hop_length: int | None = None, win_length: int | None = None,
    window: Tensor | None = None, center: bool = True, normalized: bool = False,
    onesided: bool | None = None, length: int | None = None, return_complex: bool = False,
) -> Tensor:  # fmt: skip
    """The signal whose `stft` is nearest to `input`, cropped or padded to `length` if given.

    Some frame's window must be nonzero at each sample.
    """
    if input.ndim not in (2, 3) or not input.is_complex() or not input.numel():
        raise RuntimeError(
            f"istft: expected complex (frequencies, frames) or a batch of them, got "
            f"{tuple(input.shape)} of {input.dtype}"
        )
    hop, own, window = _hop_and_window("istft", input, n_fft, hop_length, win_length, window)
    bins, count = input.shape[-2:]
    onesided = bins != n_fft if onesided is None else onesided
    if bins != (wanted := n_fft // 2 + 1 if onesided else n_fft):
        raise RuntimeError(f"istft: expected {wanted} frequencies for n_fft={n_fft}, got {bins}")
    if hop > own:
        raise RuntimeError(f"istft: expected hop_length <= win_length, got {hop} and {own}")
    if window is None:
        window = ops.ones(n_fft, dtype=input.dtype.to_real(), device=input.device)
    if onesided if return_complex else window.is_complex():
        raise RuntimeError(
            "istft: expected a two-sided input if return_complex, and a real window if not, got "
            f"{bins} frequencies and a window of {window.dtype}"
        )
    transform = ops.fft_ifft if return_complex else ops.fft_irfft
    frames = transform(input.mT, n_fft, -1, "ortho" if normalized else None)
    signal = overlap_add(frames * window, hop)
    envelope = overlap_add((window * window).expand(count, n_fft), hop)
    start, total = n_fft // 2 * center, signal.size(-1)
    end = total - start if length is None else start + length
    if end <= start:
        raise RuntimeError(f"istft: expected a result of at least 1 sample, got {end - start}")
    envelope = envelope[start:end]
    ops.check_range(envelope.detach().abs(), 1e-11, inf, "istft, in the overlap of its windows")
    signal = signal[..., start:end] / envelope
    if end <= total:
        return signal
    warnings.warn(f"istft: the frames end before length={length}, so zeros follow", stacklevel=2)
    return ops.pad(signal, (0, end - total))
