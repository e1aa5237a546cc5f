import copy
import gc
import io
import pickle
import weakref
from collections import OrderedDict

import pytest

import c10
from c10 import nn
from c10.nn.module import register_module_forward_hook


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(c10.ones(3))
        self.register_buffer("count", c10.zeros((), dtype=c10.int64))
        self.scratch = nn.Buffer(c10.zeros(3), persistent=False)
        self.first = nn.Linear(3, 3)
        self.second = nn.Linear(3, 3, bias=False)
        self.second.weight = self.first.weight

    def forward(self, x, shift=0):
        return self.second(self.first(x)) * self.scale + shift


def names(pairs):
    return [name for name, _ in pairs]


def test_members_are_found_once_and_saved_under_every_name():
    model = Tied()
    assert names(model.named_parameters()) == ["scale", "first.weight", "first.bias"]
    assert names(model.named_parameters(recurse=False)) == ["scale"]
    assert names(model.named_buffers("m")) == ["m.count", "m.scratch"]
    assert names(model.named_modules()) == ["", "first", "second"]
    saved = ["scale", "count", "first.weight", "first.bias", "second.weight"]
    assert list(model.state_dict()) == saved
    assert model.get_parameter("second.weight") is model.first.weight
    with pytest.raises(AttributeError, match="count"):
        model.get_parameter("count")


def test_a_name_keeps_its_kind():
    model = Tied()
    for name in "scale", "first":
        with pytest.raises(TypeError, match=name):
            setattr(model, name, c10.ones(3))
    with pytest.raises(TypeError):
        model.count = 3
    for name in "", "a.b", "forward":
        with pytest.raises(KeyError):
            model.register_buffer(name, None)
    model.scratch = c10.ones(3)
    model.scale = None
    del model.second
    assert list(model.state_dict()) == ["count", "first.weight", "first.bias"]
    model.count = nn.Parameter(c10.ones(()))
    assert names(model.named_buffers()) == ["scratch"]


def test_members_need_the_constructor():
    class Hasty(nn.Module):
        def __init__(self):
            self.layer = nn.ReLU()

    with pytest.raises(AttributeError, match="__init__"):
        Hasty()


def test_writing_the_tables_changes_the_attributes():
    model, value = Tied(), c10.zeros(3)
    model._parameters["scale"] = value
    assert model.scale is value
    model._modules.pop("second")
    assert not hasattr(model, "second")
    model._modules = OrderedDict(only=nn.ReLU())
    assert isinstance(model.only, nn.ReLU) and not hasattr(model, "first")


def test_a_module_is_freed_without_the_collector():
    gc.disable()
    try:
        model = Tied()
        model.register_forward_hook(lambda *_: None)
        weight = weakref.ref(model.first.weight)
        del model
        assert weight() is None
    finally:
        gc.enable()


def pickled(model):
    return pickle.loads(pickle.dumps(model))


def through_dict(model):
    twin = Tied.__new__(Tied)
    vars(twin).update(pickled(model.__getstate__()))
    return twin


def attribute_by_attribute(model):
    twin = Tied.__new__(Tied)
    for name, value in copy.deepcopy(vars(model)).items():
        setattr(twin, name, value)
    return twin


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, pickled, through_dict, attribute_by_attribute]
)
def test_copies_are_separate_and_stay_tied(duplicate):
    model, x = Tied().eval(), c10.ones(3)
    twin = duplicate(model)
    assert twin.first.weight is twin.second.weight is not model.first.weight
    assert isinstance(twin.scale, nn.Parameter) and twin.scale.requires_grad
    assert twin(x).equal(model(x)) and not twin.training
    twin.scale = nn.Parameter(c10.zeros(3))
    assert twin._parameters["scale"] is twin.scale and model.scale.sum() == 3


def test_casting_keeps_parameter_objects_and_integer_buffers():
    model = Tied()
    model(c10.ones(3)).sum().backward()
    scale = model.scale
    model.to(c10.float64)
    assert model.scale is scale and scale.is_leaf and scale.requires_grad
    assert scale.dtype == scale.grad.dtype == model.scratch.dtype == c10.float64
    assert model.count.dtype == c10.int64
    model.to("meta")
    assert model.scale is scale and {t.device.type for t in model.state_dict().values()} == {"meta"}
    with pytest.raises(TypeError):
        model.to(c10.int32)


