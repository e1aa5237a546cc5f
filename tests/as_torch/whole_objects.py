"""Every layer, optimiser and scheduler, to be saved by one library and used by the other.

Run under PyTorch or as_torch: `save FILE` writes each with what it computes, and `check FILE`
prints those that compute something else.
"""

import inspect
import pickle
import sys
import warnings
from io import BytesIO

import torch
from torch import nn, optim

warnings.simplefilter("ignore")
torch.manual_seed(0)
x = torch.rand
labels, signs = torch.tensor([0, 2, 1, 3]), torch.tensor([1.0, -1, 1, 1])
SETTINGS = {
    "in_features": 4, "out_features": 4, "in1_features": 4, "in2_features": 4, "in_channels": 4,
    "out_channels": 4, "num_features": 4, "num_channels": 4, "num_groups": 2, "kernel_size": 2,
    "output_size": 2, "padding": 1, "value": 0.5, "threshold": 0.4, "normalized_shape": 4,
    "size": 2, "norm_type": 2, "groups": 2, "upscale_factor": 2, "downscale_factor": 2,
    "input_size": 4, "hidden_size": 4, "num_embeddings": 5, "embedding_dim": 4, "embed_dim": 4,
    "num_heads": 2, "num_classes": 4, "d_model": 4, "nhead": 2,
}  # fmt: skip


def encoder(**options):
    return nn.TransformerEncoderLayer(4, 2, 8, **options)


def hooked():
    layer = nn.Linear(4, 4)
    layer.register_forward_hook(doubled, with_kwargs=True)
    layer.register_forward_pre_hook(negated)
    return layer


def sized():
    (layer := nn.LazyLinear(4))(x(4))
    return layer


def doubled(module, args, kwargs, output):
    return output * 2


def negated(module, args):
    return -args[0]


class Mine(nn.Module):
    def __init__(self):
        super().__init__()
        self.steps = nn.ModuleDict({"a": nn.ModuleList([nn.Linear(4, 4)])})
        self.shifts = nn.ParameterList([x(4)])
        self.scales = nn.ParameterDict({"s": nn.Parameter(x(4))})
        self.register_buffer("floor", x(4), persistent=False)
        self.acts = [torch.relu, nn.functional.gelu, nn.functional.relu]
        self.facts = torch.float64, torch.Size([2]), torch.device("cpu"), x(2, 2).max(0)
        self.generator = torch.Generator().manual_seed(1)

    def forward(self, y):
        y = y * self.facts[-1].values[0]
        y = self.steps["a"][0](y) * self.scales["s"] + self.shifts[0] + self.floor
        return [act(y) + torch.rand(4, generator=self.generator) for act in self.acts]


SPECIAL = {
    "Mine": Mine,
    "hooked": hooked,
    "sized": sized,
    "Sequential": lambda: nn.Sequential(nn.Linear(4, 4), nn.ReLU(True)),
    "DataParallel": lambda: nn.DataParallel(nn.Linear(4, 4)),
    "weight_norm": lambda: nn.utils.weight_norm(nn.Linear(4, 4)),
    "spectral_norm": lambda: nn.utils.spectral_norm(nn.Linear(4, 4)),
    "AveragedModel": lambda: optim.swa_utils.AveragedModel(nn.Linear(4, 4)),
    "compiled": lambda: torch.compile(nn.Linear(4, 4), backend="eager"),
    "Conv2d reflect": lambda: nn.Conv2d(4, 4, (3, 2), padding="same", padding_mode="reflect"),
    "LSTM deep": lambda: nn.LSTM(4, 3, 2, False, True, 0.2, True, 2),
    "RNN relu": lambda: nn.RNN(4, 3, nonlinearity="relu"),
    "MultiheadAttention kv": lambda: nn.MultiheadAttention(4, 2, add_bias_kv=True, bias=False),
    "TransformerEncoder": lambda: nn.TransformerEncoder(encoder(batch_first=True), 2),
    "TransformerEncoderLayer": lambda: encoder(activation="gelu", norm_first=True),
    "TransformerDecoder": lambda: nn.TransformerDecoder(nn.TransformerDecoderLayer(4, 2, 8), 1),
    "Transformer": lambda: nn.Transformer(4, 2, 1, 1, 8),
    "AdaptiveLogSoftmaxWithLoss": lambda: nn.AdaptiveLogSoftmaxWithLoss(4, 5, [2], 2),
    "Unflatten": lambda: nn.Unflatten(1, (2, 2)),
    "Fold": lambda: nn.Fold(3, 2),
    "Upsample": lambda: nn.Upsample(scale_factor=2),
    "UpsamplingNearest2d": lambda: nn.UpsamplingNearest2d(3),
    "UpsamplingBilinear2d": lambda: nn.UpsamplingBilinear2d(3),
    "FractionalMaxPool2d": lambda: nn.FractionalMaxPool2d(2, 2),
    "FractionalMaxPool3d": lambda: nn.FractionalMaxPool3d(2, 2),
}
# Those that can't be called alone, or whose results differ by design.
SKIPPED = "Module ModuleList ModuleDict ParameterList ParameterDict Container RNNBase RNNCellBase"
SKIPPED += " CrossMapLRN2d NLLLoss2d"


