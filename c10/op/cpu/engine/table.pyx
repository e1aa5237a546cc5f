"""The inner loop of each pointwise op, by name and by the dtype to compute in."""

from libc.string cimport memset

from c10.guts.dtype cimport (
    DType, arithmetic_dtype, complex_dtype, dtype as dtype_object, dtype_of, is_differentiable,
    is_floating, promote, real_dtype,
)
from c10.op.cpu.loops.pointwise cimport tables
from c10.op.cpu.loops.rows cimport BOOL_RESULT, COMPLEX_RESULT, MAX_ROWS, REAL_RESULT, Row

from c10.op.pointwise import Pointwise
from c10.op.table import ops

# Ops that run the loop of another.
cdef dict SAME_LOOP = {
    "clamp_max": "minimum",
    "clamp_min": "maximum",
    "hardtanh": "clamp",
    "logical_and": "bitwise_and",
    "logical_not": "bitwise_not",
    "logical_or": "bitwise_or",
    "logical_xor": "bitwise_xor",
}
# Ops that are the identity, a constant or another op on integers and bools.
cdef dict INTEGER_LOOP = {
    "ceil": "unchanged",
    "floor": "unchanged",
    "round": "unchanged",
    "trunc": "unchanged",
    "fmax": "maximum",
    "fmin": "minimum",
    "isfinite": "always",
    "isinf": "never",
    "isnan": "never",
    "isneginf": "never",
    "isposinf": "never",
}
# Ops that run the loop of one of NumPy's ufuncs, unless they have their own for the dtype.
cdef dict UFUNCS = {
    "acos": "arccos",
    "asin": "arcsin",
    "atan": "arctan",
    "atan2": "arctan2",
    "pow": "power",
    "tan": "tan",
}
cdef tuple DIVISIONS = ("div_trunc", "floor_divide", "fmod", "remainder")
cdef int UFUNC_COST = 1500

cdef list known_rows = [None] * DType.DTYPE_COUNT


cdef dict rows_for(int dtype):
    """The table and number of each row, by name."""
    cdef size_t table
    cdef Py_ssize_t number
    cdef Row row
    if known_rows[dtype] is None:
        rows = {}
        for table in tables(dtype):
            for number in range(MAX_ROWS):
                row.name = NULL
                (<Loop>table)(<char**>&row, -1, <void*>number)
                if row.name != NULL:
                    rows[row.name.decode()] = table, number
        known_rows[dtype] = rows
    return known_rows[dtype]


cdef set loop_names():
    rows = rows_for(DType.FLOAT32) | rows_for(DType.INT64) | rows_for(DType.COMPLEX64)
    return {*rows, *SAME_LOOP, *UFUNCS}


cdef bint is_fusable(op) except -1:
    """A definition may branch on a parameter that is a plain number."""
    if not (isinstance(op, Pointwise) and op.is_built_in):
        return False
    cdef Py_ssize_t count = len(op.signature.names)
    return count <= MAX_ARITY and op.promoting + 1 == 1 << count


cdef bint find_loop(str name, int compute, Entry* entry) except -1:
    if find_row(name, compute, entry):
        return True
    op = vars(ops).get(name)
    if not (is_differentiable(compute) and is_fusable(op)):
        return False
    if (op.definition if is_floating(compute) else op.complex) is None:
        return False
    from c10.op.cpu.engine._fusing import fused_loop
    if (found := fused_loop(op, dtype_of(arithmetic_dtype(compute)))) is None:
        return False
    memset(entry, 0, sizeof(Entry))
    entry.loop, entry.aux = <Loop><size_t>found[0], <void*><size_t>found[1]
    entry.cost, entry.arity = found[2], len(found[3]) - 1
    for i, dtype in enumerate(found[3]):
        entry.dtypes[i] = (<dtype_object>dtype).code
    entry.rounds_numbers = entry.dtypes[0] == DType.BOOL
    return True


cdef bint find_row(str name, int compute, Entry* entry) except -1:
    cdef int i, wider, dtype = compute
    cdef size_t loop, aux
    cdef Row row
    name = SAME_LOOP.get(name, name)
    if not is_differentiable(dtype):
        name = INTEGER_LOOP.get(name, name)
        if name == "signbit" and not dtype_of(dtype).is_signed:
            name = "never"
    if name not in rows_for(dtype):
        dtype = arithmetic_dtype(dtype)
    for wider in DType.UINT8, DType.INT32, DType.INT64:
        if name not in rows_for(dtype) and <int>promote(dtype, wider) == wider:
            dtype = wider
    entry.takes_strips = name in rows_for(dtype)
    if entry.takes_strips:
        loop, aux = rows_for(dtype)[name]
        (<Loop>loop)(<char**>&row, -1, <void*>aux)
    elif name in UFUNCS and is_floating(dtype):
        from c10.op.cpu.engine._ufuncs import bind
        loop, aux, row.arity = bind(UFUNCS[name], dtype == DType.FLOAT64)
        row.mask, row.result, row.cost = 0, 0, UFUNC_COST
    else:
        return False
    entry.loop, entry.aux, entry.arity, entry.cost = <Loop>loop, <void*>aux, row.arity, row.cost
    for i in range(row.arity + 1):
        entry.dtypes[i] = dtype
    if row.mask:
        entry.dtypes[row.mask] = DType.BOOL
    if row.result == BOOL_RESULT:
        entry.dtypes[0] = DType.BOOL
    elif row.result == REAL_RESULT or row.result == COMPLEX_RESULT:
        entry.dtypes[0] = real_dtype(dtype) if row.result == REAL_RESULT else complex_dtype(dtype)
        entry.takes_strips = False
    entry.divides = name in DIVISIONS and not is_floating(dtype)
    entry.changes_nothing, entry.reads_nothing = name == "unchanged", name in ("always", "never")
    entry.rounds_numbers = row.result == BOOL_RESULT or name in ("fmod", "remainder")
    return True
