"""The format before 1.6, plain pickles, every dtype, and mapped files."""

import copy
import io
import json
import os
import pickle
import random
import struct
import sys
import tempfile

import pytest

import c10
from c10.guts.dtype import dtypes
from c10.serialization import LoadError


def saved(value, library=c10, zipped=False):
    library.save(value, file := io.BytesIO(), _use_new_zipfile_serialization=zipped)
    return file.getvalue()


def contents(t, kinds=dtypes):
    base = t.arange(12.0).view(3, 4)
    return {
        **{name: t.arange(6).view(2, 3).to(getattr(t, name)).T for name in kinds},
        "base": base,
        "row": base[1],
        "parameter": t.nn.Parameter(t.ones(2)),
        "empty": t.empty(0, 2),
        "conjugate": t.tensor([1 + 2j]).conj(),
    }


def described(found):
    return {
        name: (type(t).__name__, str(t.dtype).split(".")[1], t.requires_grad, t.tolist())
        for name, t in found.items()
    }


@pytest.mark.parametrize("zipped", [False, True])
def test_every_dtype_both_ways(zipped):
    torch = pytest.importorskip("torch")
    found = c10.load(io.BytesIO(saved(contents(torch), torch, zipped)))
    assert described(found) == described(contents(c10))
    assert found["row"].data_ptr() == found["base"][1].data_ptr()
    theirs = torch.load(io.BytesIO(saved(found, c10, zipped)))
    assert described(theirs) == described(contents(torch))


def test_old_files_follow_one_another():
    file = io.BytesIO(saved(contents(c10)) + saved(c10.arange(3)))
    assert described(c10.load(file)) == described(contents(c10))
    assert c10.load(file, "meta").is_meta and not file.read()


def test_an_object_sees_its_tensors_as_it_is_rebuilt():
    generator = c10.Generator(algorithm="mt19937").manual_seed(3)
    again = c10.load(io.BytesIO(saved(generator)), weights_only=False)
    assert c10.rand(2, generator=again).equal(c10.rand(2, generator=generator))


def test_a_file_of_python_2_with_a_view_of_a_gpu_storage():
    header = saved(None)[: -len(pickle.dumps(None, 2) + pickle.dumps([], 2))]
    storage = b"(U\7storagectorch.cuda\nFloatStorage\nU\0017U\6cuda:0K\3(U\0018K\1K\2ttQ"
    tensor = b"ctorch._utils\n_rebuild_tensor\n(" + storage + b"K\1K\1\x85K\1\x85tR"
    whole = b"\x80\2ccollections\nOrderedDict\n]](U\1w" + tensor + b"ea\x85R."
    file = header + whole + b"\x80\2]U\0017a." + struct.pack("<q3f", 3, 1, 2, 3)
    assert c10.load(io.BytesIO(file), "cpu")["w"].tolist() == [3]


@pytest.mark.parametrize("protocol", [2, 5])
def test_a_plain_pickle_of_pytorchs(protocol):
    torch = pytest.importorskip("torch")
    found = c10.load(io.BytesIO(pickle.dumps(contents(torch), protocol)))
    assert described(found) == described(contents(c10))


