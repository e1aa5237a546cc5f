import numpy as np
import pytest
from scipy.spatial.distance import cdist

import c10
from c10.autograd import gradcheck


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def check(result, expected):
    np.testing.assert_allclose(result.numpy(), expected, atol=1e-12, strict=True)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,jk", [(2, 3), (3, 4)]),
        ("ba", [(2, 3)]),
        ("ii->", [(3, 3)]),
        ("iji,j->ji", [(2, 3, 2), (3,)]),
        ("i, j -> ji", [(2,), (3,)]),
        ("bhqd,bkhd->bhqk", [(2, 3, 4, 5), (2, 6, 3, 5)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("a...b,b->...", [(2, 3, 4), (4,)]),
        ("ij,ij->i", [(2, 1), (2, 3)]),
        ("ab,cd,bc,d->a", [(2, 3), (4, 5), (3, 4), (5,)]),
        (",i->i", [(), (1,)]),
        ("ij,jk->ik", [(2, 0), (0, 3)]),
    ],
)
def test_einsum(equation, shapes):
    arrays = [normal(*shape) for shape in shapes]

    expected = np.einsum(equation, *arrays)
    tensors = [c10.tensor(array, requires_grad=True) for array in arrays]
    check(c10.einsum(equation, tensors).detach(), expected)
    assert gradcheck(lambda *operands: c10.einsum(equation, *operands), tensors)


def test_einsum_with_lists_of_subscripts():
    a, b = normal(2, 3, 4), normal(4, 5)
    x, y = c10.tensor(a), c10.tensor(b)
    check(c10.einsum(x, [..., 0], y, [0, 30], [30, ...]), np.moveaxis(a @ b, -1, 0))
    check(c10.einsum(y, [1, 0]), b.T)


@pytest.mark.parametrize("equation", ["i", "ijk", "i1", "ij,j", "ii", "ij->k", "ij->ii", "i..j"])
def test_bad_equations_are_refused(equation):
    with pytest.raises(RuntimeError, match="einsum: expected"):
        c10.einsum(equation, c10.ones(2, 3))


@pytest.mark.parametrize(
    ("name", "left", "right", "rest"),
    [
        ("outer", (3,), (4,), ()),
        ("inner", (2, 3), (4, 5, 3), ()),
        ("inner", (), (2,), ()),
        ("kron", (2, 3), (2, 4, 2), ()),
        ("vdot", (3,), (3,), ()),
        ("tensordot", (2, 3, 4), (3, 4, 5), ()),
        ("tensordot", (2,), (3,), (0,)),
        ("tensordot", (2, 3, 4), (4, 5, 2), (([0, -1], [2, 0]),)),
    ],
)
def test_as_numpy(name, left, right, rest):
    a, b = normal(*left), normal(*right)
    check(getattr(c10, name)(c10.tensor(a), c10.tensor(b), *rest), getattr(np, name)(a, b, *rest))


def test_added_products():
    c, a, b = normal(4), normal(2, 3, 5), normal(2, 5, 4)
    z, x, y = map(c10.tensor, (c, a, b))
    check(c10.addbmm(z, x, y, beta=2, alpha=3), 2 * c + 3 * (a @ b).sum(0))
    check(c10.addr(z, x[0, 0], z, beta=2, alpha=3), 2 * c + 3 * np.outer(a[0, 0], c))
    check(c10.bilinear(x[0], z.expand(3, 4), y, z[:2]), a[0] @ (b @ c).T + c[:2])


@pytest.mark.parametrize("p", [1, 1.5, 2, np.inf])
@pytest.mark.parametrize("rows", [4, 40])
def test_cdist(p, rows):
    a, b = normal(2, rows, 3), normal(5, 3)
    expected = np.stack([cdist(points, b, "minkowski", p=p) for points in a])
    check(c10.cdist(c10.tensor(a), c10.tensor(b), p), expected)


@pytest.mark.parametrize("rows", [4, 40])
def test_cdist_has_a_gradient_where_points_coincide(rows):
    x = c10.ones(rows, 3, requires_grad=True)
    c10.cdist(x, x).sum().backward()
    assert x.grad.tolist() == [[0] * 3] * rows


@pytest.mark.parametrize("p", [1, np.inf])
@pytest.mark.parametrize(("rows", "columns", "length"), [(3, 2, 50), (70, 150, 5), (9, 20, 90)])
def test_cdist_gradients_are_those_of_the_norm(p, rows, columns, length):
    a = c10.tensor(normal(2, rows, length), requires_grad=True)
    b = c10.tensor(normal(length, columns) + 0.1, requires_grad=True)
    seed = c10.tensor(normal(2, rows, columns))
    results = c10.cdist(a, b.T, p), (a.unsqueeze(-2) - b.T).norm(p, -1)
    c10.testing.assert_close(*results)
    c10.testing.assert_close(*(c10.autograd.grad(result, (a, b), seed) for result in results))


@pytest.mark.parametrize("p", [1, np.inf])
def test_cdist_keeps_nan(p):
    a = c10.tensor([[c10.nan, 5.0], [5.0, c10.nan], [1.0, 0.0]])
    assert c10.cdist(a, c10.zeros(20, 2), p).isnan().sum(1).tolist() == [20, 20, 0]
