"""Every dtype through the C API's table, under the number that the header gives it."""

import re
from ctypes import (
    POINTER,
    PYFUNCTYPE,
    byref,
    c_char_p,
    c_int,
    c_int64,
    c_void_p,
    create_string_buffer,
    py_object,
    pythonapi,
    sizeof,
    string_at,
)
from pathlib import Path

import pytest

import c10
from c10.guts.dtype import dtypes
from c10.interop import capi

HEADER = Path(c10.get_include(), "c10", "c10.h").read_text()
CODES = [name.lower() for name in re.findall(r"^    C10_(\w+)", HEADER, re.MULTILINE)]
FUNCTIONS = re.findall(r"\(\*(\w+)\)\(", HEADER[HEADER.index("typedef struct c10_api") :])


def function(name, result, *parameters):
    pointer_in = PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", pythonapi))
    first = pointer_in(capi.table, b"c10.interop.capi.table") + 2 * sizeof(c_int)
    address = c_void_p.from_address(first + FUNCTIONS.index(name) * sizeof(c_void_p))
    return PYFUNCTYPE(result, *parameters)(address.value)


def test_the_header_names_every_dtype():
    assert sorted(CODES) == sorted({dtype.name for dtype in dtypes.values()})


@pytest.mark.parametrize("name", CODES)
def test_reading_and_lending_memory(name):
    kind = getattr(c10, name)
    values = c10.tensor([0, 1 + 2j, 3, 4j] if kind.is_complex else [0, 1, 3, 4]).to(kind)
    tail, pin = values[1:], (c_void_p * 2)()
    tensor = function("from_python", c_void_p, py_object)(tail)
    assert function("dtype", c_int, c_void_p)(tensor) == CODES.index(name)
    assert function("pin", c_int, c_void_p, c_int, c_void_p)(tensor, 0, pin) == 0
    memory = create_string_buffer(string_at(pin[0], tail.nbytes), 64)
    function("unpin", None, c_void_p)(pin)
    sizes = POINTER(c_int64)
    wrap = function("wrap", py_object, c_void_p, c_int, c_int, sizes, sizes, c_int, *[c_void_p] * 2)
    lent = wrap(memory, CODES.index(name), 1, byref(c_int64(2)), byref(c_int64(2)), 0, None, None)
    assert lent.dtype is kind
    assert lent.tolist() == values[1::2].tolist()
    call = function("call", py_object, c_char_p, c_void_p, c_int64, c_void_p)
    assert call(b"flip", (py_object * 2)(lent, (0,)), 2, None).tolist() == lent.tolist()[::-1]
