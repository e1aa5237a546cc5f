"""A subclass may override any public method: c10's classes call only those that PyTorch's do."""

import copy
import functools
import inspect
import types

import pytest

import c10

torch = pytest.importorskip("torch")

MODULE_USES = """
m.train(); m.eval(); m.float(); m.double(); m.float(); m.cpu(); m.to("cpu"); m.zero_grad()
m.load_state_dict(m.state_dict()); repr(m); list(m.parameters()); list(m.buffers())
list(m.modules()); m.apply(id); m.requires_grad_(); m.extra = nn.ReLU(); m.extra = None
m.p = nn.Parameter(x); del m.p; m.set_submodule("more", nn.ReLU()); copy.deepcopy(m)
"""
LIST_USES = "m[0]; m[0] = m[1]; m.append(m[0]); m.insert(0, m[0]); del m[0]; m.pop(0); list(m)"
DICT_USES = "m['a']; m['b'] = m['a']; m.pop('b'); list(m.items()); del m['a']; m.clear()"
OPTIMIZER_USES = "m.step(); m.zero_grad(); m.load_state_dict(m.state_dict()); repr(m)"
SCHEDULE_USES = "o.step(); m.step(); m.load_state_dict(m.state_dict())"
CASES = [
    ("nn.Module", "()", MODULE_USES),
    ("nn.Linear", "(2, 2)", "m(x)" + MODULE_USES),
    ("nn.Conv1d", "(2, 2, 1)", "m(x)"),
    ("nn.BatchNorm1d", "(2)", "m(x)" + MODULE_USES),
    ("nn.LayerNorm", "(2)", "m(x)"),
    ("nn.Embedding", "(2, 2)", "m(x.long())"),
    ("nn.LSTM", "(2, 2)", "m(x)"),
    ("nn.GRUCell", "(2, 2)", "m(x)"),
    ("nn.MultiheadAttention", "(2, 1)", "m(x, x, x)"),
    ("nn.TransformerEncoderLayer", "(2, 1, 2)", "m(x)"),
    ("nn.Sequential", "(nn.ReLU(), nn.ReLU())", f"m(x); m += m[:1]; {LIST_USES}; m.extend([m[0]])"),
    ("nn.ModuleList", "([nn.ReLU(), nn.ReLU()])", f"m += [m[0]]; {LIST_USES}"),
    ("nn.ParameterList", "([x, x])", "m[0]; m[0] = x; m.append(x); list(m); repr(m)"),
    ("nn.ModuleDict", "({'a': nn.ReLU()})", DICT_USES),
    ("nn.ParameterDict", "({'a': x})", "repr(m); " + DICT_USES),
    *((f"optim.{name}", "([x])", OPTIMIZER_USES) for name in ("SGD", "AdamW", "RAdam")),
    ("optim.lr_scheduler.StepLR", "(o, 1)", SCHEDULE_USES),
    ("optim.lr_scheduler.OneCycleLR", "(o, 1.0, 9)", SCHEDULE_USES),
    ("optim.lr_scheduler.ReduceLROnPlateau", "(o)", "m.step(1.0)"),
    ("utils.data.DataLoader", "(range(3))", "[*iter(m).__next__()]"),
    ("utils.data.ConcatDataset", "([range(3)])", "m[1]"),
    ("utils.data.RandomSampler", "(range(3))", "next(iter(m))"),
    ("utils.data.SubsetRandomSampler", "(range(3))", "next(iter(m))"),
    ("utils.data.WeightedRandomSampler", "([1, 2], 3)", "next(iter(m))"),
    ("utils.data.DistributedSampler", "(range(3), 2, 0)", "next(iter(m))"),
]
DENSITY_USES = "v = m.sample(); m.log_prob(v); m.mean; m.variance; m.entropy()"
CONTINUOUS_USES = DENSITY_USES + "; m.rsample(); m.mode; m.stddev"
CASES += [
    *((f"distributions.{name}", "(x)", DENSITY_USES) for name in ("Bernoulli", "Categorical")),
    *((f"distributions.{name}", "(x)", CONTINUOUS_USES) for name in ("Dirichlet", "Exponential")),
    *(
        (f"distributions.{name}", "(x, 2 * x)", CONTINUOUS_USES)
        for name in ("Normal", "Laplace", "Uniform", "Gamma", "Beta", "LogNormal", "StudentT")
    ),
    *(
        (f"distributions.{name}", "(3, x / 2)", DENSITY_USES)
        for name in ("Binomial", "Multinomial")
    ),
]
SPECIAL = ("__len__", "__iter__", "__getitem__", "__setitem__", "__delitem__", "__contains__")


def methods_called(library, name, arguments, uses):
    """For the construction and for each use, the public methods of the object that ran."""
    base, called = functools.reduce(getattr, name.split("."), library), []

    def spy(method):
        def override(self, *args, **kwargs):
            called[-1].add(method)
            return getattr(base, method)(self, *args, **kwargs)

        return override

    methods = [
        method
        for method in dir(base)
        if (method[0] != "_" or method in SPECIAL) and "extra_state" not in method
        if isinstance(inspect.getattr_static(base, method), types.FunctionType)
    ]
    x = library.ones(2, 2)
    names = {"Spy": type("Spy", (base,), {method: spy(method) for method in methods})}
    names |= {"nn": library.nn, "x": x, "o": library.optim.SGD([x], 1.0), "copy": copy}
    lines = [
        f"m = Spy{arguments}",
        *filter(None, map(str.strip, uses.replace("\n", ";").split(";"))),
    ]
    for line in lines:
        called.append(set())
        exec(line, names)
    return zip(lines, called, strict=True)


@pytest.mark.parametrize(("name", "arguments", "uses"), CASES, ids=[case[0] for case in CASES])
def test_no_other_public_method_is_called(name, arguments, uses):
    ours, theirs = (methods_called(library, name, arguments, uses) for library in (c10, torch))
    extra = {line: mine - others for (line, mine), (_, others) in zip(ours, theirs, strict=True)}
    assert not any(extra.values()), {line: names for line, names in extra.items() if names}


def test_a_childs_own_walk_is_followed():
    class Opaque(c10.nn.Sequential):
        def named_modules(self, memo=None, prefix="", remove_duplicate=True):
            yield prefix, self

    model = c10.nn.Sequential(Opaque(c10.nn.Linear(1, 1)), c10.nn.Linear(1, 1, bias=False))
    assert [name for name, _ in model.named_parameters()] == ["1.weight"]
    assert len(list(model.parameters())) == 1
