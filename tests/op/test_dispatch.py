"""What every op gets from its declaration: binding, forms, documentation and errors."""

import inspect
import pickle
import pydoc

import numpy as np
import pytest

import c10

BUILT_IN = [op for op in c10.op.declared() if op.is_built_in]


def test_the_forms_of_an_op_agree():
    a, b = c10.tensor([1.0, 2.0]), c10.tensor([3.0, 5.0])
    out = c10.empty(0)
    results = [c10.sub(a, b), a.sub(b), a - b, c10.sub(a, other=b, out=out), a.clone().sub_(b)]
    assert [result.tolist() for result in results] == [[-2, -3]] * 5
    assert results[3] is out
    a -= b
    assert a.tolist() == [-2, -3] and (1 - a).tolist() == [3, 4]


def test_whatever_stands_for_a_number_is_one():
    a = c10.arange(6).view(np.int64(2), c10.tensor(3))
    assert a.sum(np.int32(1)).tolist() == a.sum(axis=c10.tensor(1)).tolist() == [3, 12]
    assert (a * np.float32(0.5)).dtype is c10.float32
    assert c10.full((1,), np.True_).dtype is c10.bool
    assert c10.zeros([np.uint8(2), 1], dtype=float, pin_memory=False).dtype is c10.float64
    assert a[np.int64(1), c10.tensor(2)].item() == 5
    assert c10.full((), 2**63 - 1).item() == (c10.tensor(2**63 - 2) + 1).item() == 2**63 - 1


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda a: a.add("x"),
            TypeError,
            "add: expected 'other' to be a Tensor or a number, got str",
        ),
        (lambda a: a.exp(1), TypeError, "exp: expected at most 1 positional"),
        (lambda a: a.transpose(0), TypeError, "transpose: expected an argument 'dim1'"),
        (lambda a: a.unsqueeze(0, dim=0), TypeError, "one value for 'dim'"),
        (lambda a: a.sum(axle=0), TypeError, "got 'axle'"),
        (lambda a: a.view(2.0, 3), TypeError, "view: expected 'size'"),
        (lambda a: a.sum(2), IndexError, "sum: expected a dimension from -2 to 1, got 2"),
        (lambda a: a + 2**64, OverflowError, "64 bits"),
        (lambda a: a + a.T, RuntimeError, r"add: expected shapes that broadcast, got \(2, 3\) and"),
        (lambda a: a.long().mul_(0.5), RuntimeError, "can hold a result of c10.float32"),
        (lambda a: a[0].add_(a), RuntimeError, "add_: expected a result of the tensor's own shape"),
        (lambda a: c10.exp(a, out=[a]), TypeError, "'out' to be a Tensor"),
        (lambda a: a + c10.Tensor(), RuntimeError, "undefined"),
        (lambda a: a + None, TypeError, "unsupported operand"),
        (lambda a: a.to("nowhere"), RuntimeError, "device: expected one of"),
    ],
)
def test_bad_calls_say_what_was_expected(call, error, message):
    a = c10.ones(2, 3)
    with pytest.raises(error, match=message):
        call(a)
    assert a.tolist() == [[1] * 3] * 2


def test_every_op_has_a_signature_and_a_doc():
    for op in BUILT_IN:
        assert op.__doc__, op
        assert list(inspect.signature(op).parameters)[: op.public_signature.count] == list(
            op.public_signature.names
        )
    assert "keepdim" in pydoc.render_doc(c10.sum) and c10.sum.docstring in pydoc.plain(
        pydoc.render_doc(c10.sum)
    )
    assert next(iter(inspect.signature(c10.ones(1).transpose).parameters)) == "dim0"


def test_ops_and_their_named_results_pickle():
    found = c10.tensor([[1, 5]]).max(1)
    op, back = pickle.loads(pickle.dumps((c10.add, found)))
    assert op is c10.add and (back.values.item(), back.indices.item()) == (5, 1)


@pytest.mark.parametrize(
    ("first", "second", "result"),
    [
        (c10.uint8, c10.int8, c10.int16),
        (c10.float16, c10.bfloat16, c10.float32),
        (c10.int64, c10.float16, c10.float16),
        (c10.bool, c10.int32, c10.int32),
    ],
)
def test_promotion_between_tensors(first, second, result):
    assert (c10.ones(1, dtype=first) + c10.ones(1, dtype=second)).dtype is result
    assert c10.promote_types(second, first) is result


def test_numbers_and_0d_tensors_promote_only_across_kinds():
    small = c10.ones(1, dtype=c10.int8)
    assert c10.result_type(small, c10.tensor(1)) is c10.result_type(small, 1) is c10.int8
    assert c10.result_type(small, 1.0) is c10.float32
    assert c10.result_type(small, c10.tensor(1.0, dtype=c10.float64)) is c10.float64


def test_named_results_are_called_after_the_public_op():
    found = c10.ones(1, 1).max(0)
    assert isinstance(found, c10.return_types.max)
    assert repr(found) == "c10.return_types.max(\nvalues=tensor([1.]),\nindices=tensor([0]))"


def test_other_names_and_orders_of_parameters():
    x = c10.tensor([[0.0, 2.0], [2.0, 6.0]])
    assert c10.dropout(x, 1.0, train=False).equal(x)
    assert c10.softmax(x, 1, _stacklevel=5).equal(x.softmax(1))
    assert c10.empty(2).uniform_(**{"from": 3, "to": 3}).tolist() == [3, 3]
    assert c10.embedding(x, c10.tensor([1])).tolist() == [[2, 6]]
    scaled = c10.batch_norm(x, x[1], x[0], None, None, True, 0.1, 1e-12, False)
    assert scaled.round().tolist() == [[-2, -4], [2, 8]]
