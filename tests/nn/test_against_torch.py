"""From the same weights and data, each module follows PyTorch's losses for 50 steps."""

import inspect
import io

import numpy as np
import pytest

import c10

torch = pytest.importorskip("torch")

STEPS = 50
VECTORS, SEQUENCES, IMAGES = (5, 4), (3, 4, 6), (2, 4, 5, 6)
PADDING = np.array([[False] * 4, [False, False, True, True], [False] * 3 + [True]])
FUTURE = np.triu(np.ones((4, 4), bool), 1)
CLASSES, SIGNS = np.array([0, 3, 1, 1, 2]), np.array([1.0, -1, -1, 1, 1])
SHARES = np.random.default_rng(0).dirichlet(np.ones(4), 5)

# Each case is an expression in `nn` that makes the module, the shape of the trained input `x`, and
# the call, if that is not `m(x)`.
ACTIVATIONS = """
    CELU(0.5) ELU(0.7) GELU() GELU('tanh') GLU() Hardshrink() Hardsigmoid() Hardswish()
    Hardtanh(-0.5,0.7) Identity() LeakyReLU(0.2) LogSigmoid() LogSoftmax(1) Mish() PReLU(4) ReLU()
    ReLU6() SELU() SiLU() Sigmoid() Softmax(0) Softmin(1) Softplus(2,3) Softshrink() Softsign()
    Tanh() Tanhshrink() Threshold(0.1,2) Linear(4,3) Linear(4,3,False) BatchNorm1d(4) LayerNorm(4)
    Unflatten(1,(2,2)) Dropout(0.0) Sequential(Linear(4,4),ReLU(True)) AlphaDropout(0.0)
    utils.parametrizations.weight_norm(Linear(4,3))
    utils.parametrizations.spectral_norm(Linear(4,3))
    utils.parametrize.register_parametrization(Linear(4,3),'bias',Softplus())
"""
OVER_SEQUENCES = """
    Conv1d(4,2,3) Conv1d(4,2,2,padding='same',padding_mode='reflect') ConvTranspose1d(4,2,3,2,1,1)
    MaxPool1d(2) AvgPool1d(3,2,1) AdaptiveAvgPool1d(4) AdaptiveMaxPool1d(4) Dropout1d(0.0)
    BatchNorm1d(4,momentum=None) InstanceNorm1d(4) LayerNorm((4,6),bias=False) RMSNorm(6)
    ConstantPad1d(1,2.0) ZeroPad1d((1,0)) ReflectionPad1d(2) ReplicationPad1d(1) CircularPad1d(2)
    LPPool1d(2,3)
    RNN(6,3) RNN(6,3,2,'relu',bidirectional=True) GRU(6,3,2,batch_first=True) GRU(6,3,bias=False)
    LSTM(6,5) LSTM(6,5,2,bidirectional=True,proj_size=3,batch_first=True)
    TransformerEncoderLayer(6,2,8,0.0) TransformerEncoderLayer(6,3,8,0.0,'gelu',1e-5,True,True)
"""
OVER_IMAGES = """
    Conv2d(4,6,(2,3),2,1,groups=2) Conv2d(4,2,3,padding=(1,2),dilation=2,padding_mode='circular')
    ConvTranspose2d(4,6,2,2,groups=2,bias=False) MaxPool2d(3,2,1,ceil_mode=True) Dropout2d(0.0)
    AvgPool2d(2,divisor_override=3) AdaptiveAvgPool2d((2,None)) AdaptiveMaxPool2d(2) BatchNorm2d(4)
    BatchNorm2d(4,affine=False,track_running_stats=False) GroupNorm(2,4) Flatten() Unfold(2)
    InstanceNorm2d(4,affine=True,track_running_stats=True) InstanceNorm3d(2) PixelShuffle(2)
    Upsample(scale_factor=2) Upsample((7,4),mode='bilinear') UpsamplingNearest2d((6,7))
    UpsamplingBilinear2d(scale_factor=2) ConstantPad2d((1,0,0,2),1.0) ZeroPad2d(1)
    ReflectionPad2d(1) ReplicationPad2d(2) CircularPad2d(1) utils.weight_norm(Conv2d(4,2,2))
    Dropout3d(0.0) utils.spectral_norm(ConvTranspose2d(4,2,2)) LocalResponseNorm(2,0.5)
    ChannelShuffle(2) Softmax2d() FeatureAlphaDropout(0.0) RReLU(0.25,0.25) LPPool2d(2,(2,3),2,True)
    SyncBatchNorm(4)
"""
OVER_VOLUMES = """
    Conv3d(2,4,(2,3,2),(2,1,2),1,(2,1,1),2) Conv3d(2,3,2,padding='same',bias=False)
    Conv3d(2,1,3,2,1,padding_mode='replicate')
    ConvTranspose3d(2,2,(3,2,2),(2,1,1),(1,2,2),(1,0,0),2)
    ConvTranspose3d(2,1,2,dilation=(2,1,1),bias=False) MaxPool3d(2) MaxPool3d(3,2,1,1,True,True)
    AvgPool3d(3,2,1,True,False) AvgPool3d((2,1,3),divisor_override=3) AvgPool3d(3,2,1,True)
    AdaptiveAvgPool3d((3,None,4)) AdaptiveMaxPool3d(3,True) LPPool3d(4,2) ConstantPad3d(1,2.0)
    ZeroPad3d(1) ReflectionPad3d(2) ReplicationPad3d(1) CircularPad3d((1,0,2,1,0,1))
"""
CASES = [
    *((module, VECTORS, "m(x)") for module in ACTIVATIONS.split()),
    *((module, SEQUENCES, "m(x)") for module in OVER_SEQUENCES.split()),
    *((module, IMAGES, "m(x)") for module in OVER_IMAGES.split()),
    *((module, IMAGES, "m(x), m(x.expand(2, *x.shape))") for module in OVER_VOLUMES.split()),
    ("EmbeddingBag(4,4,padding_idx=1)", VECTORS, "m(t(CLASSES), t([0, 2, 2, 4])) * x[1:]"),
    ("EmbeddingBag(4,4,mode='max')", VECTORS, "m(t(CLASSES[1:]).view(2, 2)) * x[3:]"),
    (
        "EmbeddingBag(4,4,mode='sum',include_last_offset=True)",
        VECTORS,
        "m(t(CLASSES), t([0, 2, 5]), x[:, 0])",
    ),
    ("PoissonNLLLoss(full=True)", VECTORS, "m(x, t(SHARES) * 9)"),
    ("SoftMarginLoss()", VECTORS, "m(x[:, 0], t(SIGNS))"),
    ("MultiLabelSoftMarginLoss(t(SHARES[0]))", VECTORS, "m(x, t(SHARES))"),
    ("BatchNorm3d(2)", IMAGES, "m(x[None])"),
    ("PixelUnshuffle(2)", (1, 2, 4, 6), "m(x)"),
    ("Fold((3,4),2)", SEQUENCES, "m(x)"),
    ("ConvTranspose1d(4,2,3,2)", SEQUENCES, "m(x, output_size=[14])"),
    ("Bilinear(4,4,2)", VECTORS, "m(x, x.flip(0))"),
    ("Embedding(4,4,padding_idx=-3)", VECTORS, "m(t(CLASSES)) * x"),
    ("RNNCell(4,3,nonlinearity='relu')", VECTORS, "m(x, m(x))"),
    ("GRUCell(4,3)", VECTORS, "m(x[0], m(x[1]))"),
    ("LSTMCell(4,3)", VECTORS, "m(x, m(x))"),
    ("LSTM(4,3,2)", VECTORS, "m(x, m(x)[1])"),
    (
        "LSTM(6,3,2,bidirectional=True)",
        SEQUENCES,
        "m(utils.rnn.pack_padded_sequence(x, [2, 3, 1, 2], enforce_sorted=False), m(x)[1])[1]",
    ),
    (
        "GRU(6,3,bidirectional=True)",
        SEQUENCES,
        "utils.rnn.pad_packed_sequence(m(utils.rnn.pack_sequence("
        "[x[0, :2], x[1], x[2, :3]], False))[0], True, 1.0, 5)",
    ),
    ("MultiheadAttention(6,2)", SEQUENCES, "m(x, x, x)"),
    ("MultiheadAttention(6,2,bias=False)", SEQUENCES, "m(x[0], x[1], x[2], t(PADDING[1]))"),
    (
        "MultiheadAttention(6,3,0.0,True,True,True,4,2,True)",
        SEQUENCES,
        "m(x, x[..., :4], x[..., 4:], t(PADDING), True, t(FUTURE), False)",
    ),
    (
        "TransformerEncoder(TransformerEncoderLayer(6,2,8,0.0,batch_first=True),2)",
        SEQUENCES,
        "m(x, t(FUTURE), is_causal=True)",
    ),
    ("TransformerDecoder(TransformerDecoderLayer(6,2,8,0.0),1)", SEQUENCES, "m(x, x[:2])"),
    (
        "Transformer(6,2,1,1,8,0.0,batch_first=True)",
        SEQUENCES,
        "m(x, x.flip(0), None, m.generate_square_subsequent_mask(4).double(), None, t(PADDING))",
    ),
    *((f"{loss}", VECTORS, "m(x, t(SHARES))") for loss in ("L1Loss()", "MSELoss(False)")),
    ("SmoothL1Loss(beta=0.5)", VECTORS, "m(x, t(SHARES))"),
    ("HuberLoss('none', 0.5)", VECTORS, "m(x, t(SHARES))"),
    ("KLDivLoss(reduction='batchmean')", VECTORS, "m(x.log_softmax(1), t(SHARES))"),
    ("NLLLoss(t(SHARES[0]), ignore_index=1)", VECTORS, "m(x, t(CLASSES))"),
    ("CrossEntropyLoss(label_smoothing=0.1)", VECTORS, "m(x, t(CLASSES))"),
    ("BCELoss(t(SHARES[0]))", VECTORS, "m(x.sigmoid(), t(SHARES))"),
    ("BCEWithLogitsLoss(pos_weight=t(SHARES[0]))", VECTORS, "m(x, t(SHARES))"),
    ("GaussianNLLLoss(full=True, eps=0.5)", VECTORS, "m(x, t(SHARES), x[:, 0].exp())"),
    ("MarginRankingLoss(0.3)", VECTORS, "m(x[:, 0], x[:, 1], t(SIGNS))"),
    ("CosineEmbeddingLoss(0.1)", VECTORS, "m(x, t(SHARES), t(SIGNS))"),
    ("TripletMarginLoss(swap=True)", VECTORS, "m(x, t(SHARES), x.roll(1, 0))"),
    ("TripletMarginWithDistanceLoss(swap=True)", VECTORS, "m(x, t(SHARES), x.roll(1, 0))"),
    ("LinearCrossEntropyLoss(4,4,ignore_index=1)", VECTORS, "m(x, t(CLASSES))"),
    (
        "LinearCrossEntropyLoss(4,4,out_features=(2,),bias=True,label_smoothing=0.1)",
        VECTORS,
        "m(x, t(CLASSES)[:, None].expand(5, 2))",
    ),
    *[
        (
            f"LinearCrossEntropyLoss(4,4,{more},options=LinearCrossEntropyOptions({how}))",
            VECTORS,
            use,
        )
        for more, how, use in [
            ("ignore_index=1,weight=t(SHARES[0])", "batch_chunk_size=2", "m(x, t(CLASSES))"),
            ("reduction='none',bias=True", "", "m(x, t(CLASSES))"),
            ("label_smoothing=0.1", "chunking_method='aspect_ratio:4'", "m(x, t(SHARES))"),
        ]
    ],
    ("HingeEmbeddingLoss(0.5)", VECTORS, "m(x[:, 0], t(SIGNS))"),
    ("MultiMarginLoss(2, 0.5, t(SHARES[0]))", VECTORS, "m(x, t(CLASSES))"),
    ("MultiLabelMarginLoss()", VECTORS, "m(x.T, t(CLASSES - 1).roll(-1).expand(4, 5))"),
    ("CTCLoss(2)", (6, 2, 4), "m(x.log_softmax(2), t(CLASSES[:4]), [4, 6], [1, 3])"),
    ("AdaptiveLogSoftmaxWithLoss(4,4,[1,3],2.0)", VECTORS, "m(x, t(CLASSES)), m.log_prob(x)"),
    ("FractionalMaxPool2d(2,3,None,True,t(SHARES[:4].reshape(2,4,2)))", IMAGES, "m(x)"),
    ("FractionalMaxPool3d(2,None,0.6,False,t(SHARES[None,:2,:3]))", IMAGES, "m(x[None])"),
    *(
        (f"MaxUnpool{n}d(2)", (2, *[4] * n), f"m(*MaxPool{n}d(2, return_indices=True)(x))")
        for n in (1, 2, 3)
    ),
    ("utils.parametrizations.orthogonal(Linear(4,4).double())", VECTORS, "m(x)"),
    ("CosineSimilarity()", VECTORS, "m(x, t(SHARES))"),
    ("PairwiseDistance(1.5)", VECTORS, "m(x, t(SHARES))"),
]