def test_old_files_and_pickles_run_no_code(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    inner = pickle.dumps(saved(MakesFolder()), 3)[2:-1]
    nested = b"\x80\3ctorch.storage\n_load_from_bytes\n" + inner + b"\x85R."
    for file in saved(MakesFolder()), pickle.dumps(MakesFolder()), nested:
        with pytest.raises(LoadError, match="mkdir"):
            c10.load(io.BytesIO(file))
    assert not os.listdir(tmp_path)


def test_a_damaged_old_file_raises_load_error_or_nothing():
    good, rng = saved({"a": c10.ones(2, 3), "b": [c10.arange(3), 1.5]}), random.Random(0)
    for length in range(len(good)):
        with pytest.raises(LoadError):
            c10.load(io.BytesIO(good[:length]))
    refused = 0
    for _ in range(500):
        data = bytearray(good)
        data[rng.randrange(len(data))] = rng.choice([0, 1, 255, rng.randrange(256)])
        try:
            c10.load(io.BytesIO(data))
        except LoadError:
            refused += 1
    assert refused > 100


def write_safetensors(path, tensor, padding):
    entry = {"dtype": "F32", "shape": tensor.shape, "data_offsets": [0, tensor.nbytes]}
    header = json.dumps({"w": entry}).encode().ljust(256 + padding)
    path.write_bytes(struct.pack("<Q", len(header)) + header + bytes(tensor))
    return 8 + len(header)


@pytest.mark.parametrize("padding", [0, 1, 4])
def test_tensors_at_any_offset(tmp_path, padding):
    expected = c10.arange(50_000.0)
    start = write_safetensors(path := tmp_path / "a.safetensors", expected, padding)
    whole = c10.UntypedStorage.from_file(str(path), False, path.stat().st_size)
    found = c10.asarray(whole[start:], dtype=c10.uint8).view(dtype=c10.float32)
    assert found.equal(expected) and found.data_ptr() == whole.data_ptr() + start
    assert found.numpy().sum() == expected.numpy().sum() and copy.deepcopy(found).equal(expected)
    assert c10.load(io.BytesIO(saved(found))).equal(expected)
    assert c10.empty(0).set_(whole[start:]).equal(expected)
    found.zero_()
    pytest.importorskip("safetensors")
    assert c10.load(path)["w"].equal(expected)


def test_a_shared_map_writes_to_its_file(tmp_path):
    storage = c10.UntypedStorage.from_file(path := tmp_path / "new", True, 4)
    storage[1:3].fill_(7)
    storage[0] = storage[1] + 1
    assert path.read_bytes() == bytes([8, 7, 7, 0]) == bytes(storage.clone().tolist())
    for name, nbytes in (path, 5), (tmp_path / "absent", 1), (path, -1):
        with pytest.raises(RuntimeError, match="from_file"):
            c10.UntypedStorage.from_file(name, False, nbytes)


@pytest.mark.parametrize("name", ["a.safetensors", "a.pt"])
def test_saving_over_a_mapped_file(tmp_path, name):
    pytest.importorskip("safetensors")
    path, expected = tmp_path / name, c10.arange(50_000.0)
    c10.save({"w": expected}, path)
    descriptors = len(os.listdir("/dev/fd"))
    found = c10.load(path, mmap=True)
    assert len(os.listdir("/dev/fd")) == descriptors
    c10.save({"v": -found["w"][:9], **found}, path)
    again = c10.load(path, mmap=True)
    with open(path, "r+b") as file:
        c10.save({"first": c10.zeros(999), **again}, file)
    assert found["w"].equal(expected) and again["w"].equal(expected)
    c10.save(found, path)
    last = c10.load(path, mmap=True)
    with open(path, "wb") as file, pytest.raises(RuntimeError, match="mapped"):
        c10.save(last, file)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/self/maps")
def test_safetensors_are_mapped_and_can_still_grow(tmp_path):
    pytest.importorskip("safetensors")

    def is_mapped():
        with open("/proc/self/maps") as maps:
            return str(path) in maps.read()

    c10.save({"w": c10.ones(50_000)}, path := tmp_path / "a.safetensors")
    copied = c10.load(path, mmap=False)["w"]
    assert not is_mapped()
    mapped = c10.load(path)["w"].add_(1)
    assert is_mapped()
    assert mapped.resize_(99_999)[:50_000].equal(copied + 1) and not is_mapped()


def test_an_empty_file_is_replaced_unless_it_is_open(tmp_path):
    with tempfile.NamedTemporaryFile(dir=tmp_path) as file:
        c10.save([1], file.name)
        assert c10.load(file) == [1]
    (path := tmp_path / "touched").touch()
    if c10.interop.serialization._may_be_open(str(path)):
        pytest.skip("this file system can't tell whether a file is open")
    os.link(path, tmp_path / "old")
    c10.save([2], path)
    assert c10.load(path) == [2] and not (tmp_path / "old").read_bytes()