def test_loading_reports_every_misfit():
    model, state = Tied(), Tied().state_dict()
    model.load_state_dict(state)
    assert model.first.weight.equal(state["first.weight"])
    state["first.extra"] = state["other.weight"] = state.pop("scale")
    keys = model.load_state_dict(state, strict=False)
    assert keys.missing_keys == ["scale"]
    assert sorted(keys.unexpected_keys) == ["first.extra", "other.weight"]
    state["first.bias"] = c10.ones(4)
    with pytest.raises(RuntimeError, match=r"(?s)first.bias.*Missing.*scale.*Unexpected.*extra"):
        model.load_state_dict(state)


def test_assigning_fills_a_model_built_on_meta():
    state = nn.Linear(2, 2).state_dict()
    with c10.device("meta"):
        model = nn.Linear(2, 2)
    assert (model.weight.device.type, c10.ones(1).device.type) == ("meta", "cpu")
    model.load_state_dict(state, assign=True)
    assert model.weight.data_ptr() == state["weight"].data_ptr() and model.weight.requires_grad


def test_forward_hooks_change_arguments_and_results_in_order():
    model, x = Tied(), c10.ones(3)
    plain = model(x)
    with (
        model.register_forward_pre_hook(lambda m, a, k: (a, {"shift": 1}), with_kwargs=True),
        model.register_forward_hook(lambda m, args, out: out * 2),
        model.register_forward_hook(lambda m, args, out: out + 1, prepend=True),
    ):
        assert model(x).allclose((plain + 2) * 2)
    assert model(x).equal(plain)
    seen = []
    with register_module_forward_hook(lambda m, args, out: seen.append(type(m))):
        model(x)
    assert seen == [nn.Linear, nn.Linear, Tied]
    model.register_forward_hook(lambda m, args, out: seen.append(out), always_call=True)
    with pytest.raises(RuntimeError):
        model(c10.ones(5))
    assert seen[-1] is None


def test_backward_hooks_see_and_change_gradients():
    model, x, seen = nn.ReLU(), c10.tensor([-1.0, 2.0], requires_grad=True), []

    def hook(module, grad_input, grad_output):
        seen.extend([grad_input[0].tolist(), grad_output[0].tolist()])
        return (grad_input[0] + 1,)

    model.register_full_backward_pre_hook(lambda module, grads: (grads[0] * 3,))
    model.register_full_backward_hook(hook)
    model(x).sum().backward()
    assert seen == [[0, 3], [3, 3]] and x.grad.tolist() == [1, 4]


@pytest.mark.parametrize("pack", [lambda y: {"name": "y", 1: y}, lambda y: ["y", y]])
def test_backward_hooks_on_an_output_that_is_a_dict_or_a_list(pack):
    old, full, x, seen = nn.Module(), nn.Module(), c10.ones(1, requires_grad=True), []
    old.forward = full.forward = lambda x: pack(x * 2)
    old.register_backward_hook(lambda module, *grads: seen.extend(g[0].item() for g in grads))
    old(x)[1].backward()
    assert seen == [2, 1]
    full.register_full_backward_hook(print)
    with pytest.warns(UserWarning, match="will not be called"):
        full(x)


def test_lists_of_modules_renumber():
    a, b, c = nn.ReLU(), nn.Tanh(), nn.Linear(1, 1)
    for layers in nn.Sequential(a, b), nn.ModuleList([a, b]):
        layers.insert(1, c)
        assert list(layers) == [a, c, b] and layers[-1] is b and list(layers[1:]) == [c, b]
        assert layers.pop(0) is a and list(layers.state_dict()) == ["0.weight", "0.bias"]
        with pytest.raises(IndexError):
            layers[2]
        with pytest.raises(TypeError):
            layers.append(abs)
    assert names(nn.Sequential(OrderedDict(x=a, y=b))[1:].named_children()) == ["y"]


def test_containers_of_parameters_wrap_tensors():
    listed = nn.ParameterList([c10.ones(1), c10.ones(2)]).append(c10.ones(3))
    assert [len(param) for param in listed.parameters()] == [1, 2, 3] and len(listed[1:]) == 2
    named = nn.ParameterDict({"b": c10.ones(1), "a": c10.ones(2)})
    assert list(named) == ["a", "b"] and named.a is named["a"] and named.pop("a").requires_grad
    assert list(named.state_dict()) == ["b"]
    heads = nn.ModuleDict({"b": nn.ReLU(), "a": nn.Tanh()})
    assert list(heads.keys()) == ["b", "a"] and "a" in heads


