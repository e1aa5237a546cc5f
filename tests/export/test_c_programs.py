"""Whole functions as plain C: their results, their state, their failures and their source."""

import math
import random
import re
import shutil
import subprocess
from copy import deepcopy
from itertools import pairwise

import pytest

import c10
import c10.nn.functional as F
from c10 import nn
from c10.export import ExportError, to_c
from c10.testing import assert_close
from c10.testing.c_programs import SANITIZED, STRICT, run_in_c

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
CHECKED, FAST = ("cc", *SANITIZED), ("cc", "-O3", "-march=native")
FLOATS = c10.float32, c10.float64, c10.bfloat16
BAD_INDEX, DIVISION_BY_ZERO, BAD_VALUE, FAILED_GUARD = 1, 2, 3, 4


@pytest.fixture(autouse=True)
def seeded():
    c10.manual_seed(0)


def check(function, calls, command=CHECKED, tolerance=1e-4):
    """Exporting changes nothing, so eager calls after it start where the C did."""
    for call, outcome in zip(calls, run_in_c(function, calls, command), strict=True):
        expected = function(*call)
        expected = [t.detach() for t in (expected if type(expected) is tuple else [expected])]
        assert outcome.code == 0
        assert_close(outcome.outputs, expected, rtol=tolerance, atol=tolerance, equal_nan=True)


def mlp(*widths):
    pairs = pairwise(widths)
    return nn.Sequential(*[m for a, b in pairs for m in (nn.Tanh(), nn.Linear(a, b))][1:])


def trainer(model, optimizer, loss_of=F.mse_loss):
    def step(x, y):
        optimizer.zero_grad()
        loss = loss_of(model(x), y)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.detach(), *(tensor.detach().clone() for tensor in model.state_dict().values())

    return step


def classifier():
    layers = nn.Conv2d(2, 9, 3, padding=1), nn.BatchNorm2d(9), nn.GELU(), nn.MaxPool2d(2)
    model = nn.Sequential(*layers, nn.Flatten(), nn.Dropout(0.3), nn.Linear(81, 4))
    model[0].bias = None  # Its gradient would be rounding error, which Adam would magnify.
    step = trainer(model, c10.optim.AdamW(model.parameters(), 0.01), F.cross_entropy)
    return step, [(c10.randn(5, 2, 6, 6), c10.randint(4, (5,))) for _ in range(4)]


def rollout(steps):
    policy, drift = mlp(7, 32, 2), c10.randn(2, 7)

    def cost(state):
        total = 0
        for step in range(steps):
            state = 0.9 * state + 0.05 * (state.sin() + policy(state) @ drift) + 0.001 * step
            total = total + state.square().mean()
        return total.detach(), *c10.autograd.grad(total, list(policy.parameters()))

    return cost


# Results


@pytest.mark.parametrize("command", [CHECKED, FAST], ids=["sanitized", "fast"])
def test_a_training_step_advances_as_eager_calls_do(command):
    check(*classifier(), command)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("SGD", {"lr": 0.1, "momentum": 0.9}),
        ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.5}),
        *((name, {}) for name in ("Adam", "RMSprop", "Adadelta", "Adagrad", "Adamax", "NAdam")),
        *((name, {}) for name in ("RAdam", "ASGD", "Rprop", "Adafactor")),
    ],
)
def test_optimisers(kind, settings):
    model = mlp(3, 5, 2)
    step = trainer(model, getattr(c10.optim, kind)(model.parameters(), **settings))
    check(step, [(c10.randn(4, 3), c10.randn(4, 2)) for _ in range(8)], ["cc"])


def test_exporting_does_not_train_or_draw(tmp_path):
    model = nn.Sequential(nn.Dropout(), nn.Linear(3, 2))
    twin, batch = deepcopy(model), (c10.randn(4, 3), c10.randn(4, 2))
    steps = [trainer(m, c10.optim.Adam(m.parameters())) for m in (model, twin)]
    before = c10.get_rng_state()
    to_c(steps[0], batch, tmp_path)
    first = steps[0](*batch)
    c10.set_rng_state(before)
    assert_close(first, steps[1](*batch), rtol=0, atol=0)


def test_gradients_that_are_never_cleared_accumulate():
    weight = c10.randn(3, requires_grad=True)

    def accumulate(x):
        (weight * x).sum().backward()
        return weight.grad.clone()

    check(accumulate, [(c10.randn(3),) for _ in range(3)])


