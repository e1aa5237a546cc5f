import argparse
import gzip
import io
import os
import pickle
import random
import struct
import tracemalloc
import types
import zipfile
from collections import Counter, OrderedDict
from pathlib import Path

import pytest

import c10
from c10.guts.dtype import dtypes
from c10.serialization import LoadError, safe_globals

FIXTURES = Path(__file__).parent / "fixtures"

# Those of the oldest fixture. test_files_in_the_wild.py has the rest.
FIRST = [name for name, kind in dtypes.items() if kind.is_basic]


class Tagged(c10.Tensor):
    pass


def checkpoint(library):
    """The same object in c10 or in PyTorch."""
    base = library.arange(12.0).view(3, 4)
    noted = library.ones(1)
    noted.note = "kept"
    state = OrderedDict(weight=library.nn.Parameter(base), turned=base.T, corner=base[1:, 2:])
    state._metadata = {"": {"version": 1}}
    return {
        "state": state,
        "dtypes": [library.tensor([0, 1, 1]).to(getattr(library, name)) for name in FIRST],
        "shapes": (library.tensor(3), library.empty(0, 2), library.ones(1).expand(2, 2)),
        "leaf": library.ones(2, requires_grad=True),
        "noted": noted,
        "named": (library.bfloat16, library.Size([2, 3]), library.device("cpu")),
        "plain": [None, True, 2**70, 1.5, 1j, "é", b"\xff", bytearray(b"a"), {1}, Counter("aa")],
    }


def check(loaded, library=c10):
    expected = checkpoint(library)
    state = loaded["state"]
    for name in ("dtypes", "shapes"):
        for got, wanted in zip(loaded[name], expected[name], strict=True):
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
            assert got.tolist() == wanted.tolist()
    assert type(state["weight"]) is library.nn.Parameter and state["weight"].requires_grad
    assert state["turned"].stride() == (1, 4) and state._metadata == {"": {"version": 1}}
    assert loaded["leaf"].requires_grad and loaded["noted"].note == "kept"
    assert (loaded["named"], loaded["plain"]) == (expected["named"], expected["plain"])
    state["corner"].zero_()
    assert state["turned"][2].tolist() == [2, 0, 0] and state["weight"][2].tolist() == [8, 9, 0, 0]


def saved(value, library=c10, **options) -> io.BytesIO:
    file = io.BytesIO()
    library.save(value, file, **options)
    file.seek(0)
    return file


def rezipped(file, compression=zipfile.ZIP_STORED, **changes) -> io.BytesIO:
    """The archive again, with records replaced or, for None, left out."""
    changed = io.BytesIO()
    with zipfile.ZipFile(file) as old, zipfile.ZipFile(changed, "w", compression) as new:
        for name in old.namelist():
            data = changes.get(name.partition("/")[2], old.read(name))
            if data is not None:
                new.writestr(name, data)
    changed.seek(0)
    return changed


def with_pickle(data: bytes) -> io.BytesIO:
    return rezipped(saved(c10.ones(2)), **{"data.pkl": data})


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("weights_only", [None, False])
def test_round_trip(protocol, weights_only):
    check(c10.load(saved(checkpoint(c10), pickle_protocol=protocol), weights_only=weights_only))


@pytest.mark.parametrize("mmap", [False, True])
def test_both_directions_with_pytorch(tmp_path, mmap):
    torch = pytest.importorskip("torch")
    path = tmp_path / "model.pt"
    torch.save(checkpoint(torch), path)
    check(c10.load(path, mmap=mmap))
    c10.save(checkpoint(c10), path)
    check(torch.load(path, mmap=mmap, weights_only=True), torch)


def test_windows_that_pytorch_does_not_write():
    torch = pytest.importorskip("torch")
    raw = c10.tensor([1, 0, 2, 0, 3], dtype=c10.uint8)
    file = saved([raw[:4].view(c10.int16), raw, raw[::-2], c10.empty(2, device="meta")])
    for library in (c10, torch):
        file.seek(0)
        pairs, whole, backwards, meta = library.load(file)
        assert [t.tolist() for t in (pairs, whole, backwards)] == [[1, 2], raw.tolist(), [3, 2, 1]]
        assert pairs.data_ptr() == whole.data_ptr() and meta.device.type == "meta"
    assert c10.load(saved(torch._neg_view(torch.ones(1)), torch)).item() == -1


def test_bare_storage():
    assert c10.load(saved(c10.ones(1).untyped_storage())).tolist() == [0, 0, 128, 63]


