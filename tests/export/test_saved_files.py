"""The file of saved graphs: old ones open, and damaged ones are refused."""

import io
import json
import pickle
import random
import time
import zlib
from pathlib import Path

import pytest

import c10
from c10 import nn
from c10.export.graph_file import ALIGNMENT, MAGIC, PREFIX, VERSION
from c10.testing import assert_close

FIXTURES = Path(__file__).parents[1] / "interop" / "fixtures"
REFUSAL = pickle.UnpicklingError


@pytest.fixture(scope="module")
def data():
    model, count = nn.Sequential(nn.Linear(3, 4), nn.ReLU()), c10.zeros(())

    def function(x, rate):
        count.add_(1)
        y = model(x)[..., :2] * rate + c10.tensor([1.0, 2.0])
        return {"y": y if x.sum() > 0 else -y, "loss": c10.cat([y, y]).sum()}

    traced, file = c10.jit.trace(function), io.BytesIO()
    for rate in (0.5, 0.6, 0.7):
        traced(c10.ones(2, 3), rate)
    traced.save(file)
    return file.getvalue()


def split(data):
    end = PREFIX.size + PREFIX.unpack_from(data)[3]
    return json.loads(data[PREFIX.size : end]), data[end + -end % ALIGNMENT :]


def joined(text, blocks):
    start = PREFIX.pack(MAGIC, VERSION, zlib.crc32(text), len(text)) + text
    return io.BytesIO(start + bytes(-len(start) % ALIGNMENT) + blocks)


def test_every_truncation_is_named(data):
    for length in [*range(1, 40), *range(40, len(data), 37), len(data) - 1]:
        with pytest.raises(REFUSAL, match="truncated"):
            c10.jit.load(io.BytesIO(data[:length]))


def test_a_changed_byte_is_refused_unless_it_is_padding(data):
    want = c10.jit.load(io.BytesIO(data))(c10.ones(2, 3), 0.5)
    for at in range(0, len(data), 7):
        try:
            loaded = c10.jit.load(io.BytesIO(data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]))
        except REFUSAL:
            continue
        assert_close(loaded(c10.ones(2, 3), 0.5), want, rtol=0, atol=0)


def edited(data, path, value):
    header, blocks = split(data)
    holder = header
    for key in path[:-1]:
        holder = holder[key]
    holder[path[-1]] = value
    return joined(json.dumps(header).encode(), blocks)


def zipped():
    c10.save({}, file := io.BytesIO())
    return io.BytesIO(file.getvalue())


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda data: io.BytesIO(), "an empty one"),
        (lambda data: zipped(), "a zip file"),
        (lambda data: io.BytesIO(data + b"0"), "oversized"),
        (lambda data: io.BytesIO(PREFIX.pack(MAGIC, 2, 0, 0)), "version 1, got 2"),
        (lambda data: io.BytesIO(PREFIX.pack(MAGIC, 1, 0, 1 << 60)), "header of at most"),
        (lambda data: joined(b"[" * 1_000_000, b""), "RecursionError"),
        (lambda data: joined(b"9" * 1_000_000, b""), "digits"),
        (lambda data: edited(data, ["blocks", 0, "size"], 1 << 50), "truncated"),
        (lambda data: edited(data, ["blocks", 0, "device"], "tpu"), "map_location"),
        (lambda data: edited(data, ["tensors", 0, "offset"], 1 << 40), "storage"),
        (lambda data: edited(data, ["recordings", 0, "nodes", 0, "op"], "eval"), "'eval'"),
        (lambda data: edited(data, ["recordings", 0, "nodes", 0, "op"], "expose"), "'expose'"),
        (lambda data: edited(data, ["recordings", 0, "before", 0, 0], "os.system"), "os.system"),
        (lambda data: edited(data, ["recordings", 0, "outputs"], [{"value": 999}]), "got 999"),
        (lambda data: edited(data, ["recordings", 0, "result"], {"format": "__name__"}), "name"),
        (
            lambda data: edited(data, ["recordings", 0, "result"], {"namedtuple": ["a()", [], []]}),
            "identifiers",
        ),
    ],
)
def test_a_bad_file_is_refused_at_once_with_its_cause(data, make, cause):
    file, start = make(data), time.process_time()
    with pytest.raises(REFUSAL, match=cause):
        c10.jit.load(file)
    assert time.process_time() - start < 1


def paths_in(tree, path=()):
    yield path
    if isinstance(tree, dict | list):
        for key in tree if isinstance(tree, dict) else range(len(tree)):
            yield from paths_in(tree[key], (*path, key))


def test_a_header_that_lies_gives_an_error_or_a_function_that_is_safe_to_call(data):
    hostile = [None, True, -1, 0, 1, 5, 1 << 62, 1e300, "", "add", "as_strided", "set_", [], {}]
    hostile += [[1 << 40, 1 << 40], [-3], {"value": 0}, {"number": 0}, {"constant": 0}, [[]]]
    paths, choose, outcomes = list(paths_in(split(data)[0]))[1:], random.Random(0).choice, set()
    for _ in range(1000):
        try:
            loaded = c10.jit.load(edited(data, choose(paths), choose(hostile)))
        except REFUSAL:
            outcomes.add("refused")
            continue
        try:
            for _ in range(3):
                loaded(c10.ones(2, 3), 0.5)
            outcomes.add("ran")
        except (ArithmeticError, IndexError, MemoryError, RuntimeError, TypeError, ValueError):
            outcomes.add("raised")
    assert outcomes == {"refused", "ran", "raised"}


def test_a_stream_that_cannot_seek(data):
    class Stream:
        read = io.BytesIO(data).read

    assert c10.jit.load(Stream())(c10.ones(2, 3), 0.5)["y"].shape == (2, 2)


def released():
    """The function that version1.c10 holds, after the four calls that it had had by then."""
    features = nn.Sequential(nn.Conv1d(2, 4, 3, padding=1), nn.BatchNorm1d(4), nn.MaxPool1d(2))
    encoder = nn.TransformerEncoderLayer(4, 2, 8, 0.0, "gelu", batch_first=True)
    model = nn.ModuleList([features, encoder, nn.LSTM(4, 3, batch_first=True)]).double()
    for at, weight in enumerate(model.parameters()):
        weight.data.copy_((c10.arange(weight.numel()) * 1.7 + at).sin().view(weight.shape) / 2)
    optimizer, generator = c10.optim.Adam(model.parameters(), eps=1e-3), c10.Generator()
    generator.manual_seed(1)

    def step(x, *, noise):
        optimizer.zero_grad()
        x = x + c10.rand(x.shape, generator=generator) * noise
        scores = model[2](encoder(features(x).mT))[0][:, -1]
        loss = nn.functional.cross_entropy(scores if x.sum() > 0 else -scores, c10.tensor([0, 2]))
        loss.backward()
        optimizer.step()
        return {"loss": loss.detach(), "best": scores.detach().max(1)}

    traced = c10.jit.trace(step)
    for noise in (0.1, 0.1, 0.2, 0.3):
        traced(c10.ones(2, 2, 6, dtype=c10.float64), noise=noise)
    return traced


def test_a_file_of_version_1_opens():
    loaded, step = c10.jit.load(FIXTURES / "version1.c10"), released().function
    x = c10.linspace(0, 1, 24, dtype=c10.float64).view(2, 2, 6)
    for noise in (0.1, 0.1, 0.1, 0.5):
        got, want = loaded(x, noise=noise), step(x, noise=noise)
        assert_close(got["loss"], want["loss"], rtol=1e-5, atol=0)
        assert_close(got["best"].values, want["best"].values, rtol=1e-5, atol=0)
