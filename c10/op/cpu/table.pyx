"""The inner loop of each pointwise op, by name and by the dtype to compute in."""

from c10.guts.dtype cimport DType, arithmetic_dtype, is_floating
from c10.op.cpu.loops cimport activation, algebra, special, transcendental
from c10.op.cpu.loops.rows cimport Found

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
# Ops that run the loop of one of NumPy's ufuncs, unless they have their own for the dtype.
cdef dict UFUNCS = {
    "acos": "arccos",
    "acosh": "arccosh",
    "asin": "arcsin",
    "asinh": "arcsinh",
    "atan": "arctan",
    "atan2": "arctan2",
    "atanh": "arctanh",
    "cosh": "cosh",
    "exp2": "exp2",
    "hypot": "hypot",
    "log10": "log10",
    "log2": "log2",
    "nextafter": "nextafter",
    "pow": "power",
    "sinh": "sinh",
    "tan": "tan",
}
cdef tuple DIVISIONS = ("div_trunc", "floor_divide", "fmod", "remainder")


cdef bint find_own(bytes name, int dtype, Found* found):
    return (
        algebra.find(name, dtype, found)
        or activation.find(name, dtype, found)
        or transcendental.find(name, dtype, found)
        or special.find(name, dtype, found)
    )


cdef bint find_borrowed(str name, int dtype, Found* found) except -1:
    if name not in UFUNCS:
        return False
    from c10.op.cpu.ufuncs import bind
    loop, aux, found.row.arity = bind(UFUNCS[name], dtype == DType.FLOAT64)
    found.loop, found.aux = <Loop><size_t>loop, <void*><size_t>aux
    found.row.mask, found.row.predicate, found.row.cost = 0, False, 1500
    return True


cdef bint find_loop(str name, int compute, Entry* entry) except -1:
    cdef Found found
    cdef int i, dtype = arithmetic_dtype(compute)
    name = SAME_LOOP.get(name, name)
    while not find_own(name.encode(), dtype, &found):
        if is_floating(dtype):
            if find_borrowed(name, dtype, &found):
                break
            return False
        if dtype == DType.INT64:
            return False
        if dtype == DType.BOOL:
            dtype = DType.UINT8
        else:
            dtype = DType.INT64 if dtype == DType.INT32 else DType.INT32
    entry.loop, entry.aux = found.loop, found.aux
    entry.arity, entry.cost = found.row.arity, found.row.cost
    for i in range(entry.arity + 1):
        entry.dtypes[i] = dtype
    if found.row.mask:
        entry.dtypes[found.row.mask] = DType.BOOL
    if found.row.predicate:
        entry.dtypes[0] = DType.BOOL
    entry.divides = name in DIVISIONS and not is_floating(dtype)
    entry.rounds_numbers = found.row.predicate or name in ("fmod", "remainder")
    return True
