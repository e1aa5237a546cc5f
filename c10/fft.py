"""Discrete Fourier transforms, under the names that `torch.fft` has for them.

`norm` says which direction divides by the number of points: "backward" (the default), "forward",
or "ortho" for its square root in both.
"""

from c10.op.table import ops

fft, fft2, fftn = ops.fft_fft, ops.fft_fft2, ops.fft_fftn
ifft, ifft2, ifftn = ops.fft_ifft, ops.fft_ifft2, ops.fft_ifftn
rfft, rfft2, rfftn = ops.fft_rfft, ops.fft_rfft2, ops.fft_rfftn
irfft, irfft2, irfftn = ops.fft_irfft, ops.fft_irfft2, ops.fft_irfftn
hfft, hfft2, hfftn = ops.fft_hfft, ops.fft_hfft2, ops.fft_hfftn
ihfft, ihfft2, ihfftn = ops.fft_ihfft, ops.fft_ihfft2, ops.fft_ihfftn
fftfreq, rfftfreq = ops.fft_fftfreq, ops.fft_rfftfreq
fftshift, ifftshift = ops.fft_fftshift, ops.fft_ifftshift

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "hfft2", "hfftn", "ifft", "ifft2",
    "ifftn", "ifftshift", "ihfft", "ihfft2", "ihfftn", "irfft", "irfft2", "irfftn", "rfft",
    "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip
