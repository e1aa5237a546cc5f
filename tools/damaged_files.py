"""The fuzzer's cases for every reader of files. `tools/fuzz.py --files` runs only these.

A case changes a valid file. Most changes follow the file's structure and put its checksums right,
so that they get past the first check. The reader must refuse it, or give tensors, functions
and generators that are safe to use.
"""

import copy
import functools
import io
import json
import math
import operator
import pickle
import pickletools
import random
import struct
import subprocess
import sys
import tempfile
import zipfile
import zlib
from collections import OrderedDict
from pathlib import Path

from agreement import REFUSALS

import c10
from c10 import nn
from c10.export.graph_file import ALIGNMENT, MAGIC, PREFIX, VERSION
from c10.export.vocabulary import SAVED_OPS
from c10.guts.checks import InternalError
from c10.guts.dtype import dtypes
from c10.interop.serialization import LoadError

FIXTURES = Path(__file__).parents[1] / "tests" / "interop" / "fixtures"
INTS = [0, 1, -1, 2, 3, 5, 7, 24, 64, 255, 2**31 - 1, 2**31, 2**32, 2**40, 2**61, 2**62, 2**63 - 1]
INTS += [-2, -(2**31), -(2**63), 2**64]
VALUES = [*INTS, None, True, 0.5, 1e308, math.nan, "", "cpu", "meta", [], {}, [[]], [2**40] * 2]
SAVED_DTYPES = "bool int64 bfloat16 complex64 uint16 float8_e5m2"
STORED_DTYPES = ["F64", "F16", "BF16", "I64", "U8", "BOOL", "U32", "C64", "F8_E4M3"]


def contents():
    x = c10.arange(6.0).view(2, 3)
    return {
        "views": [x, x.T, x[1:], x[:, :0], x[0, 0], x[:1].expand(4, 3)],
        "dtypes": tuple(x.to(getattr(c10, name)) for name in SAVED_DTYPES.split()),
        "state": OrderedDict(weight=nn.Parameter(x + 1), size=x.shape, dtype=x.dtype),
        "plain": [1.5, "text", b"bytes", {3}, x.device],
    }


def pickled_as_torch(protocol):
    """`load` reads only PyTorch's plain pickles, and `as_torch` can't be undone in a process."""
    program = (
        "import c10.as_torch, damaged_files, pickle, sys; c10.as_torch.install();"
        f"pickle.dump(damaged_files.contents(), sys.stdout.buffer, {protocol})"
    )
    return subprocess.check_output([sys.executable, "-c", program], cwd=Path(__file__).parent)


def training_step():
    features = nn.Sequential(nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.MaxPool1d(2), nn.Dropout())
    model = nn.ModuleList([features, nn.LSTM(4, 3, batch_first=True)])
    optimizer = c10.optim.Adam(model.parameters())

    def step(x, rate):
        optimizer.zero_grad()
        scores = model[1](features(x).mT)[0][:, -1] * rate
        loss = nn.functional.cross_entropy(scores, c10.tensor([0, 2]))
        loss.backward()
        optimizer.step()
        return {"loss": loss.item(), "best": scores.detach().max(1)}

    return step


def indexing():
    table, order = nn.Embedding(5, 6), c10.tensor([[4, 0], [1, 2]])
    generator = c10.Generator().manual_seed(0)

    def function(x, rate):
        y = c10.cat([x, table(order)], 1).gather(2, order[..., None].expand(2, 2, 3))
        y[..., 1] = x.as_strided((2, 2), (3, 1)) * c10.rand(2, generator=generator)
        return nn.functional.pad(y if x.sum() > 0 else -y, (1, 2)).softmax(-1) @ x[0].T[:6]

    return function


def generator_states():
    for algorithm in c10.op.random.ALGORITHMS:
        generator = c10.Generator(algorithm=algorithm).manual_seed(0)
        yield generator.get_state()
        c10.randn(3, generator=generator)  # which leaves a normal number waiting
        yield generator.get_state()


def graph_arguments():
    return c10.ones(2, 2, 6), 0.5


@functools.cache
def valid_files():
    """For each form, files that open."""

    def written(save, *args, **options):
        save(*args, file := io.BytesIO(), **options)
        return file.getvalue()

    c10.manual_seed(0)
    graphs = []
    for traced in map(c10.jit.trace, (training_step(), indexing())):
        for rate in (0.5, 0.5, 0.5, 0.5):
            traced(c10.ones(2, 2, 6), rate)
        graphs.append(written(c10.jit.save, traced))
    header = {"__metadata__": {"format": "pt"}}
    header["a"] = {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}
    header["b"] = {"dtype": "BOOL", "shape": [8], "data_offsets": [24, 32]}
    header["c"] = {"dtype": "I64", "shape": [0, 2], "data_offsets": [32, 32]}
    files = {
        "zip": [written(c10.save, contents()), (FIXTURES / "0.1.pt").read_bytes()],
        "legacy": [written(c10.save, contents(), _use_new_zipfile_serialization=False)],
        "pickle": [pickled_as_torch(protocol) for protocol in (2, 5)],
        "safetensors": [with_length(json.dumps(header).encode()) + bytes(range(32))],
        "graph": graphs,
        "generator": [bytes(state.tolist()) for state in generator_states()],
        "storage": [bytes(range(64))],
    }
    for form in files:
        for data in files[form]:
            use(read(form, data, None, operator.itemgetter(0)), form)
    return files


def with_length(header):
    return struct.pack("<Q", len(header)) + header


@functools.cache
def opcodes(data):
    """The opcodes of the pickles that begin `data`, as names and bytes; and what follows them."""
    stream, found = io.BytesIO(data), []
    while data[stream.tell() :].startswith(pickle.PROTO):
        listed = list(pickletools.genops(stream))
        ends = [start for _, _, start in listed[1:]] + [stream.tell()]
        for (opcode, _, start), end in zip(listed, ends, strict=True):
            found += [(opcode.name, data[start:end])] * (opcode.name != "FRAME")
    return found, data[stream.tell() :]


def places_in(tree):
    """Each item of a JSON value, as its holder and its key."""
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places_in(tree[key])


class Damage:
    """Has a method for each form, which changes one file of it."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice

    def raw(self, data):
        data = bytearray(data)
        for _ in range(self.pick([1, 1, 2, 8]) if data else 0):
            at, width = self.random.randrange(len(data)), self.pick([1, 1, 2, 4, 8])
            number = self.pick([self.random.getrandbits(64), self.pick(INTS)]) % 256**width
            data[at : at + self.pick([width] * 6 + [0])] = number.to_bytes(width, "little")
        return bytes(data[: self.pick([None] * 4 + [self.random.randrange(len(data) + 1)])])

    def pickle(self, data):
        found, rest = opcodes(data)
        parts = [part for _, part in found]
        numbers = [at for at, (name, _) in enumerate(found) if name.startswith(("BININT", "LONG1"))]
        for _ in range(self.pick([1, 1, 2, 3])):
            at, roll = self.random.randrange(len(parts)), self.random.random()
            if roll < 0.5 and numbers:  # Sizes, strides and offsets are among these.
                parts[self.pick(numbers)] = pickle.dumps(self.pick(VALUES), 2)[2:-1]
            elif roll < 0.8:  # another global, key or string, which leaves the stack as deep
                parts[at] = self.pick([part for name, part in found if name == found[at][0]])
            else:
                parts[at] = self.pick([b"", parts[at] * 2, self.pick(parts), self.raw(parts[at])])
        return b"".join(parts) + self.pick([rest, rest, self.raw(rest)])

    legacy = pickle

    def zip(self, data):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            records = {name: archive.read(name) for name in archive.namelist()}
        name = self.pick([*records, *[name for name in records if name.endswith(".pkl")] * 30])
        records[name] = (self.pickle if name.endswith(".pkl") else self.raw)(records[name])
        if self.random.random() < 0.05:
            del records[self.pick(list(records))]
        method = self.pick([zipfile.ZIP_STORED] * 4 + [zipfile.ZIP_DEFLATED])
        with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
            for name, record in records.items():
                archive.writestr(zipfile.ZipInfo(name), record, method)
        return file.getvalue()

    def json(self, text, words):
        tree = json.loads(text)
        places = list(places_in(tree))
        for _ in range(self.pick([1, 1, 2, 3])):
            holder, key = self.pick(places)
            old, twins = holder[key], [other[key] for other, same in places if same == key]
            new = [self.pick(VALUES), self.pick(twins)]
            if type(old) is int:
                new += [old + 1, old - 1, self.pick(INTS)]
            elif type(old) is str:
                new += [self.pick(words)] * 2
            elif type(old) is list:
                new += [old[1:], old + old[-1:], old[::-1]]
            holder[key] = copy.deepcopy(self.pick(new))
        return json.dumps(tree).encode()

    def safetensors(self, data):
        end = 8 + int.from_bytes(data[:8], "little")
        header = self.json(data[8:end], STORED_DTYPES) + b" " * self.random.randrange(8)
        return with_length(header) + data[end:]

    def generator(self, data):
        """The counts and flags lie at both ends of a Mersenne Twister's words."""
        head, words, tail = data[:24], data[24:-40], data[24:][-40:]
        words = self.pick([words, words, bytes(len(words)), bytes(len(words))[8:] + words[-8:]])
        ends = self.raw(head + tail).ljust(len(head + tail), b"\0")
        return ends[: len(head)] + words + ends[len(head) : len(head + tail)]

    storage = raw

    def graph(self, data):
        end = PREFIX.size + PREFIX.unpack_from(data)[3]
        text = self.json(data[PREFIX.size : end], self.pick([list(SAVED_OPS), list(dtypes)]))
        start = PREFIX.pack(MAGIC, VERSION, zlib.crc32(text), len(text)) + text
        return start + bytes(-len(start) % ALIGNMENT) + data[end + -end % ALIGNMENT :]


