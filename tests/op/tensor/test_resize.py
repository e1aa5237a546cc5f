import math

import numpy as np
import pytest

import c10
from c10.cpu import CPUContext


def allocations() -> int:
    return c10.cpu.memory_stats()["allocations"]


def counting(count: int, **policy) -> c10.Tensor:
    with CPUContext(**policy):
        return c10.tensor(np.arange(count, dtype="f4"))


def test_growth_keeps_data_and_views_follow():
    t = counting(4)
    view = t[1:3]
    assert t.resize_(100, 1000) is t and t.capacity() == 400_000
    t[0, 1] = 9
    assert view.tolist() == [9, 2] and t[0, :4].tolist() == [0, 9, 2, 3]


def test_resizing_within_capacity_allocates_nothing():
    t = counting(1000)
    address, before = t.data_ptr(), allocations()
    for size in [(10,), (0,), (), (10, 100), (3, 0, 2), (1000,)]:
        assert t.resize_(size).shape == size and t.is_contiguous()
    assert (t.data_ptr(), allocations()) == (address, before) and t[-1].item() == 999


@pytest.mark.parametrize(("size", "capacity"), [(90, 100), (89, 89)])
def test_slack_equal_to_the_limit_is_kept_and_a_byte_more_is_not(size, capacity):
    with CPUContext(max_keep_on_shrink_memory=10):
        t = c10.ones(100, dtype=c10.uint8)
    assert t.resize_(size).capacity() == capacity and t.tolist() == [1] * size


def test_small_shrinks_add_up():
    t = counting(100, max_keep_on_shrink_memory=16)
    assert [t.resize_(n).capacity() for n in (98, 96, 94, 92)] == [400, 400, 376, 376]


def test_to_nothing_and_back():
    t = counting(8, keep_on_shrink=False)
    assert t.resize_(0).capacity() == 0 and t.tolist() == []
    assert t.resize_(3).fill_(2).tolist() == [2, 2, 2] and t.capacity() == 12


@pytest.mark.parametrize("keep_data", [True, False])
def test_storage_is_never_cut_below_another_tensor(keep_data):
    t = counting(100, keep_on_shrink=False)
    view, alias = t[40:50], t.detach()[:30].detach()
    assert t.resize_(2, keep_data=keep_data).capacity() == 200
    assert t.resize_(500, keep_data=keep_data).capacity() == 2000
    assert view.tolist() == list(range(40, 50))
    del view
    assert t.resize_(1, keep_data=keep_data).capacity() == 120 and alias[-1].item() == 29


def test_view_resizes_from_its_offset():
    t = counting(6)
    view = t[4:].resize_(2, 2)
    assert view.storage_offset() == 4 and view[0].tolist() == [4, 5] and t.capacity() == 32


def test_same_shape_keeps_strides_and_version():
    t = counting(6).view(2, 3).T
    version = t._version
    assert t.resize_(3, 2).stride() == (1, 3) and t._version == version
    assert t.resize_(2, 3).stride() == (3, 1) and t._version > version


def test_resize_as_and_memory_format():
    assert c10.empty(0).resize_as_(c10.empty(2, 5)).shape == (2, 5)
    t = c10.empty(0).resize_(2, 3, 4, 5, memory_format=c10.channels_last)
    assert t.stride() == (60, 1, 15, 3)


def test_more_than_2_to_the_31_elements():
    t = c10.tensor([7], dtype=c10.uint8).resize_(2**31 + 8)  # only the pages used are paid for
    t[-1] = 9
    assert (t.numel(), t.capacity()) == (2**31 + 8,) * 2
    assert (t[0].item(), t[2**31 + 7].item(), t.numpy()[-1], len(memoryview(t))) == (
        7,
        9,
        9,
        len(t),
    )
    assert t.shrink_(2**31 + 1).extend_(7)[-1].item() == 9