@pytest.mark.parametrize("command", [CHECKED, FAST], ids=["sanitized", "fast"])
def test_random_numbers_have_eagers_bits(command):
    own = c10.Generator().manual_seed(2**64 - 5)

    def draw():
        c10.rand(3)  # Nothing uses it, but it moves the stream.
        wide = c10.randn(40, dtype=c10.float64), c10.randint(2**62 + 1, (40,), generator=own)
        return *wide, c10.randn(70), c10.rand(5, 7, generator=own), c10.randperm(300)

    check(draw, [()] * 3, command, 0)


@pytest.fixture
def twisting():
    c10.random.set_default_algorithm("mt19937")
    c10.manual_seed(0)
    yield
    c10.random.set_default_algorithm("threefry")


@pytest.mark.parametrize("command", [CHECKED, FAST], ids=["checked", "fast"])
def test_random_numbers_follow_a_mersenne_twister(command, twisting):
    own = c10.Generator(algorithm="threefry").manual_seed(1)
    c10.randn(3)  # So the export starts within the words, and with a normal number waiting.

    def draw(x):
        c10.rand(3)  # Nothing uses it, but it moves the stream.
        normal = [c10.randn(size, dtype=kind) for size in ((), 5, 32, 277) for kind in FLOATS]
        uniform = [c10.empty(300, dtype=kind).uniform_(-1, 2.2) for kind in FLOATS]
        whole = [c10.randint(-3, end, (9,)) for end in (4, 2**28, 2**62)]
        whole += [c10.randperm(70), c10.empty(9, dtype=c10.int32).random_()]
        whole += [c10.empty(9, dtype=c10.int64).random_(-(2**63), None), c10.rand(2, generator=own)]
        masks = [F.dropout(x.T, 0.3), c10.bernoulli(x.sigmoid()), x.bool().bernoulli_(0.5)]
        given = [c10.empty_like(x.T).normal_(1, 2), F.rrelu(x, training=True), c10.randn(0)]
        given += [c10.multinomial(x.exp(), 7, True), c10.multinomial(x.exp(), 2)]
        given += [c10.empty(9).exponential_(3), c10.empty(9).cauchy_().atan()]
        return *normal, *uniform, *whole, *masks, *given

    calls = [(c10.randn(6, 5),) for _ in range(3)]
    for call, outcome in zip(calls, run_in_c(draw, calls, command), strict=True):
        assert_close(outcome.outputs, list(draw(*call)))


def test_a_failed_call_leaves_a_mersenne_twister_where_it_was(twisting):
    calls = [(c10.tensor([at]),) for at in (0, 9, 1)]
    first, failed, last = run_in_c(lambda at: c10.rand(3)[at], calls, CHECKED)
    assert failed.code == BAD_INDEX and failed.state == first.state
    assert last.outputs[0] == c10.rand(6)[4]


def test_a_long_rollout_has_few_kernels(tmp_path):
    x = c10.randn(16, 7)
    assert to_c(rollout(50), x, tmp_path)[1].read_text().count("\nKERNEL") < 35
    check(rollout(25), [(x,)])


def test_a_jacobian_and_a_kalman_gain():
    model = mlp(4, 8, 4)

    def gain(x, covariance):
        jacobian = c10.func.jacrev(model)(x)
        innovation = jacobian @ covariance @ jacobian.T + c10.eye(4)
        factor = c10.linalg.cholesky(innovation)
        return jacobian, factor, c10.linalg.solve(innovation, jacobian @ covariance)

    check(gain, [(c10.randn(4), c10.rand(4).diag()) for _ in range(2)])


@pytest.mark.parametrize("kind", ["AdamW", "SGD", "NAdam", "Adafactor"])
def test_a_learning_rate_can_be_an_input(kind):
    model, rate = mlp(3, 2), c10.tensor(0.1)
    step = trainer(model, getattr(c10.optim, kind)(model.parameters(), rate))

    def at_rate(x, y, lr):
        rate.copy_(lr)
        return step(x, y)

    check(at_rate, [(c10.randn(4, 3), c10.randn(4, 2), c10.rand(())) for _ in range(3)], ["cc"])


