"""Tensors as text."""

import numpy as np
import pytest

import c10


class Tagged(c10.Tensor):
    pass


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (lambda: c10.tensor(True), "tensor(True)"),
        (lambda: c10.tensor([[1, -20], [3, 4]]), "tensor([[  1, -20],\n        [  3,   4]])"),
        (lambda: c10.tensor([1.0, c10.nan]).double(), "tensor([1., nan], dtype=c10.float64)"),
        (lambda: c10.tensor([1e-5, 1.5]), "tensor([1.0000e-05, 1.5000e+00])"),
        (lambda: c10.empty(0, 3), "tensor([], size=(0, 3))"),
        (lambda: c10.ones(2, device="meta"), "tensor(..., device='meta', size=(2,))"),
        (lambda: c10.ones(1, requires_grad=True), "tensor([1.], requires_grad=True)"),
        (lambda: c10.ones(1, requires_grad=True) * 2, "tensor([2.], grad_fn=<MulBackward0>)"),
        (lambda: c10.ones(1).expand(2**50), "tensor([1., 1., 1.,  ..., 1., 1., 1.])"),
        (lambda: Tagged(c10.ones(1)), "Tagged([1.])"),
    ],
)
def test_repr(make, text):
    assert repr(make()) == str(make()) == text


def test_format():
    assert f"{c10.tensor(0.25):.1%} {c10.tensor([2])}" == "25.0% tensor([2])"
    with pytest.raises(TypeError):
        f"{c10.ones(2):.1f}"


def test_options_are_restored():
    with c10.printoptions(precision=1, threshold=3, edgeitems=1):
        assert repr(c10.arange(4) / 2) == "tensor([0.0,  ..., 1.5])"
    assert c10.get_printoptions()["precision"] == 4


def test_against_pytorch():
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    try:
        for case in range(200):
            array = rng.normal(size=rng.choice([0, 1, 2, 3, 7, 20], rng.integers(4)))
            array = array * 10 ** rng.uniform(-5, 9 if case % 2 else 3)
            array = np.array(array.round() if case % 3 == 0 else array, rng.choice(["f4", "i8"]))
            options = {
                "threshold": int(rng.choice([0, 200])),
                "edgeitems": int(rng.choice([0, 1, 3])),
                "linewidth": int(rng.choice([40, 80])),
                "sci_mode": rng.choice([None, None, True, False]),
            }
            torch.set_printoptions(**options)
            with c10.printoptions(**options):
                expected = repr(torch.from_numpy(array))
                if array.size:  # an empty one names its dtype, and so its library
                    assert repr(c10.from_numpy(array)) == expected
    finally:
        torch.set_printoptions(profile="default")