def test_repr():
    model = nn.Sequential(nn.Conv2d(1, 2, 3, padding=1), nn.Sequential(nn.Linear(2, 3), nn.ReLU()))
    assert repr(model).splitlines() == [
        "Sequential(",
        "  (0): Conv2d(1, 2, kernel_size=(3, 3), stride=(1, 1), padding=(1, 1))",
        "  (1): Sequential(",
        "    (0): Linear(in_features=2, out_features=3, bias=True)",
        "    (1): ReLU()",
        "  )",
        ")",
    ]


def test_a_whole_model_loads_once_its_parts_are_allowed(tmp_path):
    layer, x = nn.TransformerEncoderLayer(4, 2, 8, activation="gelu").eval(), c10.ones(3, 4)
    c10.save(layer, tmp_path / "layer.pt")
    with c10.serialization.safe_globals([nn.functional.gelu, *map(type, layer.modules())]):
        assert c10.load(tmp_path / "layer.pt")(x).equal(layer(x))


def test_a_state_dict_carries_each_modules_version():
    class Renamed(nn.Linear):
        _version = 3

        def _load_from_state_dict(self, state, prefix, metadata, *rest):
            seen.append(metadata.get("version"))
            super()._load_from_state_dict(state, prefix, metadata, *rest)

    model, seen, file = nn.Sequential(Renamed(1, 1)), [], io.BytesIO()
    c10.save(model.state_dict(), file)
    model.load_state_dict(c10.load(io.BytesIO(file.getvalue())))
    model.load_state_dict(dict(model.state_dict()))
    assert seen == [3, None]


def test_loading_looks_at_each_key_a_fixed_number_of_times():
    class Key(str):
        looks = 0

        def startswith(self, prefix):
            Key.looks += 1
            return super().startswith(prefix)

    model = nn.Sequential(*(nn.Linear(1, 1) for _ in range(100)))
    model.load_state_dict({Key(key): value for key, value in model.state_dict().items()})
    assert Key.looks <= 4 * 200


def test_assign_keeps_the_given_parameters():
    source, layer = nn.Linear(2, 2), nn.Linear(2, 2)
    layer.load_state_dict(source.state_dict(keep_vars=True), assign=True)
    assert layer.weight is source.weight


def test_to_lays_out_convolution_weights():
    conv = nn.Conv2d(3, 4, 2).to(memory_format=c10.channels_last)
    assert conv.weight.is_contiguous(memory_format=c10.channels_last)


def test_weight_norm_loads_the_older_form():
    older = nn.utils.weight_norm(nn.Linear(2, 3))
    layer = nn.utils.parametrizations.weight_norm(nn.Linear(2, 3))
    layer.load_state_dict(older.state_dict())
    assert layer.weight.equal(older.weight)


def test_hook_tables_can_be_shared_and_written():
    first, second = nn.Identity(), nn.Identity()
    second._forward_hooks = first._forward_hooks
    first.register_forward_hook(lambda module, args, output: output + 1)
    second._forward_pre_hooks[0] = lambda module, args: args[0] + 2
    assert second(0) == 3


def test_a_backward_hook_keeps_a_write_to_the_input():
    relu, leaf, seen = nn.ReLU(inplace=True), c10.tensor([-1.0, 1.0], requires_grad=True), []
    relu.register_full_backward_hook(
        lambda module, inputs, outputs: seen.append(inputs[0].tolist())
    )
    x = leaf * 1
    (relu(x) + x).sum().backward()
    assert (x.tolist(), leaf.grad.tolist(), seen) == ([0, 1], [0, 2], [[0, 2]])


def test_a_mixin_after_module_supplies_extra_state():
    class Counted:
        count = 0

        def get_extra_state(self):
            return self.count

        def set_extra_state(self, state):
            self.count = state

    class Layer(nn.Module, Counted):
        pass

    saved, loaded = Layer(), Layer()
    saved.count = 3
    loaded.load_state_dict(saved.state_dict())
    assert loaded.count == 3
