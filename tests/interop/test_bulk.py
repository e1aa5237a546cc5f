import random
import zlib

import pytest
from c10.interop.files.bulk import transfer

DATA = random.Random(0).randbytes(1_200_000)
# Around the shortest message that is folded, the end of a window and the end of a piece.
SIZES = [0, 1, 9, 2400, 2407, 2408, 4801, 18_784, 18_795, 524_288, 524_289, 1_100_003]


def test_checksums_are_zlibs():
    parts = [memoryview(DATA)[start : start + size] for size in SIZES for start in (0, 3)]
    parts += [memoryview(DATA)[start : start + 5] for start in range(600)]
    assert transfer(parts) == [zlib.crc32(part) for part in parts]


def test_parts_are_filled_from_a_file_or_from_memory(tmp_path):
    (tmp_path / "data").write_bytes(DATA)
    with open(tmp_path / "data", "rb") as file:
        for source in DATA, file.fileno():
            parts = [memoryview(bytearray(size)) for size in SIZES]
            expected = [DATA[start : start + size] for start, size in enumerate(SIZES)]
            assert transfer(parts, source, range(len(SIZES))) == [*map(zlib.crc32, expected)]
            assert parts == expected
            with pytest.raises(EOFError):
                transfer(parts[2:3], source, [len(DATA) - 8])
