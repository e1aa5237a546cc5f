import numpy as np
import pytest

import c10
from c10.op import declared
from c10.testing.samples import LAYOUTS, accepts, function_of, sample


def test_every_op_has_a_valid_call():
    dtypes = (c10.float32, c10.int64, c10.bool)
    ops = [op for op in declared() if op.group != "custom"]
    assert [op.name for op in ops if not any(accepts(op, dtype) for dtype in dtypes)] == []


def test_a_pointwise_op_is_sampled_inside_its_domain():
    for op in (c10.log, c10.acos, c10.acosh, c10.pow):
        assert not sample(op).run(op).isnan().any()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", ["numpy", "torch"])
def test_other_libraries_get_the_same_call(name, layout):
    library = pytest.importorskip(name)
    if (name, layout) == ("torch", "reversed"):
        pytest.skip("PyTorch has no negative strides")
    call = sample(c10.add, 5, layout=layout)
    assert call.to(c10).args[1].stride() == call.args[1].stride()
    assert call.args[1].is_contiguous() == (layout == "dense")
    theirs = call.to(library).run(function_of(c10.add, library))
    np.testing.assert_array_equal(theirs, call.run(c10.add).numpy())
