"""Small contracts of PyTorch's that programs rely on."""

import pickle

import pytest

import c10
import c10.nn.functional as F
from c10 import nn
from c10.utils import data


def test_channels_last_3d():
    x = c10.rand(2, 3, 4, 5, 6)
    last = x.contiguous(memory_format=c10.channels_last_3d)
    assert last.stride() == (360, 1, 90, 18, 3) == (last + 1).stride() and last.equal(x)
    assert last.to(memory_format=c10.contiguous_format).is_contiguous()
    assert c10.empty(0).resize_as_(last, memory_format=c10.preserve_format).stride()[1] == 1
    with pytest.raises(RuntimeError, match="5 dimensions"):
        x[0].contiguous(memory_format=c10.channels_last_3d)


def test_a_byte_index_is_a_mask_and_says_so():
    with pytest.warns(UserWarning, match="mask"):
        assert c10.arange(3)[c10.tensor([2, 0, 1], dtype=c10.uint8)].tolist() == [0, 2]


def test_the_gradient_of_many_copies_in_16_bits():
    x = c10.ones(1, 1, 1, dtype=c10.bfloat16, requires_grad=True)
    F.interpolate(x, 1024).sum().backward()
    assert x.grad.item() == 1024


def test_converting_a_module():
    layer = nn.Linear(1, 1)
    layer.weight.grad = c10.zeros(1, 1)
    assert layer._apply(lambda t: t.add_(1)).weight.grad.item() == 1
    assert layer.to(c10.complex64).to(c10.complex128).weight.grad.dtype is c10.complex128
    with pytest.warns(UserWarning, match="assign=True"):
        nn.Linear(1, 1, device="meta").load_state_dict(nn.Linear(1, 1).state_dict())


def test_a_stack_fetches_batches_from_parts_that_can():
    class Batched(list):
        def __getitems__(self, indices):
            return [-self[index] for index in indices]

    stack = data.StackDataset(a=Batched([1, 2]), b=[3, 4])
    batch = next(iter(data.DataLoader(stack, 2)))
    assert (batch["a"].tolist(), batch["b"].tolist()) == ([-1, -2], [3, 4])


def test_copies_of_views_into_out():
    outs = c10.empty(0), c10.empty(0)
    c10.split_copy(c10.arange(3.0), 2, out=outs)
    assert [out.tolist() for out in outs] == [[0, 1], [2]]


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (IndexError, lambda: nn.Sequential().insert(1, nn.ReLU())),
        (TypeError, lambda: nn.Unflatten(0, (2, 2.0))),
        (RuntimeError, lambda: nn.ReLU().to("cpu", copy=True)),
        (RuntimeError, lambda: nn.utils.weight_norm(nn.utils.weight_norm(nn.Linear(1, 1)))),
        (TypeError, lambda: data.RandomSampler([1], 5)),
        (TypeError, lambda: data.DataLoader([1], num_workers=1, multiprocessing_context=1)),
    ],
)
def test_mistakes(error, call):
    with pytest.raises(error, match="expected"):
        call()


def test_containers_have_the_operators_of_lists_and_dicts():
    layers = same = nn.Sequential(nn.ReLU(), nn.Tanh())
    layers *= 2
    assert layers is same and [*layers._modules] == [*"0123"] and layers[2] is layers[0]

    first, second = (nn.ParameterDict({key: c10.ones(1)}) for key in "ab")
    both = first | second
    assert [*reversed(both)] == ["b", "a"] and both["a"] is first["a"] and len(first) == 1
    first |= first.fromkeys(["c"])
    assert [*first] == ["a", "c"] and first["c"] is None


def test_default_convert_takes_complex_arrays():
    assert data.default_convert(c10.tensor([1j]).numpy()).dtype is c10.complex64


def test_functional_call_replaces_a_plain_tensor_attribute():
    model = nn.Sequential(nn.Identity())
    model[0].scale = own = c10.ones(2)
    model[0].forward = lambda x: x * model[0].scale
    found = c10.func.functional_call(model, {"0.scale": c10.tensor([3.0, 4.0])}, c10.ones(2))
    assert found.tolist() == [3, 4] and model[0].scale is own


def test_transformer_keeps_an_empty_custom_encoder():
    empty = nn.Sequential()
    assert nn.Transformer(4, 1, 1, 1, 4, custom_encoder=empty).encoder is empty


def test_packed_sequence_inverts_sorted_indices():
    rnn = nn.utils.rnn
    rows = [c10.ones(1), c10.ones(3), c10.ones(2)]
    packed = rnn.PackedSequence(*rnn.pack_sequence(rows, enforce_sorted=False)[:3])
    assert rnn.pad_packed_sequence(pickle.loads(pickle.dumps(packed)))[1].tolist() == [1, 3, 2]


@pytest.mark.parametrize(
    ("kind", "setting", "name"),
    [("Adam", "amsgrad", "max_exp_avg_sq"), ("RMSprop", "momentum", "momentum_buffer")],
)
def test_a_setting_switched_on_after_the_first_step_takes_effect(kind, setting, name):
    param = c10.ones(2, requires_grad=True)
    param.grad, optimizer = c10.ones(2), getattr(c10.optim, kind)([param])
    optimizer.step()
    optimizer.param_groups[0][setting] = 1
    optimizer.step()
    assert optimizer.state[param][name].all()


def test_a_second_init_forgets_the_members():
    model = nn.Linear(2, 2)
    model.child = nn.ReLU()
    nn.Module.__init__(model)
    assert not hasattr(model, "weight") and not hasattr(model, "child")
    model.add_module("child", None)
    model.register_buffer("total", None)
    assert model.get_buffer("total") is None