def test_products_of_every_shape():
    sizes = [(1, 70, 1), (1, 9, 200), (200, 9, 1), (13, 5, 35), (7, 33, 7), (19, 1, 3), (3, 0, 2)]
    weights = [c10.randn(n, k) for _, k, n in sizes]

    def products(lefts, rights):
        pairs = list(zip(lefts * 2, rights + weights, strict=True))
        return (*(a @ b.T for a, b in pairs), *(a.T.contiguous().T @ b.T for a, b in pairs[3:5]))

    call = [c10.randn(m, k) for m, k, _ in sizes], [c10.randn_like(w) for w in weights]
    for command in CHECKED, FAST:
        check(products, [call], command)


def test_ops_whose_definitions_read_data():
    mask, lengths = c10.eye(4) > 0, c10.tensor([1, 3])

    def function(x):
        scattered = x.masked_scatter(mask, -x), (x + 1).masked_scatter_(mask, x)
        return *scattered, F.pdist(x), c10.segment_reduce(x, "max", lengths=lengths)

    check(function, [(c10.randn(4, 4),), (c10.randn(4, 4),)])


def test_long_sums_keep_their_digits():
    x = c10.full((1 << 21, 2), 0.1)
    check(lambda x: (x.sum(), x.sum(0), x.cumsum(0)[-1]), [(x,)], FAST, 1e-6)


def test_elementary_functions_are_within_three_ulp():
    bits = c10.arange(-(2**31), 2**31, 21467).int().view(c10.float32)
    special = c10.tensor([0.0, -0.0, math.inf, -math.inf, math.nan, 1.0, -1.0, 4.0, 3.4e38])
    x = c10.cat([bits, c10.linspace(-20, 20, 50000), c10.arange(999) * math.pi / 2, special])
    ops = c10.exp, c10.expm1, c10.tanh, c10.erf, c10.log, c10.log1p, c10.sin, c10.cos, c10.sqrt
    (outcome,) = run_in_c(lambda x: [op(x) for op in ops], [(x,)], FAST)
    for op, actual in zip(ops, outcome.outputs, strict=True):
        expected, ulps = op(x.double()).float(), 0 if op is c10.sqrt else 3
        assert actual.isnan().equal(expected.isnan()), op
        gaps = actual.view(c10.int32).long() - expected.view(c10.int32).long()
        assert gaps[~expected.isnan()].abs().max() <= ulps, op


@pytest.mark.filterwarnings("ignore:invalid value")  # NumPy's, on a signalling NaN
def test_float16_converts_exactly():
    halves = c10.arange(-(2**15), 2**15).short().view(c10.float16)
    between = (halves[1:].float() + halves[:-1].float()) / 2
    floats = c10.cat([between, between * 1.0000002, c10.tensor([65519.9, 65520, 1e9, 1e-9])])
    check(lambda h, f: (h.float(), f.half()), [(halves, floats)], tolerance=0)


def test_no_value_is_undefined_behaviour():
    def arithmetic(a, b):
        return a + b, a - b, a * b, -a, a.abs(), a // b, a % b, a ** b.abs().clamp(0, 99), a.gcd(b)

    def every_width(*tensors):
        return tuple(
            r for a, b in zip(tensors[::2], tensors[1::2], strict=True) for r in arithmetic(a, b)
        )

    call = []
    for dtype in c10.int8, c10.int16, c10.int32, c10.int64:
        low, high = c10.iinfo(dtype).min, c10.iinfo(dtype).max
        call += [c10.tensor(row, dtype=dtype) for row in ([low, high, low], [-1, high, low])]
    check(every_width, [call], tolerance=0)
    x = c10.tensor([math.nan, math.inf, -1e30, 2.0**63, -3.7])
    (outcome,) = run_in_c(lambda x: (x.long(), x.int(), x.double().char()), [(x,)], CHECKED)
    assert [tensor[-1].item() for tensor in outcome.outputs] == [-3] * 3


def test_tensors_of_any_layout_and_constants_of_any_size():
    large, flipped = c10.randn(300, 301), c10.randn(4, 6)[::-1, ::2]
    odd = c10.tensor([math.nan, -math.inf, -0.0, 1e-45, 3.4028235e38])
    carried = c10.randn(4, 6)[::-1, ::2]

    def function(x, empty):
        carried.mul_(0.5).add_(flipped)
        return x @ large.T, x, x.T, flipped, carried, odd * x[0, 0].sign(), empty + 1, large[7]

    check(function, [(c10.randn(301, 2).T, c10.zeros(0, 3))] * 2)