@pytest.mark.parametrize("size", [(-1,), (2**62, 4), (2**61,), (2**45,), (0, 2**62, 2**62)])
@pytest.mark.parametrize("method", ["resize_", "reserve_"])
def test_impossible_size_changes_nothing(method, size):
    t = counting(3)
    with pytest.raises(RuntimeError):
        getattr(t, method)(size)
    assert t.tolist() == [0, 1, 2] and t.capacity() == 12


@pytest.mark.parametrize("change", ["resize_(9)", "reserve_(9)", "extend_(1)", "free_memory_()"])
def test_borrowed_memory_cannot_move(change):
    t = c10.from_numpy(np.ones(3))
    with pytest.raises(RuntimeError, match="borrowed"):
        eval(f"t.{change}")
    assert t.tolist() == [1, 1, 1] and t.resize_(1).resize_(3).capacity() == 24


@pytest.mark.parametrize("change", ["resize_(9)", "reserve_(9)", "extend_(1)", "free_memory_()"])
@pytest.mark.parametrize(
    "export", [c10.Tensor.numpy, memoryview, np.asarray, np.from_dlpack, c10.to_dlpack]
)
def test_exported_memory_is_pinned_until_the_export_goes(export, change):
    t = counting(3, keep_on_shrink=False)
    exported = export(t[1:])
    with pytest.raises(RuntimeError, match="pinned"):
        eval(f"t.{change}")
    assert t.resize_(1).capacity() == 12 and t.resize_(3).tolist() == [0, 1, 2]
    del exported
    eval(f"t.{change}")


@pytest.mark.parametrize("change", ["resize_(9)", "extend_(1)", "shrink_(1)", "free_memory_()"])
def test_tensor_that_requires_grad_keeps_its_shape(change):
    with pytest.raises(RuntimeError, match="grad"):
        eval(f"t.{change}", {"t": c10.ones(2, requires_grad=True)})


@pytest.mark.parametrize(
    "change", ["resize_(1)", "extend_(1)", "shrink_(1)", "free_memory_()", "set_(c10.zeros(2))"]
)
def test_changing_a_saved_tensor_never_gives_a_wrong_gradient(change):
    x, t = c10.ones(2, requires_grad=True), c10.tensor([3.0, 4.0])
    loss = (x * t).sum()
    eval(f"t.{change}")
    try:
        loss.backward()
    except RuntimeError:
        return
    assert x.grad.tolist() == [3, 4]


def test_reserve_keeps_shape_data_and_block():
    t = counting(4, keep_on_shrink=False)
    assert t.reserve_(10, 10).tolist() == [0, 1, 2, 3] and t.capacity() == 400
    address = t.data_ptr()
    assert t.reserve_(1).resize_(100).resize_(1).data_ptr() == address
    assert t.resize_(101).resize_(1).capacity() == 4  # the new block was never reserved


@pytest.mark.parametrize("growth", [0, 10, 50, 12.5, 100])
def test_extend_grows_by_the_formula(growth):
    t, rows = c10.empty(0, 3, dtype=c10.int16), 0
    for step, added in enumerate([1, 1, 8, 1, 0, 1, 30, 1, 1]):
        had = len(t)
        if had + added > rows:
            rows = max(had + added, math.ceil(had * (100 + growth) / 100))
        t.extend_(added, growth)[had:] = step
        assert t.shape == (had + added, 3) and t.capacity() == 6 * rows
    assert t[:3, 0].tolist() == [0, 1, 2]


def test_appending_allocates_logarithmically_and_reserves():
    t = counting(0, keep_on_shrink=False)
    before = allocations()
    for _ in range(100_000):
        t.extend_(1)
    assert allocations() - before < 32
    assert t.resize_(1).capacity() >= 400_000


def test_shrink_never_reallocates():
    t = counting(12, keep_on_shrink=False).resize_(4, 3)
    address = t.data_ptr()
    assert t.shrink_(1).tolist() == [[0, 1, 2]] and (t.data_ptr(), t.capacity()) == (address, 48)