def layers():
    for name in dir(nn):
        cls = None if name.startswith(("_", "Lazy")) else getattr(nn, name)
        is_layer = isinstance(cls, type) and issubclass(cls, nn.Module)
        is_layer = is_layer and cls.__module__.startswith("torch.nn.modules")
        if is_layer and name not in SPECIAL and name not in SKIPPED.split():
            yield name, cls
    yield from SPECIAL.items()


def built(make):
    if not isinstance(make, type) or make is Mine:
        return make()
    needed = {"input_size": 4, "hidden_size": 4} if issubclass(make, nn.RNNBase) else {}
    for name, given in inspect.signature(make).parameters.items():
        if given.default is given.empty and name in SETTINGS:
            needed[name] = SETTINGS[name]
    return make(**needed)


def inputs():
    for dims in 3, 4, 2, 5:
        one = [4] * dims
        yield from ([x(one)], [x(one), x(one)], [x(one), x(one), x(one)])
        yield [x(one), torch.zeros(one, dtype=torch.long)]
    yield from ([labels[None]], [x(4, 4), labels], [x(4, 4), x(4, 4), signs])
    yield [x(4, 4, 4), labels[:, None].clamp(1), [4] * 4, [1] * 4]


def numbers(found):
    if isinstance(found, list | tuple):
        return [number for part in found for number in numbers(part)]
    return found.flatten().tolist() if isinstance(found, torch.Tensor) else [found]


def called(layer, args):
    torch.manual_seed(1)
    found = [layer(*args), layer.eval()(*args), *layer.state_dict().values(), len(repr(layer)) > 0]
    layer.double().load_state_dict(layer.state_dict())
    for name, _ in list((layer := getattr(layer, "_orig_mod", layer)).named_parameters("", False)):
        layer.register_parameter(name, fresh := nn.Parameter(x(1)))
        found.append(getattr(layer, name) is fresh)
    return numbers(found)


def stepped(optimizer, scheduler=None):
    (weight,) = optimizer.param_groups[0]["params"]

    def loss():
        optimizer.zero_grad()
        (found := (weight - 2).square().sum()).backward()
        return found

    for _ in range(3):
        optimizer.step(loss)
        if scheduler is not None:
            scheduler.step(*[1.0] * isinstance(scheduler, optim.lr_scheduler.ReduceLROnPlateau))
    optimizer.load_state_dict(optimizer.state_dict())
    return numbers([weight, optimizer.param_groups[0]["lr"]])


def trainers():
    lrs = optim.lr_scheduler
    names = "SGD Adam AdamW Adamax NAdam RAdam RMSprop Adagrad Adadelta ASGD Rprop LBFGS Adafactor"
    for name in [*names.split(), "Muon"]:
        yield name, [getattr(optim, name)([nn.Parameter(x(2, 3))], lr=0.1)]
    for name, *args in [
        ("StepLR", 2), ("MultiStepLR", [4]), ("ConstantLR",), ("LinearLR",), ("ExponentialLR", 0.9),
        ("PolynomialLR", 9), ("CosineAnnealingLR", 9), ("CosineAnnealingWarmRestarts", 4),
        ("CyclicLR", 0.01, 0.1, 4), ("OneCycleLR", 0.1, 20), ("ReduceLROnPlateau", "min", 0.5, 1),
        ("LambdaLR", abs), ("SequentialLR",), ("ChainedScheduler",),
    ]:  # fmt: skip
        sgd = optim.SGD([nn.Parameter(x(2, 3))], 0.1, 0.5)
        if name == "SequentialLR":
            args = [[lrs.ConstantLR(sgd), lrs.StepLR(sgd, 1)], [4]]
        first = [lrs.ConstantLR(sgd), lrs.StepLR(sgd, 1)] if name == "ChainedScheduler" else sgd
        yield name, [sgd, getattr(lrs, name)(first, *args)]


def saved(value):
    torch.save(value, file := BytesIO())
    return file.getvalue(), pickle.dumps(value)


def cases():
    for name, make in layers():
        for args in inputs():
            try:
                file = saved([layer := built(make), args])
                yield name, (file, "called", called(layer, args))
                break
            except Exception as error:
                failure = error
        else:
            print(name, "was not saved:", repr(failure))
    for name, parts in trainers():
        stepped(*parts)
        yield name, (saved(parts), "stepped", stepped(*parts))


if sys.argv[1] == "save":
    with open(sys.argv[2], "wb") as file:
        pickle.dump(dict(cases()), file)
else:
    sys.modules.setdefault("c10", None)  # PyTorch must do without it.
    with open(sys.argv[2], "rb") as file:
        for name, ((data, plain), use, expected) in pickle.load(file).items():
            try:
                if name == "LBFGS" and sys.modules["c10"] is None:
                    continue  # PyTorch can't step with one that it has unpickled, even its own.
                slack = 1e-2 if name == "Muon" else 1e-4  # It computes in bfloat16.
                loaded = [torch.load(BytesIO(data), weights_only=False)]
                # A plain pickle of a compiled module names the parts of PyTorch's compiler.
                loaded += [pickle.loads(plain)] if name != "compiled" else []
                for parts in loaded:
                    found = globals()[use](*parts)
                    torch.testing.assert_close(found, expected, rtol=1e-4, atol=slack)
            except Exception as error:
                print(name, repr(error)[:150])