def test_files_of_earlier_releases_open():
    check(c10.load(FIXTURES / "0.1.pt"))
    for protocol in (2, 5):
        plain, turned, parameter = pickle.loads((FIXTURES / f"0.1.p{protocol}.pkl").read_bytes())
        assert (plain.dtype, plain.tolist()) == (c10.bfloat16, [1.5, -2])
        assert turned.tolist() == [[0, 3], [1, 4], [2, 5]]
        assert type(parameter) is c10.nn.Parameter and parameter.requires_grad


def test_records_are_aligned_and_hold_no_spare_capacity():
    t = c10.ones(3).reserve_(10_000)
    file = saved([c10.ones(1, dtype=c10.uint8), t])
    assert len(file.getvalue()) < 2000 and file.getvalue().index(bytes(memoryview(t))) % 64 == 0
    assert c10.load(file)[1].resize_(100).numel() == 100


def test_streams_and_files_zipped_again():
    class Pipe:
        def __init__(self):
            self.buffer = io.BytesIO()
            self.write, self.flush, self.read = self.buffer.write, bool, self.buffer.getvalue

    c10.save(checkpoint(c10), pipe := Pipe())
    check(c10.load(pipe))
    check(c10.load(rezipped(saved(checkpoint(c10)), zipfile.ZIP_DEFLATED)))


def test_map_location():
    file = saved(c10.ones(2))
    pickled = zipfile.ZipFile(file).read("archive/data.pkl")
    elsewhere = pickled.replace(b"\3\0\0\0cpu", b"\5\0\0\0npu:0")
    with pytest.raises(LoadError, match="map_location"):
        c10.load(with_pickle(elsewhere))
    for where in ("cpu", c10.device("cpu"), {"npu:0": "cpu"}, lambda storage, location: storage):
        assert c10.load(with_pickle(elsewhere), where).tolist() == [1, 1]
    assert c10.load(with_pickle(elsewhere), "meta").device.type == "meta"


@pytest.mark.parametrize("name", ["model.pt", "model.safetensors"])
def test_path_is_replaced_atomically(tmp_path, name):
    path, link = tmp_path / name, tmp_path / f"latest.{name}"
    c10.save({"step": c10.tensor(1)}, path)
    path.chmod(0o640)
    link.symlink_to(path)
    with pytest.raises((TypeError, AttributeError, pickle.PicklingError)):
        c10.save({"step": c10.tensor(2), "bad": lambda: 0}, link)
    assert c10.load(path)["step"].item() == 1
    with path.open("rb") as reading:
        c10.save({"step": c10.tensor(3)}, link)
        assert c10.load(reading)["step"].item() == 1
    assert c10.load(path)["step"].item() == 3 and path.stat().st_mode & 0o777 == 0o640
    assert link.is_symlink() and len(os.listdir(tmp_path)) == 2


def test_other_classes_load_only_when_allowed():
    value = [argparse.Namespace(rate=0.1), Tagged(c10.ones(1))]
    with safe_globals([argparse.Namespace, Tagged]):
        options, tagged = c10.load(saved(value))
    assert options.rate == 0.1 and type(tagged) is Tagged
    with pytest.raises(pickle.UnpicklingError, match=r"argparse\.Namespace"):
        c10.load(saved(value))
    assert c10.load(saved(value), weights_only=False)[0].rate == 0.1
    c10.serialization.add_safe_globals([argparse.Namespace])
    try:
        assert c10.load(saved(value[0])).rate == 0.1
    finally:
        c10.serialization.clear_safe_globals()
    assert c10.serialization.get_safe_globals() == []