@pytest.mark.parametrize(
    "call",
    [
        "t.extend_(-1)",
        "t.extend_(2**63 - 1)",
        "t.extend_(1, -5)",
        "t.extend_(1, float('nan'))",
        "t.extend_(1, float('inf'))",
        "t.T.extend_(1)",
        "t[0, 0].extend_(1)",
        "t[0, 0].shrink_(0)",
        "t.shrink_(3)",
        "t.shrink_(-1)",
    ],
)
def test_bad_rows(call):
    t = counting(4).resize_(2, 2)
    with pytest.raises(RuntimeError):
        eval(call)
    assert t.tolist() == [[0, 1], [2, 3]] and t.capacity() == 16


def test_deferred_tensor_allocates_at_first_use_of_its_data():
    before = allocations()
    t = c10.empty(2**40, defer=True).resize_(4, 5)
    view = t[1]
    assert (t.is_allocated(), t.capacity(), view.shape, allocations()) == (False, 0, (5,), before)
    view.fill_(3)
    assert (t.is_allocated(), t.capacity(), t[1, 0].item()) == (True, 80, 3)


@pytest.mark.parametrize(
    "use",
    [
        *[
            "t.tolist()",
            "t[0,0].item()",
            "t.numpy()",
            "memoryview(t)",
            "t.data_ptr()",
            "t+1",
            "t.sum()",
            "t@t",
        ],
        *[
            "t.clone()",
            "t.zero_()",
            "c10.cat([t,t])",
            "t.softmax(0)",
            "t[[0]]",
            "repr(t)",
            "t.reserve_(1)",
        ],
        "c10.mm(c10.ones(2, 2), c10.ones(2, 2), out=t)",
    ],
)
def test_every_use_of_data_allocates(use):
    t = c10.ones(8).resize_(2, 2).free_memory_()
    assert not t.is_allocated() and t.shape == (2, 2)
    eval(use)
    assert t.capacity() == 16


def test_free_memory_leaves_other_tensors_their_data():
    t = counting(4)
    view = t[2:]
    assert not t.free_memory_().is_allocated()
    t.fill_(7)
    assert view.tolist() == [2, 3]


def test_set_takes_a_window_or_a_storage():
    source, t = counting(6), c10.empty(0)
    assert t.set_(source[1::2]).tolist() == [1, 3, 5] and t.is_set_to(source[1::2])
    assert t.set_(source[1:], 1, (2, 2), (1, 2)).tolist() == [[2, 4], [3, 5]]
    assert t.set_(source.untyped_storage()).is_set_to(source)
    assert t.set_(source.untyped_storage(), 4, (4,))[:2].tolist() == [4, 5]
    assert source.capacity() == 32
    assert t.set_().shape == (0,) and t.capacity() == 0


@pytest.mark.parametrize(
    ("args", "error"),
    [
        ("c10.ones(2, dtype=c10.int32)", RuntimeError),
        ("c10.ones(2), -1, (1,)", RuntimeError),
        ("c10.ones(2), 0, (2,), (-1,)", RuntimeError),
        ("c10.ones(2), 0, (2,), (1, 1)", RuntimeError),
        ("c10.ones(2)[1:], 2**63 - 1, (2,)", RuntimeError),
        ("c10.frombuffer(bytes(8), dtype=c10.uint8)[1:].numpy()", TypeError),
    ],
)
def test_bad_set_changes_nothing(args, error):
    t = counting(2)
    with pytest.raises(error):
        eval(f"t.set_({args})")
    assert t.tolist() == [0, 1]


def test_untyped_storage_follows_without_pinning():
    t = c10.tensor([1, 2], dtype=c10.int16)
    storage = t[1:].untyped_storage()
    assert storage.tolist() == [1, 0, 2, 0] and storage.device == t.device
    t.resize_(50)
    assert (storage.nbytes(), storage.size(), storage.data_ptr()) == (100, 100, t.data_ptr())


def test_set_moves_a_parameter_only_under_no_grad():
    parameter = c10.zeros(2, requires_grad=True)
    with pytest.raises(RuntimeError):
        parameter.set_(c10.ones(3))
    with c10.no_grad():
        parameter.set_(c10.ones(3))
    (parameter * parameter).sum().backward()
    assert parameter.grad.tolist() == [2, 2, 2]