def tensors_in(value, seen):
    """A changed pickle may give containers that hold themselves."""
    if isinstance(value, c10.Tensor):
        yield value
    elif isinstance(value, dict | list | tuple) and id(value) not in seen:
        seen.add(id(value))
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item, seen)


def draws(generator):
    """Those that reject some numbers must end, whatever the state."""
    return [
        c10.randn(3, generator=generator),
        c10.randn(700, generator=generator),
        c10.randint(3, (5,), generator=generator),
        c10.randperm(9, generator=generator),
        c10.poisson(c10.tensor([3.0, 30.0]), generator),
        generator.clone_state().get_state(),
    ]


def use(loaded, form):
    results = [loaded]
    if form == "graph":  # op by op, then recorded, then by a plan
        results = [loaded(*graph_arguments()) for _ in range(3)]
    elif form == "generator":
        results = draws(loaded)
    for tensor in tensors_in(results, set()):
        if math.prod(size or 1 for size in tensor.shape) < 100_000:
            tensor.clone().tolist()


def read(form, data, mmap, pick):
    if form == "graph":
        return c10.jit.load(io.BytesIO(data))
    if form == "generator":
        return c10.Generator().set_state(c10.tensor(list(data), dtype=c10.uint8))
    if mmap is None and form != "storage":
        return c10.load(io.BytesIO(data))
    with tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        if form != "storage":
            return c10.load(file.name, mmap=mmap)
        storage = c10.UntypedStorage.from_file(file.name, False, pick([len(data), *INTS[:-1]]))
        return c10.empty(0, dtype=c10.uint8).set_(storage)


def run_case(seed, announce):
    """Raises AssertionError on a fault that Python can see."""
    damage, files = Damage(seed), valid_files()
    form = damage.pick([*files, "zip", "graph", "graph"])
    change = damage.raw if damage.random.random() < 0.25 else getattr(damage, form)
    data, mmap = change(damage.pick(files[form])), damage.pick([None, None, None, False, True])
    announce(f"a {form} file of {len(data)} bytes, mmap={mmap}")
    c10.manual_seed(seed)
    try:
        loaded = read(form, data, mmap, damage.pick)
    except Exception as error:
        refusal = RuntimeError if form in ("generator", "storage") else LoadError
        assert isinstance(error, refusal), f"expected {refusal.__name__}, got {error!r}"
        for fault in error, error.__cause__:
            assert not isinstance(fault, SystemError | InternalError), repr(fault)
        return
    try:
        use(loaded, form)
    except Exception as error:
        # A graph's ops check their arguments when they run, and some assert as PyTorch's do.
        is_refusal = form == "graph" and isinstance(error, (*REFUSALS, AssertionError))
        assert is_refusal and not isinstance(error, InternalError), f"it opened, and gave {error!r}"
