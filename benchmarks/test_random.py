"""PyTorch's random streams, as c10 draws them, and loading a file of weights."""

import pytest

import c10

pytestmark = pytest.mark.peers("torch")
DRAWS = """
    T.rand(n); T.randn(n); T.randint(1000, (n,)); T.randperm(n); T.nn.functional.dropout(p, 0.1)
    T.empty(n).exponential_(); T.bernoulli(p); T.multinomial(p, 1); T.poisson(p * 30)
    T.distributions.Gamma(p * 3, 1.0).sample()
"""


@pytest.mark.parametrize("n", [8, 1 << 18])
@pytest.mark.parametrize(
    "statement", [s.strip() for s in DRAWS.strip().replace("\n", ";").split(";")]
)
def test_draw(race, library, statement, n):
    c10.random.set_default_algorithm("mt19937")
    try:
        namespace = {"T": library, "n": n, "p": library.linspace(0.1, 0.9, n)}
        library.manual_seed(0)
        race("seeded draws", f"{statement}, n = {n}", statement, namespace, tolerance=None)
    finally:
        c10.random.set_default_algorithm("threefry")


def test_safetensors(race, library, tmp_path):
    theirs = pytest.importorskip("safetensors.torch")
    c10.save({str(n): c10.ones(1 << 20) for n in range(84)}, path := tmp_path / "a.safetensors")
    load = c10.load if library is c10 else theirs.load_file
    race("files", "load 350 MB of safetensors", lambda: load(path), tolerance=None)