def test_loading_runs_no_code(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(LoadError, match="mkdir"):
        c10.load(saved(MakesFolder()))
    assert not os.listdir(tmp_path)


HUGE = b"\x8a\x05\0\0\0\0\1"  # 2**32
TENSOR = zipfile.ZipFile(saved(c10.ones(2))).read("archive/data.pkl")[:-1]
BAD_PICKLES = {
    "empty": b"",
    "calls Tensor": b"ctorch\nTensor\n" + HUGE + b"\x85R.",
    "makes a Tensor": b"ctorch\nTensor\n" + HUGE + b"\x85\x81.",
    "old-style instance": b"(" + HUGE + b"itorch\nTensor\n.",
    "sized bytearray": b"c__builtin__\nbytearray\n" + HUGE + b"\x85R.",
    "long bytearray": b"\x96" + struct.pack("<Q", 2**32) + b".",
    "long bytes": b"\x8e" + struct.pack("<Q", 2**32) + b".",
    "far memo": b"Nr\xff\xff\xff\x7f0.",
    "changes a function": b"ctorch._utils\n_rebuild_tensor_v2\n}Va\nNsb.",
    "changes a class": b"ctorch.nn.parameter\nParameter\nN}Va\nNs\x86b.",
    "plants a method": b"ccollections\nOrderedDict\n)R}Vappend\nctorch\nTensor\nsb" + HUGE + b"a.",
    "indexes a tensor": TENSOR + b"K\0K\5s.",
    "iterates a tensor": b"c__builtin__\nset\n" + TENSOR + b"\x85R.",
    "deep key": b"})" + b"\x85" * 200_000 + b"Ns.",
    "exponential key": b"})" + b"2\x86" * 100 + b"Ns.",
    "another codec": b"c_codecs\nencode\nVa\nVrot13\n\x86R.",
    "more elements than bytes": TENSOR.replace(b"K\2tQ", HUGE + b"tQ") + b".",
    "window past the end": TENSOR.replace(b"(K\2t", b"(" + HUGE + b"t") + b".",
    "offset past the end": TENSOR.replace(b"QK\0", b"QK\1") + b".",
}


@pytest.mark.parametrize("name", BAD_PICKLES)
def test_bad_pickle_is_refused_without_a_large_allocation(name):
    file = with_pickle(BAD_PICKLES[name])
    tracemalloc.start()
    try:
        with pytest.raises(LoadError, match="load: "):
            c10.load(file)
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()


def test_bad_archive_is_refused_with_its_cause():
    good = saved(c10.ones(100)).getvalue()
    entry = good.rindex(b"archive/data/0") - 46
    claims_more = good[: entry + 20] + struct.pack("<II", 2**31, 2**31) + good[entry + 28 :]
    bomb = rezipped(io.BytesIO(good), zipfile.ZIP_DEFLATED, **{"data.pkl": bytes(20 << 20)})
    for file, cause in [
        (b"", "truncated"),
        (good[:-30], "truncated"),
        (claims_more, "oversized"),
        (bomb.getvalue(), "oversized"),
        (good.replace(b"\0\0\x80?", b"\0\0\x80!", 1), "checksum"),
        (saved(c10.ones(1 << 19)).getvalue().replace(b"\x80?", b"\x80!", 9), "checksum"),
        (rezipped(io.BytesIO(good), **{"data/0": None}).getvalue(), "no record"),
        (rezipped(io.BytesIO(good), **{"data/0": bytes(399)}).getvalue(), "399 bytes"),
        (rezipped(io.BytesIO(good), byteorder=b"big").getvalue(), "endian"),
        (pickle.dumps([1.0])[:-1], "ends early"),
    ]:
        with pytest.raises(LoadError, match=cause):
            c10.load(io.BytesIO(file))


@pytest.mark.parametrize("part", ["archive", "pickle"])
def test_random_damage_raises_load_error_or_nothing(part):
    file, rng, refused = saved(checkpoint(c10)["state"]), random.Random(0), 0
    good = zipfile.ZipFile(file).read("archive/data.pkl") if part == "pickle" else file.getvalue()
    for _ in range(500):
        data = bytearray(good)
        for _ in range(2):
            data[rng.randrange(len(data))] = rng.choice([0, 1, 8, 255, rng.randrange(256)])
        try:
            c10.load(rezipped(file, **{"data.pkl": data}) if part == "pickle" else io.BytesIO(data))
        except LoadError:
            refused += 1
    assert refused > 100


def flat_tensors(library):
    kinds = dtypes.keys() - {"complex128"}  # which safetensors lacks
    return {
        **{name: library.arange(6).view(2, 3).to(getattr(library, name)) for name in kinds},
        "empty": library.empty(0, 3),
        "0-d": library.tensor(2.5),
    }


def described(tensors):
    return {name: (str(t.dtype).split(".")[1], t.shape, t.tolist()) for name, t in tensors.items()}


def test_safetensors_round_trip(tmp_path):
    pytest.importorskip("safetensors")
    path, tensors = tmp_path / "model.safetensors", flat_tensors(c10)
    tensors |= {"tied": tensors["bfloat16"].T, "parameter": c10.nn.Parameter(c10.ones(2))}
    c10.save(tensors, path)
    whole = path.read_bytes()
    assert described(c10.load(path)) == described(c10.load(io.BytesIO(whole))) == described(tensors)
    for damaged in (whole[:-1], whole[:20], struct.pack("<Q", 2**40) + whole[8:]):
        path.write_bytes(damaged)
        with pytest.raises(LoadError, match="truncated"):
            c10.load(path)


def test_safetensors_with_pytorch(tmp_path):
    torch, theirs = pytest.importorskip("torch"), pytest.importorskip("safetensors.torch")
    path = tmp_path / "model.safetensors"
    theirs.save_file(flat_tensors(torch), path)
    assert described(c10.load(path)) == described(flat_tensors(c10))
    c10.save(flat_tensors(c10), path)
    assert described(theirs.load_file(path)) == described(flat_tensors(torch))


def test_files_whose_descriptor_or_position_is_not_the_archives(tmp_path):
    t = c10.arange(5)
    c10.save(t, os.devnull)
    with gzip.open(tmp_path / "zipped", "wb") as file:
        c10.save(t, file)
    with gzip.open(tmp_path / "zipped") as file:
        assert c10.load(file).equal(t)
    with open(tmp_path / "later", "w+b") as file:
        file.write(b"header")
        c10.save(t, file)
        file.seek(6)
        assert c10.load(file).equal(t)


def test_a_pickle_module_writes_what_cannot_be_imported():
    cloudpickle, file = pytest.importorskip("cloudpickle"), io.BytesIO()
    c10.save((lambda t: t + 1, c10.ones(1)), file, pickle_module=cloudpickle)
    function, t = c10.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert function(t).item() == 2


def test_pytorchs_own_classes_in_a_trusted_file(tmp_path):
    torch = pytest.importorskip("torch")
    layer = torch.nn.TransformerEncoderLayer(4, 2, 8, dropout=0, activation="gelu")
    x = torch.randn(3, 1, 4)
    torch.save((layer, x, x.max(0), torch.__version__), tmp_path / "whole.pt")
    ours, given, largest, version = c10.load(tmp_path / "whole.pt", weights_only=False)
    assert ours(given).allclose(c10.from_dlpack(layer(x).detach()), atol=1e-5)
    assert largest.indices.equal(given.argmax(0)) and version == torch.__version__


def test_safetensors_reserved_name(tmp_path):
    pytest.importorskip("safetensors")
    with pytest.raises(ValueError, match="reserved"):
        c10.save({"__metadata__": c10.ones(1)}, tmp_path / "a.safetensors")


def test_a_file_is_on_disk_before_it_replaces_the_old_one(tmp_path, monkeypatch):
    path, synced = tmp_path / "model.pt", []
    c10.save(1, path)

    def fsync(descriptor):
        synced.append((os.fstat(descriptor).st_ino, c10.load(path)))

    monkeypatch.setattr(os, "fsync", fsync)
    c10.save(2, path)
    assert synced == [(path.stat().st_ino, 1), (tmp_path.stat().st_ino, 2)]


def test_short_writes_are_completed():
    class Sipping(io.BytesIO):
        def write(self, data):
            return super().write(data[:7])

    c10.save(c10.arange(100), file := Sipping())
    assert c10.load(io.BytesIO(file.getvalue())).equal(c10.arange(100))


def test_an_empty_file_that_is_open_is_filled(tmp_path):
    with open(tmp_path / "model.pt", "w+b") as file:
        c10.save([1], file.name)
        assert c10.load(file) == [1]


def test_the_unpickler_can_be_chosen_and_overruled(monkeypatch):
    class Renaming(pickle.Unpickler):
        def find_class(self, module, name):
            return name

    def load():
        module = types.SimpleNamespace(Unpickler=Renaming)
        return c10.load(io.BytesIO(file.getvalue()), pickle_module=module, weights_only=False)

    c10.save(os.getcwd, file := io.BytesIO())
    assert load() == "getcwd"
    monkeypatch.setenv("TORCH_FORCE_WEIGHTS_ONLY_LOAD", "1")
    with pytest.raises(pickle.UnpicklingError):
        load()


def test_rarer_things_in_pytorchs_files():
    torch = pytest.importorskip("torch")

    class OnXla:
        def __reduce__(self):
            rebuild = torch._utils._rebuild_device_tensor_from_cpu_tensor
            return rebuild, (torch.ones(1, 2), torch.float16, "xla:0", False)

    empty = torch.empty(0)
    torch.save([OnXla(), torch.nn.ReLU(), empty, empty.view(torch.int32)], file := io.BytesIO())
    with pytest.raises(pickle.UnpicklingError, match="ReLU"):
        c10.load(io.BytesIO(file.getvalue()), "cpu")
    with c10.serialization.safe_globals([c10.nn.ReLU]):
        moved, layer, *empties = c10.load(io.BytesIO(file.getvalue()), "cpu")
    assert (moved.tolist(), moved.dtype, type(layer)) == ([[1, 1]], c10.float16, c10.nn.ReLU)
    assert [tensor.dtype for tensor in empties] == [c10.float32, c10.int32]
