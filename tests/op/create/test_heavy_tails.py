import math

import pytest

import c10


def test_quartiles_and_frequencies():
    c10.manual_seed(0)
    x, quarters = c10.empty(20000), c10.tensor([0.25, 0.5, 0.75])
    assert x.cauchy_(1, 2).quantile(quarters).tolist() == pytest.approx([-1, 1, 3], abs=0.15)
    logs = x.log_normal_(1, 0.5).log()
    assert [logs.mean().item(), logs.std().item()] == pytest.approx([1, 0.5], abs=0.02)
    counts = x.long().geometric_(0.25).bincount()[:3] / len(x)
    assert counts.tolist() == pytest.approx([0, 0.25, 0.1875], abs=0.015)
    slopes = -c10.rrelu(-c10.ones_like(x), 0.2, 0.4, True)
    assert slopes.quantile(quarters).tolist() == pytest.approx([0.25, 0.3, 0.35], abs=0.005)


@pytest.mark.parametrize("name", ["cauchy_", "log_normal_"])
def test_a_bad_scale_writes_nothing(name):
    x = c10.zeros(2)
    with pytest.raises(RuntimeError, match=name):
        getattr(x, name)(0, math.nan)
    assert not x.any()
