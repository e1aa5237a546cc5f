"""A kernel's place in a plan. See Note [Epilogues]."""

cimport cython

from c10.cpu.pool cimport parallel_for
from c10.cpu.prepared cimport Kept
from c10.guts.dtype cimport DType, itemsize
from c10.op.cpu.engine.joining cimport join_stages
from c10.op.cpu.loops.arithmetic cimport ceil_div
from c10.op.cpu.loops.cast cimport convert
from c10.op.cpu.loops.normalization cimport PixelNorm, normalize_pixels
from c10.op.cpu.loops.strips cimport STRIP, with_repeats

cdef enum:
    PIECE = 2048  # elements that go through all the stages while they are in the L1 cache
    CHUNK = 8 * PIECE

cdef struct WholeResult:
    const Epilogue* epilogue
    int64_t count


cdef inline void run_stage(
    const Epilogue* epilogue, const Stage* stage, int64_t at, int64_t end
) noexcept nogil:
    cdef double strips[MAX_ARITY][STRIP]
    cdef char* data[MAX_ARITY + 1]
    cdef int64_t size = itemsize(epilogue.dtype), n, place = 0, left = 0
    cdef const StageOperand* operand
    cdef const StageOperand* last
    cdef size_t repeats
    cdef int i
    while at < end:
        data[0], n, repeats, last = epilogue.out + at * size, end - at, 0, NULL
        for i in range(stage.arity):
            operand = &stage.operands[i]
            if operand.reading == RESULT:
                data[i + 1] = data[0]
            elif operand.reading == WHOLE:
                data[i + 1] = operand.data + at * size
            elif operand.reading == NUMBER:
                data[i + 1], repeats = operand.data, repeats | 2 << i
            else:
                if not (last and last.run == operand.run and last.period == operand.period):
                    if operand.reading == ROW:
                        place = at % operand.period
                        left = operand.period - place
                    else:
                        place = at // operand.run % operand.period
                        left = operand.run - at % operand.run
                data[i + 1], n, last = operand.data + place * size, min(n, left), operand
                if operand.reading == CHANNEL and not stage.takes_values:
                    convert(
                        strips[i], epilogue.dtype, 1, data[i + 1], epilogue.dtype, 0,
                        min(n, <int64_t>STRIP),
                    )
                    data[i + 1], repeats = <char*>strips[i], repeats | 2 << i
        stage.loop(data, n, with_repeats(stage.aux, repeats))
        at += n


cdef void finish(
    const Epilogue* epilogue, char* first, int64_t rows, int64_t row_bytes, int64_t count
) noexcept nogil:
    if epilogue == NULL:
        return
    cdef int64_t size = itemsize(epilogue.dtype), at, end, row
    cdef int64_t start = (first - epilogue.out) // size, pitch = row_bytes // size
    cdef PixelNorm norm
    cdef int joined = 0, i
    if epilogue.stages[0].part == NORM:
        joined = join_stages(epilogue, epilogue.stages[0].operands[1].period, &norm)
    if pitch == count:
        rows, count = 1, rows * count
    for row in range(rows):
        at = start + row * pitch
        end = at + count
        while at < end:
            if joined:
                normalize_pixels(
                    <DType>epilogue.dtype, &norm, epilogue.out, at, min(at + PIECE, end)
                )
            for i in range(joined, epilogue.count):
                run_stage(epilogue, &epilogue.stages[i], at, min(at + PIECE, end))
            at += PIECE


cdef void finish_chunk(void* context, int64_t chunk) noexcept nogil:
    cdef WholeResult* job = <WholeResult*>context
    cdef char* first = job.epilogue.out + chunk * CHUNK * itemsize(job.epilogue.dtype)
    finish(job.epilogue, first, 1, 0, min(job.count - chunk * CHUNK, <int64_t>CHUNK))


cdef void finish_all(const Epilogue* epilogue, int64_t count) noexcept nogil:
    cdef WholeResult job = WholeResult(epilogue, count)
    if epilogue != NULL:
        parallel_for(finish_chunk, &job, ceil_div(count, CHUNK))


@cython.final
cdef class Site:
    cdef object prepared(self, function, tuple args):
        if self.kept is None:
            return None
        cdef Kept kept = self.kept.get(function)
        if kept is None:
            kept = self.kept[function] = Kept(function)
        return kept.get(args)

    cdef const Epilogue* take_epilogue(self) noexcept:
        cdef const Epilogue* epilogue = self.epilogue
        self.epilogue = NULL
        return epilogue
