import os
import traceback

import pytest

import c10

pytestmark = pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="that build keeps its frames")
a, b = c10.ones(2, 3), c10.ones(4, 5, requires_grad=True)


@pytest.mark.parametrize(
    "mistake",
    [lambda: a + b, lambda: a @ b, lambda: a.view(7), lambda: a[5], lambda: c10.cat([a, b])],
)
def test_a_mistake_shows_no_frame_without_source(mistake):
    with pytest.raises((RuntimeError, IndexError)) as caught:
        mistake()
    assert {frame.filename for frame in traceback.extract_tb(caught.tb)} == {__file__}
