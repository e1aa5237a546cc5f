"""Composites that write straight to `out=` or in place, and those with a kernel for some calls."""

import pytest
from c10.op.dispatch import Op

import c10
from c10.testing import assert_close
from c10.testing.samples import LAYOUTS, accepts, forms_of, leaves, sample

DIRECT = [op for op in c10.op.declared() if type(op) is Op and op.transparent and op.into]
SHORTCUTS = (
    *("as_strided_scatter", "combinations", "even_histogram", "masked_scatter", "nonzero_static"),
    *("multi_margin_loss", "multilabel_margin_loss", "pdist", "segment_reduce"),
)
DTYPES = c10.float32, c10.float64, c10.int64, c10.complex64


def calls(op, dtypes=DTYPES):
    for dtype in dtypes:
        for layout in LAYOUTS:
            if accepts(op, dtype, layout):
                yield sample(op, 7, dtype=dtype, layout=layout)


@pytest.mark.parametrize("op", DIRECT, ids=lambda op: op.name)
def test_out_and_in_place_give_the_plain_result(op):
    for call in calls(op, (*DTYPES, c10.bfloat16)):
        wanted, first = call.run(op), call.args[0]
        if "out" in forms_of(op):
            strided = wanted.new_zeros((*wanted.shape, 2))[..., 0]
            for out in c10.zeros_like(wanted), strided, wanted.new_empty(0):
                assert call.run(op, out=out) is out
                assert_close(out, wanted)
        if "in-place" in forms_of(op) and 0 not in first.stride():
            version = first._version
            assert call.run(op.in_place) is first
            assert first._version > version
            assert_close(first, wanted)


def test_out_may_overlap_the_input():
    x = c10.arange(9.0).square()
    assert c10.diff(x, out=x[:-1]).tolist() == [1, 3, 5, 7, 9, 11, 13, 15]
    x = c10.arange(4.0)
    assert c10.kron(x[1:3], x[2:], out=x).tolist() == [2, 3, 4, 6]


@pytest.mark.parametrize("name", SHORTCUTS)
def test_kernel_agrees_with_definition(name):
    op = getattr(c10.op.ops, name)
    for call in calls(op):
        assert_close([*leaves(call.run(op))], [*leaves(call.run(op.definition))])


@pytest.mark.parametrize("dtype", [c10.float32, c10.float64, c10.bfloat16])
@pytest.mark.parametrize("bins", [1, 3, 10, 100])
def test_histogram_kernel_puts_values_on_edges_where_the_definition_does(dtype, bins):
    for x in c10.arange(-30, 71) / 10, c10.full((3,), 2.5), c10.arange(50) * 1e-3 + 100:
        op, args = c10.op.ops.even_histogram, (x.to(dtype).unsqueeze(1), bins, "histogram")
        assert_close(op(*args), op.definition(*args), rtol=0, atol=0)


def test_put_checks_indices_in_any_layout():
    x = c10.zeros(3, 2).T
    assert x.put(c10.tensor([-6, 4]), c10.tensor([1.0, 2.0])).tolist() == [[1, 0, 0], [0, 2, 0]]
    for index in 6, -7:
        with pytest.raises(IndexError):
            x.put_(c10.tensor([index]), c10.ones(1))
    assert not x.any()
