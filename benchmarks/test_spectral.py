"""Fourier transforms: single, in batches and in two dimensions, of lengths of every kind."""

import pytest

from benchmarks.inputs import names, uniform

LINES = [(n,) for n in (64, 256, 1000, 1009, 1024, 4096, 44_100, 65_536, 100_003, 10**6, 1 << 20)]
BATCHES = [(1024, 64), (1000, 100), (256, 257), (256, 400), (256, 1024), (64, 4096)]
IMAGES = [(64, 64), (32, 64, 64), (256, 256), (300, 500), (1024, 1024)]
CASES = [(name, shape) for name in ("fft", "rfft", "irfft") for shape in LINES + BATCHES]
CASES += [(name, shape) for name in ("fft2", "rfft2", "irfft2") for shape in IMAGES]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("name", "shape"), CASES, ids=str)
def test_transform(race, name, shape, dtype, library, seed):
    given = (*shape[:-1], shape[-1] // 2 + 1) if name.startswith("i") else shape
    x = uniform(seed, given, dtype) - 1
    if not name.startswith("r"):
        x = x + 1j * (uniform(seed + 1, given, dtype) - 1)
    statement = f"T.fft.{name}(x{f', {shape[-1]}' * (name == 'irfft')})"
    race("Fourier transforms", f"{name}, {shape} {dtype}", statement, names(library, x=x))


@pytest.mark.peers("torch")
@pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
@pytest.mark.parametrize(
    ("shape", "n_fft", "hop"),
    [((4000,), 256, 64), ((160_000,), 400, 160), ((8, 48_000), 1024, 256)],
)
def test_stft(race, shape, n_fft, hop, backward, library, seed):
    namespace = names(library, x=uniform(seed, shape) - 1) | {"w": library.hann_window(n_fft)}
    statement = f"T.stft(x, {n_fft}, {hop}, window=w, return_complex=True)"
    if backward:
        namespace["g"] = eval(statement, namespace)
        namespace["x"].requires_grad_()
        statement = f"T.autograd.grad({statement}, x, g)"
    case = f"stft{' backward' * backward}, {shape} by {n_fft}"
    race("Fourier transforms", case, statement, namespace)
