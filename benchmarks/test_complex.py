"""Complex pointwise ops, reductions and products, from a few elements to a million."""

import pytest

from benchmarks.inputs import label, names, odd_shape, spelled, uniform

POINTWISE = [
    "a + b", "a * b", "a / b", "a * (2 - 1j)", "a * x", "-a", "a == b", "a ** 2", "a ** b",
    "T.abs(a)", "T.angle(a)", "a.conj().resolve_conj() | a.conj()", "a * b.conj()", "T.exp(a)",
    "T.log(a)", "T.sqrt(a)", "T.sin(a)", "T.tanh(a)", "T.exp(1j * x)",
    "T.polar(x, x) | x * T.exp(1j * x)", "T.complex(x, x) | x + 1j * x",
]  # fmt: skip
REDUCTIONS = [
    "a.sum()", "a.sum(0)", "a.sum(1)", "a.mean()", "T.linalg.norm(a)", "a.cumsum(1)",
    "a.var() | a.var(ddof=1)", "u.prod()", "u.prod(0)",
]  # fmt: skip
PRODUCTS = ["a @ b.T", "a @ v", "a[:, 0] @ a", "T.dot(f, f)", "T.vdot(f, f)", "c @ c"]


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("elements", [16, 4096, 65_536, 10**6])
@pytest.mark.parametrize("case", POINTWISE + REDUCTIONS + PRODUCTS, ids=label)
def test_complex(race, case, elements, dtype, library, seed):
    shape, real = odd_shape(seed, elements), "float32" if dtype == "complex64" else "float64"
    x, y, z = (uniform(seed + k, shape, real) - 1 for k in range(3))
    a, b = x + 1j * y, y + 1j * z
    side = 8 if a.size >= 64 else 2
    stack = a.reshape(-1)[: a.size - a.size % side**2].reshape(-1, side, side)
    namespace = names(library, a=a, b=b, x=x, u=a / abs(a), v=b[0], f=a.reshape(-1), c=stack)
    race("Complex numbers", f"{label(case)}, {elements} {dtype}", spelled(case, library), namespace)
