import itertools
import math

import pytest

import c10
import c10.nn.functional as F
from c10.testing import assert_close


def over_all_paths(log_probs, target, blank):
    total = log_probs.new_zeros(())
    for path in itertools.product(range(log_probs.shape[1]), repeat=len(log_probs)):
        if [label for label, _ in itertools.groupby(path) if label != blank] == target:
            total = total + log_probs[range(len(path)), path].sum().exp()
    return -total.log()


@pytest.mark.parametrize("blank", [0, 3])
def test_against_a_sum_over_all_paths(blank):
    scores = c10.randn(4, 4, 4, dtype=c10.float64, requires_grad=True)
    log_probs = scores.log_softmax(2)
    targets, frames, lengths = [[1, 2], [1, 1], [2], []], [4, 3, 2, 3], [2, 2, 1, 0]
    wanted = c10.stack(
        [over_all_paths(log_probs[: frames[n], n], targets[n], blank) for n in range(4)]
    )
    (slopes,) = c10.autograd.grad(wanted.sum(), scores, retain_graph=True)
    for given in [[1, 2], [1, 1], [2, -1], [99, 99]], [1, 2, 1, 1, 2]:
        found = F.ctc_loss(log_probs, c10.tensor(given), frames, c10.tensor(lengths), blank, "none")
        assert_close(found, wanted)
        assert_close(c10.autograd.grad(found.sum(), scores, retain_graph=True)[0], slopes)
    mean = F.ctc_loss(log_probs, c10.tensor(given), frames, lengths, blank)
    assert_close(mean, (wanted / c10.tensor([2, 2, 1, 1])).mean())


def test_a_target_that_does_not_fit():
    log_probs = c10.zeros(2, 3).log_softmax(1).requires_grad_()
    assert F.ctc_loss(log_probs, c10.tensor([1, 1]), [2], [2]).item() == math.inf
    loss = F.ctc_loss(log_probs, c10.tensor([1, 1]), [2], [2], zero_infinity=True)
    assert loss.item() == 0
    assert not c10.autograd.grad(loss, log_probs)[0].any()


def test_a_length_out_of_range():
    with pytest.raises(RuntimeError, match=r"ctc_loss \(input_lengths\)"):
        F.ctc_loss(c10.zeros(2, 1, 3), c10.tensor([[1]]), [3], [1])


def test_the_kernels_agree_with_the_definitions():
    c10.manual_seed(0)
    scores = (c10.randn(9, 6, 4, dtype=c10.float64) * 9).log_softmax(2)
    scores[2, 0, 1] = -math.inf
    lengths = c10.tensor([[9, 9, 0, 0, 3, 7], [4, 0, 0, 1, 4, 2]])
    args = scores, c10.randint(1, 3, (6, 4)), *lengths, 3
    for op in c10.op.ops.ctc_loss_forward, c10.op.ops.ctc_loss_backward:
        assert_close(op(*args), op.apply_definition(args))