def test_an_argument_that_is_written_to_comes_back():
    (outcome,) = run_in_c(lambda x, y: x.add_(y).sum(), [(c10.ones(2), c10.ones(2))], CHECKED)
    assert [t.tolist() for t in outcome.inputs + outcome.outputs] == [[2, 2], [1, 1], 4]


# Failures


def test_a_failed_call_changes_nothing():
    total = c10.zeros(3)

    def function(x, index, divisor, chance):
        total.add_(c10.rand(3))
        if x.sum() > 0:
            total.add_(x[index] + index // divisor + c10.bernoulli(chance) + x[x > 1].sum())
        return total.clone()

    good = [c10.tensor(v) for v in ([1.0, 2.0], [-1], 1, 0.5)]
    changes = [(0, [-1.0, -2.0]), (0, [2.0, 2.0]), (1, [2]), (1, [-(2**63)]), (2, 0), (3, 1.5)]
    bad = [[*good[:at], c10.tensor(value), *good[at + 1 :]] for at, value in changes]
    first, *failed, last = run_in_c(function, [good, *bad, good], CHECKED)
    codes = [FAILED_GUARD] * 2 + [BAD_INDEX] * 2 + [DIVISION_BY_ZERO, BAD_VALUE]
    assert [outcome.code for outcome in failed] == codes
    for outcome in failed:
        assert outcome.state == first.state and outcome.outputs[0].equal(first.outputs[0])
    for outcome in first, last:
        assert_close(outcome.outputs[0], function(*good))


def test_a_bad_label_leaves_the_weights_alone():
    step, (first, (x, y), *_) = classifier()
    labels = [c10.full_like(y, 4), c10.full_like(y, -1)]
    before, *failed = run_in_c(step, [first, *((x, bad) for bad in labels)], CHECKED)
    assert [(each.code, each.state) for each in failed] == [(BAD_INDEX, before.state)] * 2


def test_bad_data_fails_even_if_nothing_uses_the_result():
    calls = [(c10.eye(2), c10.tensor(0)), (c10.eye(2), c10.tensor(5))]
    calls.append((c10.ones(2, 2), c10.tensor(0)))
    outcomes = run_in_c(lambda a, at: (a[at.view(1)], a.inverse(), a + 1)[2], calls, CHECKED)
    assert [outcome.code for outcome in outcomes] == [0, BAD_INDEX, BAD_VALUE]


# Refusals


def changing_functions():
    holder, calls, count, norm = nn.Module(), [0], c10.zeros(()), nn.BatchNorm1d(1, momentum=None)
    holder.hidden, model = c10.zeros(2), nn.Linear(2, 1)
    optimizer = c10.optim.SGD(model.parameters(), 0.1)
    schedule = c10.optim.lr_scheduler.StepLR(optimizer, 100)

    def rebinds(x):
        holder.hidden = holder.hidden + x
        return holder.hidden

    def delays(x):
        last, holder.hidden = holder.hidden, x.tanh()
        return last * 2

    def counts(x):
        calls[0] += 1
        return x * (calls[0] > 100)

    def schedules(x):
        optimizer.zero_grad()
        model(x).backward()
        optimizer.step()
        schedule.step()

    def reseeds(x):
        c10.manual_seed(1)
        return x + c10.rand(2)

    return {
        "another tensor": rebinds,
        "reads another": delays,
        "each call changes an item": counts,
        "each call changes '": schedules,
        "seeds": reseeds,
        "random": lambda x: x * (random.random() < 1e-9),
        "reads one with item": lambda x: x * count.add_(1).item(),
        "with item; compute": lambda x: norm(x[:, None]),
        "returns tensors": lambda x: x.sum().item(),
        "linalg_eig": lambda x: c10.linalg.eig(x.diag())[0].real,
        "resize_": lambda x: x.clone().resize_(9),
        "complex64": lambda x: x * 1j,
        "'poisson' numbers": lambda x: c10.poisson(x, TWISTER),
    }


TWISTER = c10.Generator(algorithm="mt19937")


@pytest.mark.parametrize("cause", list(changing_functions()))
def test_what_c_can_not_repeat_is_refused(cause, tmp_path):
    with pytest.raises(ExportError, match=f"^to_c: .*{cause}"):
        to_c(changing_functions()[cause], c10.zeros(2), tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_custom_op_is_named(tmp_path):
    @c10.library.custom_op("plain::doubled", mutates_args=())
    def doubled(x: c10.Tensor) -> c10.Tensor:
        return c10.from_numpy(x.numpy() * 2)

    with pytest.raises(ExportError, match="doubled"):
        to_c(doubled, c10.ones(2), tmp_path)


def test_strict_can_be_switched_off(tmp_path):
    def noisy(x):
        print(end="")
        return x + 1

    with pytest.raises(ExportError, match="strict=False"):
        to_c(noisy, c10.ones(2), tmp_path)
    assert to_c(noisy, c10.ones(2), tmp_path, strict=False)[1].exists()


@pytest.mark.parametrize(
    "name",
    ["", "new", "a b", "../up", "a*/", "é", "a\n", "_a", "9", "int", "exp", "main", "LANES", "u8"],
)
def test_a_name_must_be_a_free_identifier(name, tmp_path):
    with pytest.raises(ValueError, match=r"^to_c: expected a name"):
        to_c(c10.relu, c10.ones(2), tmp_path, name)


# The source


def test_the_users_text_stays_out_of_the_files(tmp_path):
    model = nn.ModuleDict({"*/ evil /*": nn.Linear(2, 2)})

    def function(evil):
        return {"*/ evil": model["*/ evil /*"](evil["*/ evil"])}

    function.__name__ = function.__doc__ = "*/ evil"
    paths = to_c(function, {"*/ evil": c10.ones(2)}, tmp_path / "new")
    assert not any("evil" in path.read_text() for path in paths)


def compiled(command, source):
    if not shutil.which(command[0]):
        pytest.skip(f"needs {command[0]}")
    target = source.with_suffix(".o")
    subprocess.run([*command, *STRICT, "-pedantic", "-c", source, "-o", target], check=True)
    return target


@pytest.mark.parametrize(
    "command",
    [
        "gcc -O2",
        "clang -O2 -march=native",
        "arm-none-eabi-gcc -Os -mcpu=cortex-m0",
        "arm-none-eabi-gcc -O2 -mcpu=cortex-m4 -mfloat-abi=hard -mfpu=fpv4-sp-d16",
    ],
)
def test_it_compiles_cleanly_with_no_mutable_globals_and_a_small_stack(command, tmp_path):
    (step, (batch, *_)), cost = classifier(), rollout(12)

    def function(x, y, state):
        others = state.half().sort(), c10.randperm(9), state.double().lgamma().long() // 3
        return step(x, y), cost(state), others, c10.randn(3).erfinv()

    source = to_c(function, (*batch, c10.randn(16, 7)), tmp_path, "step")[1]
    target = compiled([*command.split(), "-Wframe-larger-than=4096"], source)
    symbols = subprocess.check_output(["nm", target], text=True)
    assert not re.findall(r" [bBdDC] \w+|alloc|printf", symbols)


@pytest.mark.parametrize("algorithm", ["threefry", "mt19937"])
def test_two_exports_link_together_and_can_be_seeded(algorithm, tmp_path):
    generator = c10.Generator(algorithm=algorithm)
    to_c(lambda x: x + c10.rand(2, generator=generator), c10.ones(2), tmp_path, "run")
    to_c(c10.jit.trace(c10.neg), c10.ones(2), tmp_path, "forward")
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "run.h"
        #include "forward.h"
        static _Alignas(64) char a[RUN_STATE_BYTES], b[FORWARD_STATE_BYTES];
        int main(void) {
            float x[2] = {1, 2};
            run_init(a), forward_init(b), run_seed(a, 7);
            return run(a, x, x) || forward(b, x, x) || printf("%.9g %.9g", x[0], x[1]) < 0;
        }""")
    subprocess.run(["cc", *tmp_path.glob("*.c"), "-o", tmp_path / "main", "-lm"], check=True)
    printed = c10.tensor([*map(float, subprocess.check_output(tmp_path / "main").split())])
    assert printed.equal(-(c10.tensor([1, 2]) + c10.rand(2, generator=generator.manual_seed(7))))


def test_a_policys_code_is_small(tmp_path):
    source = to_c(mlp(17, 64, 64, 6), c10.ones(17), tmp_path)[1]
    sections = subprocess.check_output(["size", "-A", compiled(FAST, source)], text=True)
    assert 0 < sum(map(int, re.findall(r"^\.text\S* +(\d+)", sections, re.MULTILINE))) < 16_000
