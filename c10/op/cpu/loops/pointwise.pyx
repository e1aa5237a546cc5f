"""Compiles the loops of every pointwise op, which the files named `*_loops.pxd` hold."""

from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t

from c10.guts.dtype cimport DType
from c10.op.cpu.complex.parts_loops cimport pairing_table, table as complex_table
from c10.op.cpu.elementwise._base_two_loops cimport split_floats, table as base_two
from c10.op.cpu.elementwise.arithmetic_loops cimport half_table, table as arithmetic
from c10.op.cpu.elementwise.bitwise_logical_loops cimport bool_table, table as bitwise
from c10.op.cpu.elementwise.clamp_maximum_loops cimport table as clamp, unsigned_table
from c10.op.cpu.elementwise.comparison_loops cimport table as comparison
from c10.op.cpu.elementwise.exp_log_pow_loops cimport table as exponential
from c10.op.cpu.elementwise.round_remainder_loops cimport table as rounding
from c10.op.cpu.elementwise.special_loops cimport table as special
from c10.op.cpu.elementwise.trigonometric_loops cimport table as trigonometric
from c10.op.cpu.elementwise.where_loops cimport table as where
from c10.op.cpu.loops.arithmetic cimport number
from c10.op.cpu.nn.activation_loops cimport table as activation
from c10.op.cpu.nn.loss_loops cimport table as loss


cdef list tables_of(number* like):
    return [
        <size_t>arithmetic[number], <size_t>bitwise[number], <size_t>clamp[number],
        <size_t>comparison[number], <size_t>exponential[number], <size_t>rounding[number],
        <size_t>special[number], <size_t>trigonometric[number], <size_t>where[number],
        <size_t>activation[number], <size_t>loss[number], <size_t>base_two[number],
    ]


cdef list tables(int dtype):
    if dtype == DType.BOOL:
        return [<size_t>bool_table]
    if dtype == DType.FLOAT16 or dtype == DType.BFLOAT16:
        return [<size_t>half_table]
    if dtype == DType.UINT8:
        return tables_of(<uint8_t*>NULL)
    if dtype == DType.UINT16:
        return [<size_t>unsigned_table[uint16_t]]
    if dtype == DType.UINT32:
        return [<size_t>unsigned_table[uint32_t]]
    if dtype == DType.INT8:
        return tables_of(<int8_t*>NULL)
    if dtype == DType.INT16:
        return tables_of(<int16_t*>NULL)
    if dtype == DType.INT32:
        return tables_of(<int32_t*>NULL)
    if dtype == DType.INT64:
        return tables_of(<int64_t*>NULL)
    if dtype == DType.FLOAT32:
        return [*tables_of(<float*>NULL), <size_t>pairing_table[float]]
    if dtype == DType.COMPLEX64:
        return [<size_t>complex_table[float]]
    if dtype == DType.COMPLEX128:
        return [<size_t>complex_table[double]]
    if dtype == DType.FLOAT64:
        return [*tables_of(<double*>NULL), <size_t>pairing_table[double]]
    return []


cdef Loop frexp_loop(int dtype) noexcept:
    return <Loop>split_floats[double] if dtype == DType.FLOAT64 else <Loop>split_floats[float]
