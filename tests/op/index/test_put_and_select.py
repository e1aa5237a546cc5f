import itertools

import pytest

import c10


def test_put_counts_in_the_order_of_elements():
    x = c10.zeros(2, 2).T
    x.put_(c10.tensor([1, -1, 1]), c10.tensor([1.0, 2, 3]), accumulate=True)
    assert x.tolist() == [[0, 4], [0, 2]]


def test_index_reduce():
    x, index, source = c10.ones(3, 1), c10.tensor([0, 2, 0]), c10.tensor([[2.0], [3], [6]])
    assert x.index_reduce(0, index, source, "mean").tolist() == [[3], [1], [2]]
    assert x.index_reduce(0, index, source, "amin", include_self=False).tolist() == [[2], [1], [3]]


def test_scatters_into_views():
    x, src = c10.zeros(2, 3), c10.tensor([1.0, 2])
    assert x.diagonal_scatter(src, 1).tolist() == [[0, 1, 0], [0, 0, 2]]
    assert x.as_strided_scatter(src, (2,), (3,), 1).tolist() == [[0, 1, 0], [0, 2, 0]]
    assert not x.any()


@pytest.mark.parametrize(("n", "r"), [(0, 2), (1, 2), (4, 1), (5, 3), (70, 69)])
def test_combinations(n, r):
    found = c10.combinations(c10.arange(n), r)
    assert [*map(tuple, found.tolist())] == [*itertools.combinations(range(n), r)]
    if n < 9:
        found = c10.combinations(c10.arange(n), r, True)
        wanted = itertools.combinations_with_replacement(range(n), r)
        assert [*map(tuple, found.tolist())] == [*wanted]


def test_nonzero_static():
    x = c10.tensor([[0, 2], [3, 0]])
    assert x.nonzero_static(size=3).tolist() == [[0, 1], [1, 0], [-1, -1]]
    assert x.nonzero_static(size=1).tolist() == [[0, 1]]


def test_channel_shuffle():
    found = c10.channel_shuffle(c10.arange(6).view(1, 6, 1), 2)
    assert found.flatten().tolist() == [0, 3, 1, 4, 2, 5]