def evaluate(expression, library, **names):
    return eval(expression, {**globals(), **vars(library.nn), "t": library.tensor, **names})


def loss_of(output):
    if isinstance(output, tuple):
        return sum(map(loss_of, output))
    return (output.flatten().double().cumsum(0) / 4).sin().mean()


def train(library, module, start, call):
    x = library.nn.Parameter(library.tensor(start))
    optimizer = library.optim.SGD([x, *module.parameters()], lr=0.005)
    code, losses = compile(call, "<call>", "eval"), []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = loss_of(evaluate(code, library, m=module, x=x))
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return [*losses, loss_of(evaluate(code, library, m=module.eval(), x=x)).item()]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("make", "shape", "call"), CASES, ids=[case[0] for case in CASES])
def test_training_follows_pytorch(make, shape, call):
    torch.manual_seed(0)
    ours, theirs = evaluate(make, c10).double(), evaluate(make, torch).double()
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict({k: c10.tensor(v.numpy()) for k, v in theirs.state_dict().items()})
    start = np.random.default_rng(1).normal(size=shape)
    expected = train(torch, theirs, start, call)
    np.testing.assert_allclose(train(c10, ours, start, call), expected, rtol=1e-6, atol=1e-9)


def test_a_whole_model_that_pytorch_saved_runs():
    make = "Sequential(Conv2d(4,2,2),MaxPool2d(2),Upsample(5),AvgPool2d(2),AdaptiveAvgPool2d(1))"
    theirs, file, x = evaluate(make, torch), io.BytesIO(), torch.randn(IMAGES)
    torch.save(theirs, file)
    ours = c10.load(io.BytesIO(file.getvalue()), weights_only=False)
    np.testing.assert_allclose(ours(c10.tensor(x.numpy())).tolist(), theirs(x).tolist(), atol=1e-5)


