import pytest

import c10
import c10.nn.functional as F

SCORES = c10.tensor([[0.1, 0.2, 0.4, 0.8]])


def test_hinge_embedding():
    losses = F.hinge_embedding_loss(SCORES, c10.tensor([1, -1, 1, -1]), 0.5, reduction="none")
    assert losses[0].tolist() == pytest.approx([0.1, 0.3, 0.4, 0])


def test_multi_margin():
    loss = F.multi_margin_loss(SCORES, c10.tensor([2]), 2, 0.25, c10.tensor([1.0, 1, 3, 1]))
    assert loss.item() == pytest.approx(3 * (0.05**2 + 0.65**2) / 4)


def test_multilabel_margin_stops_at_the_first_negative_target():
    loss = F.multilabel_margin_loss(SCORES, c10.tensor([[3, 0, -1, 1]]))
    assert loss.item() == pytest.approx((0.4 + 0.6 + 1.1 + 1.3) / 4)
