import copy
import inspect
import pickle
from operator import attrgetter

import numpy as np
import pytest

import c10
from c10.guts.dtype import dtypes
from c10.op._former_names import RENAMED

LAYOUTS = {
    "dense": lambda t: t,
    "transposed": lambda t: t.T,
    "sliced": lambda t: t[1:, ::2],
    "reversed": lambda t: t[::-1],
    "expanded": lambda t: t[:1].expand(5, 4),
    "0-d": lambda t: t[1, 1],
    "empty": lambda t: t[3:],
}


class Tagged(c10.Tensor):
    def __new__(cls, data, tag):
        made = super().__new__(cls, data)
        made.tag = tag
        return made


def repickled(value, protocol=pickle.HIGHEST_PROTOCOL):
    return pickle.loads(pickle.dumps(value, protocol))


def out_of_band(value):
    buffers = []
    data = pickle.dumps(value, 5, buffer_callback=buffers.append)
    return pickle.loads(data, buffers=buffers)


COPIERS = [copy.copy, copy.deepcopy, out_of_band, repickled, lambda value: repickled(value, 2)]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", dtypes.values(), ids=str)
def test_round_trip(dtype, layout):
    t = LAYOUTS[layout]((c10.arange(12) % 5).to(dtype).view(3, 4))
    for back in (copier(t) for copier in COPIERS):
        assert (back.dtype, back.shape, back.tolist()) == (dtype, t.shape, t.tolist())


@pytest.mark.parametrize("protocol", range(6))
def test_pickled_view_holds_only_itself_and_is_an_ordinary_tensor(protocol):
    frozen = c10.frombuffer(np.arange(100_000, dtype="f4").tobytes(), dtype=c10.float32)
    data = pickle.dumps(frozen[5:7], protocol)
    back = pickle.loads(data)
    assert len(data) < 300 and back.add_(1).resize_(50)[:2].tolist() == [6, 7]


def test_out_of_band_buffers_are_shared():
    t = c10.zeros(300, 200).T
    buffers = []
    data = pickle.dumps(t, 5, buffer_callback=buffers.append)
    back = pickle.loads(data, buffers=buffers)
    assert len(data) < 300 and (back.data_ptr(), back.stride()) == (t.data_ptr(), t.stride())
    unaligned = memoryview(b"." + bytes(buffers[0]))[1:]
    assert pickle.loads(data, buffers=[unaligned]).sum().item() == 0
    with pytest.raises(RuntimeError):
        pickle.loads(data, buffers=[bytes(8)])


@pytest.mark.parametrize("copier", COPIERS)
def test_class_attributes_and_requires_grad_survive(copier):
    back = copier(Tagged(c10.ones(2), ["a"]).requires_grad_())
    assert (type(back), back.tag, back.requires_grad, back.is_leaf) == (Tagged, ["a"], True, True)
    parameter = copier(c10.nn.Parameter(c10.ones(2), requires_grad=False))
    assert type(parameter) is c10.nn.Parameter and not parameter.requires_grad
    assert not copier(c10.Tensor()).defined()
    meta = copier(c10.empty(2, 3, device="meta"))
    assert (meta.device.type, meta.shape) == ("meta", (2, 3))


@pytest.mark.parametrize("copier", [copy.deepcopy, repickled])
def test_identity_and_cycles_survive(copier):
    t = c10.ones(2)
    t.me = t
    first, second = copier([t, t])
    assert first is second is first.me and first.data_ptr() != t.data_ptr()


def test_copy_shares_memory_but_not_shape():
    t = c10.ones(4)
    shallow = copy.copy(t).resize_(2).zero_()
    assert t.tolist() == [0, 0, 1, 1] and shallow.shape == (2,)


def test_deepcopy_keeps_views_together():
    t = c10.zeros(2, 3)
    whole, column, bits = copy.deepcopy([t, t[:, 1], t.view(c10.int32)])
    column += 1
    assert whole.tolist() == [[0, 1, 0]] * 2 and bits[0, 1].item() == 0x3F800000
    assert t.sum().item() == 0


def test_deepcopy_takes_grad_and_refuses_a_non_leaf():
    t = c10.ones(2, requires_grad=True)
    (t * 3).sum().backward()
    back = copy.deepcopy(t)
    assert back.grad.tolist() == [3, 3] and back.grad is not t.grad
    with pytest.raises(RuntimeError, match="leaf"):
        copy.deepcopy(t * 2)
    assert repickled(t * 2).is_leaf


@pytest.mark.parametrize(("former", "name"), RENAMED.items())
def test_an_op_pickled_under_its_former_name_opens(former, name):
    stored = b"cc10.op.table\nfind_op\n(V%s\ntR." % former.encode()
    assert pickle.loads(stored) is getattr(c10.op.ops, name)


@pytest.mark.parametrize(
    ("stored", "public"),
    [
        ("func.mapping vmap", "vmap"),
        ("nn.volumes max_pool3d", "nn.functional.max_pool3d"),
        ("op._text set_printoptions", "set_printoptions"),
        ("op.legacy _type", "Tensor.type"),
        ("op.losses reduced", "op.nn.loss.reduced"),
        ("op.queries is_tensor", "is_tensor"),
        ("op.selection _where_method", "Tensor.where"),
        ("op.special_functions _polygamma_method", "Tensor.polygamma"),
        ("op.storage untyped_storage", "Tensor.untyped_storage"),
    ],
)
def test_a_function_pickled_in_its_former_module_opens(stored, public):
    found = pickle.loads(f"cc10.{stored}\n.".replace(" ", "\n").encode())
    assert found is inspect.unwrap(attrgetter(public)(c10), stop=lambda inner: inner is found)
