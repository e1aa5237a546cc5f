"""Tensor as a handle on an impl."""

import gc
import sys
import tracemalloc
import weakref

import pytest

import c10


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


def test_undefined_tensors_share_the_singleton():
    t = c10.Tensor()
    assert not t.defined() and "undefined" in repr(t).lower()
    assert t.get_impl() is c10.Tensor().get_impl()
    assert isinstance(t.get_impl(), c10.UndefinedTensorImpl)
    assert t.type_id == c10.TypeId.Undefined == 0


@pytest.mark.parametrize(
    "use",
    [
        *[
            "t.shape",
            "t.dtype",
            "t.device",
            "t.dim()",
            "t.numel()",
            "t.stride()",
            "len(t)",
            "t+1",
            "t[0]",
            "t.item()",
        ],
        *[
            "t.tolist()",
            "t.numpy()",
            "memoryview(t)",
            "t.__dlpack__()",
            "t.data_ptr()",
            "t.view(-1)",
        ],
        *[
            "t.resize_(2)",
            "t.reserve_(2)",
            "t.extend_(1)",
            "t.shrink_(0)",
            "t.free_memory_()",
            "t.set_()",
        ],
        *["t.capacity()", "t.is_allocated()", "t.untyped_storage()", "t.use_count()", "t.clone()"],
        *["c10.ones(1).set_(t)", "c10.ones(1).copy_(t)", "c10.tensor([t])", "t.detach()"],
    ],
)
def test_undefined_tensor_refuses(use):
    with pytest.raises(RuntimeError, match="undefined"):
        eval(use, {"t": c10.Tensor(), "c10": c10})


def test_second_handle_shares_the_impl():
    t = c10.zeros(2)
    assert t.use_count() == 1
    other, view = c10.Tensor(t), t[:1]
    assert other is not t and t.use_count() == other.use_count() == 2
    assert view.use_count() == 1
    other.resize_(3, 3)
    assert t.shape == (3, 3)
    del other
    assert t.use_count() == 1


def test_release_impl_reset_and_swap():
    t, u = c10.ones(2), c10.zeros(3)
    impl = t.release_impl()
    assert not t.defined()
    t.reset(impl)
    assert t.tolist() == [1, 1] and t.get_impl() is impl
    t.swap(u)
    assert (t.tolist(), u.tolist()) == ([0, 0, 0], [1, 1])
    t.swap(t)
    assert t.shape == (3,)
    t.reset()
    assert not t.defined()


@pytest.mark.parametrize("bad", [3, c10.TensorImpl.__new__(c10.TensorImpl)], ids=["int", "blank"])
def test_reset_takes_only_real_impls(bad):
    t = c10.ones(1)
    with pytest.raises(TypeError):
        t.reset(bad)
    assert t.tolist() == [1]


def test_retain_keeps_memory_until_release(no_collector, live_bytes):
    before = live_bytes()
    t = c10.ones(10)
    t.retain()
    assert t.use_count() == 2
    impl = t.release_impl()
    assert live_bytes() == before + 40
    impl.release()
    with pytest.raises(RuntimeError, match="retain"):
        impl.release()
    del impl
    assert live_bytes() == before


def test_singleton_ignores_retain_and_release():
    t = c10.Tensor()
    impl = t.get_impl()
    count = sys.getrefcount(impl)
    for _ in range(3):
        t.release()
    t.retain()
    assert sys.getrefcount(impl) == count


def test_memory_goes_with_the_last_owner(no_collector, live_bytes):
    before = live_bytes()
    view = c10.ones(100)[10:][::2]
    assert live_bytes() == before + 400
    del view
    assert live_bytes() == before


def test_type_id_follows_density():
    t = c10.ones(2, 3)
    assert t.type_id == c10.TypeId.CPUTensor == 1
    assert t.T.type_id == c10.TypeId.StridedCPUTensor == 2
    assert t.T.resize_(6).type_id == c10.TypeId.CPUTensor
    assert type(t.get_impl()) is type(t.T.get_impl())


def test_subclasses_weak_references_and_attributes(no_collector):
    class Tagged(c10.Tensor):
        pass

    for t in [c10.ones(1), Tagged(c10.ones(1))]:
        t.tag = 3
        assert vars(t) == {"tag": 3}
    t = c10.ones(1)
    assert not gc.is_tracked(t)
    reference = weakref.ref(t)
    del t
    assert reference() is None


def test_cycle_through_an_attribute_is_collected():
    t = c10.ones(1)
    t.me = t
    reference = weakref.ref(t)
    del t
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("dims", [0, 5, 6, 7, 64])
def test_sizes_spill_to_the_heap(dims):
    t = c10.ones(()).resize_((1,) * dims)
    assert t.shape == (1,) * dims and t.item() == 1
    assert t.resize_(2, 3).stride() == (3, 1)


def test_too_many_dimensions():
    with pytest.raises(RuntimeError, match="64"):
        c10.ones(1).resize_((1,) * 65)


def test_one_element_costs_under_400_bytes():
    kept = [None] * 1000
    tracemalloc.start()
    try:
        for i in range(len(kept)):
            kept[i] = c10.empty(1)
        traced = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert traced / len(kept) + 60 < 400  # its 4 bytes take a block of 64
