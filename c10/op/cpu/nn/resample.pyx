"""The CPU kernel of resampling."""

from libc.stdint cimport int64_t

from c10._tensor cimport Tensor
from c10.guts.dtype cimport INT64, DType, arithmetic_dtype
from c10.guts.tensor_impl cimport TensorImpl, data_of, sizes_of
from c10.op.cpu.engine.lines cimport Lines, add_lines, begin_lines, run_lines
from c10.op.cpu.engine.staging cimport dense
from c10.op.cpu.loops.indexed cimport resample_loop
from c10.op.cpu.loops.taps cimport Taps

from c10.op.cpu.backend import kernel


@kernel("resample")
def resample(
    Tensor out, Tensor input, int dim, Tensor sources, Tensor weights, int64_t size, bint spreads
):
    cdef DType dtype = arithmetic_dtype(out.impl.dtype)
    cdef TensorImpl places = dense(sources.impl, INT64, "resample")
    cdef TensorImpl shares = dense(weights.impl, dtype, "resample")
    cdef Taps taps = Taps(
        <int64_t*>data_of(places), data_of(shares), sizes_of(places)[0], sizes_of(places)[1], size,
        spreads,
    )
    cdef Lines lines
    begin_lines(&lines, input.impl, dim, 1)
    add_lines(&lines, input.impl, dtype)
    add_lines(&lines, out.impl, dtype)
    lines.rows, lines.columns = resample_loop(dtype, False), resample_loop(dtype, True)
    lines.settings, lines.transposes = &taps, True
    lines.cost = min(places.numel // lines.operands[0].length // 2 + 1, 64)
    run_lines(&lines)
