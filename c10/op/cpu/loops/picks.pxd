# Indexed copies in which one int64 index picks single elements. These loops look each element up
# and move it in one step, whereas the general loop lists a tile of offsets first.

from libc.stdint cimport int16_t, int32_t, int64_t, uint8_t, uint64_t

from c10.guts.dtype cimport DType, itemsize
from c10.guts.geometry cimport magnitude
from c10.op.cpu.loops.arithmetic cimport number
from c10.op.cpu.loops.indexed cimport FIRST_INDEX, INDEXED, PLAIN, CopyAxis, IndexedCopy
from c10.op.cpu.loops.moves cimport Action, combined

cdef extern from * nogil:
    """
    #define c10_unlikely(condition) __builtin_expect(condition, 0)
    """
    void prefetch "__builtin_prefetch" (const void* address)
    bint unlikely "c10_unlikely" (bint condition)

cdef enum:
    CACHED_BYTES = 1 << 19  # Elements scattered over more bytes than this are prefetched.
    LOOKAHEAD = 48  # how many elements ahead to prefetch


cdef struct PickRun:
    char* indexed
    char* plain
    const char* values
    int64_t count
    int64_t lines  # how many lines of `count` elements there are
    const CopyAxis* across  # the axis from one line to the next


cdef struct PickSteps:
    int64_t indexed, plain, values, stride


cdef inline bint pick_one(
    IndexedCopy* job, PickRun* run, PickSteps steps, int64_t extent, Action action, number item
) noexcept nogil:
    """Look up, check and move the first element of the run. `item` names the type."""
    cdef int64_t value = (<const int64_t*>run.values)[0]
    if unlikely(<uint64_t>value >= <uint64_t>extent):
        if not job.indices[0].least <= value < 0:
            job.failed, job.culprit = 0, value
            return False
        value += extent
    cdef number* place = <number*>(run.indexed + value * steps.stride)
    if action == Action.READ:
        (<number*>run.plain)[0] = place[0]
    else:
        item = (<const number*>run.plain)[0]
        place[0] = item if action == Action.WRITE else combined(action, place[0], item)
    run.indexed += steps.indexed
    run.plain += steps.plain
    run.values += steps.values
    return True


cdef inline bint pick_all(
    IndexedCopy* job, PickRun run, PickSteps steps, Action action, number item
) noexcept nogil:
    cdef int64_t extent = job.indices[0].extent, value
    cdef int _
    while extent * magnitude(steps.stride) > CACHED_BYTES and run.count > LOOKAHEAD:
        value = (<const int64_t*>(run.values + LOOKAHEAD * steps.values))[0]
        prefetch(<char*>(<size_t>run.indexed + LOOKAHEAD * steps.indexed + value * steps.stride))
        if not pick_one(job, &run, steps, extent, action, item):
            return False
        run.count -= 1
    while run.count >= 4:
        for _ in range(4):
            if not pick_one(job, &run, steps, extent, action, item):
                return False
        run.count -= 4
    while run.count and pick_one(job, &run, steps, extent, action, item):
        run.count -= 1
    return not run.count


cdef inline bint pick_lines(
    IndexedCopy* job, PickRun run, PickSteps steps, Action action, number item
) noexcept nogil:
    for _ in range(run.lines):
        if not pick_all(job, run, steps, action, item):
            return False
        run.indexed += run.across.steps[INDEXED]
        run.plain += run.across.steps[PLAIN]
        run.values += run.across.steps[FIRST_INDEX]
    return True


cdef inline bint pick(
    IndexedCopy* job, const PickRun* run, const CopyAxis* axis, Action action, number item
) noexcept nogil:
    cdef PickSteps steps = PickSteps(
        axis.steps[INDEXED], axis.steps[PLAIN], axis.steps[FIRST_INDEX], job.indices[0].stride
    )
    # Constant steps halve the instructions of the commonest case.
    if action <= Action.ADD and steps.indexed == 0 and steps.values == 8:
        if steps.plain == steps.stride == sizeof(number):
            steps = PickSteps(0, sizeof(number), 8, sizeof(number))
            return pick_lines(job, run[0], steps, action, item)
    return pick_lines(job, run[0], steps, action, item)


cdef inline bint pick_to_copy(
    IndexedCopy* job, const PickRun* run, const CopyAxis* axis, number item
) noexcept nogil:
    if job.action == Action.READ:
        return pick(job, run, axis, Action.READ, item)
    return pick(job, run, axis, Action.WRITE, item)


cdef inline bint pick_to_combine(
    IndexedCopy* job, const PickRun* run, const CopyAxis* axis, number item
) noexcept nogil:
    if job.action == Action.ADD:
        return pick(job, run, axis, Action.ADD, item)
    if job.action == Action.MULTIPLY:
        return pick(job, run, axis, Action.MULTIPLY, item)
    if job.action == Action.MAXIMUM:
        return pick(job, run, axis, Action.MAXIMUM, item)
    return pick(job, run, axis, Action.MINIMUM, item)


cdef inline bint is_direct(const IndexedCopy* job) noexcept nogil:
    if job.index_count > 1 or job.indices[0].narrow or job.axes[job.dim - 1].size > 1:
        return False
    return job.action != Action.CHECK and (
        job.action <= Action.WRITE or job.dtype in (DType.FLOAT32, DType.FLOAT64, DType.INT64)
    )


cdef inline bint move_directly(
    IndexedCopy* job, const PickRun* run, const CopyAxis* axis
) noexcept nogil:
    cdef int size = itemsize(job.dtype)
    if job.action > Action.WRITE:
        if job.dtype == DType.FLOAT32:
            return pick_to_combine(job, run, axis, <float>0)
        if job.dtype == DType.FLOAT64:
            return pick_to_combine(job, run, axis, <double>0)
        return pick_to_combine(job, run, axis, <int64_t>0)
    if size == 4:
        return pick_to_copy(job, run, axis, <int32_t>0)
    if size == 8:
        return pick_to_copy(job, run, axis, <int64_t>0)
    if size == 2:
        return pick_to_copy(job, run, axis, <int16_t>0)
    return pick_to_copy(job, run, axis, <uint8_t>0)