PUBLIC = [name for name, value in vars(c10.nn).items() if isinstance(value, type)]


def test_every_layer_is_trained_above():
    covered = " ".join(case[0] for case in CASES)
    rest = {name for name in PUBLIC if f"{name}(" not in covered}
    rest.remove("CrossMapLRN2d")  # PyTorch's fails its own gradcheck; see test_top_level.py.
    assert all(
        name.startswith(("Module", "Parameter", "Buffer", "Lazy", "Uninitialized"))
        or "Base" in name
        for name in rest
    )


@pytest.mark.parametrize("name", sorted(set(PUBLIC) - {"Buffer", "Parameter"}))
def test_constructors_take_pytorchs_arguments(name):
    def parameters(library):
        found = inspect.signature(getattr(library.nn, name).__init__).parameters.values()
        return [(p.name, p.default) for p in found if p.name != "activation"]

    ours, theirs = parameters(c10), parameters(torch)
    if (
        "Base" not in name
        and "Lazy" not in name
        and ("kwargs", inspect.Parameter.empty) not in theirs
    ):
        retired = ("min_value", "max_value")
        theirs = [parameter for parameter in theirs if parameter[0] not in retired]
        assert ours[: len(theirs)] == theirs


@pytest.mark.parametrize(
    "make",
    [
        "Linear(300,200)",
        "Bilinear(50,20,200)",
        "Conv2d(16,200,3,groups=2)",
        "ConvTranspose1d(16,200,3)",
        "Embedding(100,50,0)",
        "LSTM(30,60,proj_size=20)",
        "GRUCell(30,70)",
        "MultiheadAttention(200,2,add_bias_kv=True,kdim=50)",
        "Transformer(200,2,1,1,200,batch_first=True)",
        "BatchNorm2d(3)",
        "PReLU(3)",
    ],
)
def test_starting_weights_are_spread_as_pytorchs(make):
    c10.manual_seed(0)
    torch.manual_seed(0)
    ours, theirs = evaluate(make, c10).state_dict(), evaluate(make, torch).state_dict()
    for name, expected in theirs.items():
        size = [np.abs(weight.numpy()).mean() for weight in (ours[name], expected)]
        assert size[0] == pytest.approx(size[1], rel=4 / expected.numel() ** 0.5), name
