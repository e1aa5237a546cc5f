"""Steps that use prepared weights and apply an epilogue: products, and kernels that take a site.

See Note [Prepared weights], Note [Epilogues] and Note [Bands].
"""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.object cimport PyObject
from libc.stdint cimport int64_t

from c10._tensor cimport Tensor
from c10.cpu.pool cimport parallel_for, thread_count
from c10.cpu.prepared cimport Kept
from c10.cpu.storage cimport new_storage
from c10.cpu.workspace cimport PARTIAL_SUMS, workspace
from c10.guts.cpython cimport items_of
from c10.guts.dtype cimport DType, dtype as dtype_object, itemsize
from c10.guts.geometry cimport Geometry
from c10.guts.small_vector cimport MAX_DIMS
from c10.guts.storage cimport Storage
from c10.guts.tensor_impl cimport TensorImpl, data_of, sizes_of, strides_of
from c10.ir.plan cimport Frame, Place, Step, address, argument, as_place
from c10.op.cpu.blas.batching cimport Strided, fold_batch, is_long_product
from c10.op.cpu.blas.gemm cimport (
    SettledProduct, multiply_batch, multiply_settled, settle, suits_panels,
)
from c10.op.cpu.engine.row_calls cimport FIXED_ROWS, THREAD_WORK, RowCall, RowLoop
from c10.op.cpu.engine.site cimport MAX_STAGES, Epilogue, Site, Stage, StageOperand, finish_all
from c10.op.cpu.engine.table cimport MAX_ARITY
from c10.op.cpu.loops.arithmetic cimport ceil_div
from c10.op.cpu.loops.loop cimport Loop
from c10.op.cpu.loops.normalization cimport channel_affine_loop
from c10.op.cpu.loops.tiles cimport BatchDim, Product, RawMatrix, pack, panel_bytes
from c10.op.shapes cimport load_sizes

from c10.guts.checks import internal_assert
from c10.ir.node import Value
from c10.ir.plan import Window
from c10.op.binding import map_tensors

cdef enum:
    BUFFERS = 128  # of one Bands step
    BAND_ROWS = 48
    BAND_WORK = 4 * THREAD_WORK  # A band of narrow rows has enough of them for this much.

MAX_BUFFERS = BUFFERS


def affine_loop(dtype_object dtype not None) -> int:
    """The address of the loop that applies batch norm."""
    return <size_t>channel_affine_loop(<DType>dtype.code)


cdef inline object window_of(value, place):
    root = value.buffer.root
    is_root = value.buffer.is_captured and value.window == root.window and not value.version_index
    return Window(value, *place(value), is_root)


cdef class Producing(Step):
    cdef Epilogue epilogue
    cdef Place out
    cdef Place sources[<int>MAX_STAGES][MAX_ARITY]

    cdef int load_epilogue(self, out, stages, place) except -1:
        cdef Stage* stage
        cdef int i, j
        internal_assert(len(stages) <= MAX_STAGES, "an epilogue has too many stages")
        self.out = as_place(place(out))
        self.epilogue.dtype, self.epilogue.count = (<dtype_object?>out.dtype).code, len(stages)
        for i, (loop, aux, takes_values, operands, part, bounds) in enumerate(stages):
            stage = &self.epilogue.stages[i]
            stage.loop, stage.aux = <Loop><size_t>loop, <void*><size_t>aux
            stage.takes_values, stage.arity = takes_values, len(operands)
            stage.part, (stage.low, stage.high) = part, bounds
            for j, (reading, value, run, period) in enumerate(operands):
                stage.operands[j] = StageOperand(reading, NULL, run, period)
                self.sources[i][j] = self.out if value is None else as_place(place(value))
        return 0

    cdef const Epilogue* epilogue_in(self, const Frame* frame, Epilogue* room) noexcept nogil:
        cdef int i, j
        room.out = address(frame, self.out)
        room.dtype, room.count = self.epilogue.dtype, self.epilogue.count
        for i in range(room.count):
            room.stages[i] = self.epilogue.stages[i]
            for j in range(room.stages[i].arity):
                room.stages[i].operands[j].data = address(frame, self.sources[i][j])
        return room if room.count else NULL


def _panels(Tensor matrix not None):
    """The right factor of a product, as the tiles read it."""
    cdef TensorImpl impl = matrix.impl
    cdef int64_t k = sizes_of(impl)[0], n = sizes_of(impl)[1], size = itemsize(impl.dtype)
    cdef Storage panels = new_storage(k * ((n * size + panel_bytes - 1) & -panel_bytes), False)
    cdef RawMatrix source = RawMatrix(
        data_of(impl), strides_of(impl)[0] * size, strides_of(impl)[1] * size
    )
    pack(<DType>impl.dtype, source, k, n, panel_bytes, panels.data)
    return panels


@cython.final
cdef class Multiply(Producing):
    """`out = alpha * a @ b + beta * addend`, of Values; `addend` may be None."""

    cdef Product product
    cdef SettledProduct plain, packed
    cdef BatchDim* dims
    cdef readonly int batch_dims
    cdef list values
    cdef Place places[4]
    cdef Kept panels
    cdef object weight  # a Window on `b` as a matrix, if it has panels

    def __cinit__(self, out, a, b, addend, bint flip_b, double alpha, double beta):
        cdef Geometry geometries[4]
        cdef Strided parts[4]
        cdef BatchDim dims[MAX_DIMS]
        cdef int i
        self.values = [out, a, b] if addend is None else [out, a, b, addend]
        parts[3] = Strided(NULL, NULL, NULL, 0, 0)
        for i, value in enumerate(self.values):
            load_sizes(&geometries[i], value.shape, "plan")
            for d in range(geometries[i].dim):
                geometries[i].strides[d] = value.strides[d]
            parts[i] = Strided(
                NULL, &geometries[i].sizes[0], &geometries[i].strides[0], geometries[i].dim,
                value.dtype.itemsize,
            )
        cdef Product* product = &self.product
        product.dtype = <DType>(<dtype_object?>out.dtype).code
        product.alpha, product.beta = alpha, beta
        self.batch_dims = fold_batch(product, dims, parts, parts + 1, parts + 2, flip_b, parts + 3)
        self.dims = <BatchDim*>PyMem_Calloc(self.batch_dims + 1, sizeof(BatchDim))
        if self.dims == NULL:
            raise MemoryError
        for i in range(self.batch_dims):
            self.dims[i] = dims[MAX_DIMS - self.batch_dims + i]
        self.is_long = is_long_product(product.k, out.numel, a.numel, b.numel)

    def __dealloc__(self):
        PyMem_Free(self.dims)

    def step(self, out, stages, is_weight, place) -> Multiply:
        """This step, once it knows where each value lies. `out` is laid out as it was at first."""
        cdef Product p = self.product
        cdef int64_t size = itemsize(p.dtype)
        self.values[0], b = out, self.values[2]
        for i, value in enumerate(self.values):
            self.places[i] = as_place(place(value))
        self.load_epilogue(out, stages, place)
        if len(self.values) == 4:
            p.addend.data = <char*>&p  # Only its presence matters.
        if self.batch_dims:
            return self
        settle(&self.plain, &p, False)
        if is_weight(b) and suits_panels(&p):
            settle(&self.packed, &p, True)
            strides = p.b.row_stride // size, p.b.column_stride // size
            self.weight = window_of(Value(b.buffer, b.dtype, (p.k, p.n), strides, b.offset), place)
            self.panels = Kept(_panels)
        return self

    cdef int run(self, Frame* frame) except -1:
        cdef Epilogue room
        cdef const Epilogue* epilogue = self.epilogue_in(frame, &room)
        cdef Storage kept = None
        cdef bint done
        cdef char* data[4]
        data[0], data[3] = room.out, NULL
        for i in range(1, len(self.values)):
            data[i] = address(frame, self.places[i])
        if self.panels is not None:
            kept = self.panels.ready_for(data[2])
            if kept is None:
                kept = self.panels.get((argument(self.weight, frame),))
        cdef const SettledProduct* settled = &self.plain
        if kept is not None:
            settled, data[2] = &self.packed, kept.data
        if self.is_long:
            with nogil:
                done = self.multiply(settled, data, epilogue)
        else:
            done = self.multiply(settled, data, epilogue)
        if not done:
            raise MemoryError("matmul: no memory is left for scratch space")
        return 0

    cdef inline bint multiply(
        self, const SettledProduct* settled, char** data, const Epilogue* epilogue
    ) noexcept nogil:
        if not self.batch_dims:
            return multiply_settled(settled, data[1], data[2], data[3], data[0], epilogue)
        cdef Product p = self.product
        p.out.data, p.a.data, p.b.data, p.addend.data = data[0], data[1], data[2], data[3]
        return multiply_batch(&p, self.dims, self.batch_dims)


@cython.final
cdef class CallKernel(Producing):
    """A node's kernel, called with a Site."""

    cdef object op, kernel
    cdef tuple args  # `out` and then the op's, with Windows in place of Values
    cdef dict kept
    cdef int64_t count

    def __cinit__(self, node, kernel, out, stages, is_weight, place):
        self.op, self.kernel, self.count, self.is_long = node.op, kernel, out.numel, True
        self.args = map_tensors((out, *node.args), lambda value: window_of(value, place), Value)
        self.kept = {} if all(map(is_weight, node.inputs[1:])) else None
        self.load_epilogue(out, stages, place)

    cdef int run(self, Frame* frame) except -1:
        cdef list args = [argument(arg, frame) for arg in self.args]
        cdef Epilogue room
        cdef const Epilogue* epilogue
        cdef Site site = Site.__new__(Site)
        site.kept, site.epilogue = self.kept, self.epilogue_in(frame, &room)
        try:
            if self.kernel(*args, site=site) is NotImplemented:
                args[0].copy_(self.op.apply(tuple(args[1:])))
        finally:
            epilogue = site.take_epilogue()
        if epilogue != NULL:
            with nogil:
                finish_all(epilogue, self.count)
        return 0


@cython.final
cdef class Link(Producing):
    """One op of a Bands step, whose places are in that step's own frame."""

    cdef RowLoop loop
    cdef RowCall call
    cdef Place input
    cdef Place operands[4]  # with a slot of -1 for None
    cdef int64_t work, fewest

    def __cinit__(self, rows, place):
        cdef int i
        out, input, stages, loop, operands, self.call.number, self.call.choice = rows[:7]
        self.work, self.fewest = rows[7:]
        self.loop, self.input = <RowLoop><size_t>loop, as_place(place(input))
        self.call.inputs, self.call.outputs = input.shape[-1], out.shape[-1]
        self.load_epilogue(out, stages, place)
        for i, value in enumerate((*operands, None, None, None, None)[:4]):
            self.operands[i] = Place(-1, 0) if value is None else as_place(place(value))

    cdef inline bint run_rows(
        self, const Frame* frame, int64_t top, int64_t count, bint shares
    ) noexcept nogil:
        cdef RowCall call = self.call
        cdef Epilogue room
        cdef int i
        call.epilogue = self.epilogue_in(frame, &room)
        call.out, call.input = room.out, address(frame, self.input)
        for i in range(4):
            if self.operands[i].slot >= 0:
                call.operands[i] = address(frame, self.operands[i])
        return self.loop(&call, top, count, shares)


cdef struct BandJob:
    PyObject* step
    const Frame* frame
    PyObject** links
    int64_t count  # of links
    int64_t height  # of a band
    char* whole  # scratch memory for all the rows, or NULL if each band has its own
    bint shares, failed


cdef void run_band(void* context, int64_t band) noexcept nogil:
    cdef BandJob* job = <BandJob*>context
    if not (<Bands>job.step).run_rows(job, band * job.height):
        job.failed = True


@cython.final
cdef class Bands(Step):
    """`scratch` has, for each buffer that no other step reads, an offset and a row's bytes.

    The offsets and `room` are those for one row. The links' slots are `roots` and then these.
    """

    cdef tuple links, windows
    cdef object call_ops
    cdef Place places[BUFFERS]  # For scratch, the slot is the offset and the offset a row's bytes.
    cdef int64_t rows, room, roots, buffers, work, fewest

    def __cinit__(self, list links, rows, list roots, list scratch, room, call_ops, place):
        cdef Link link
        self.links, self.rows, self.room, self.call_ops = tuple(links), rows, room, call_ops
        self.windows = tuple([window_of(value, place) for value in roots])
        self.roots, self.buffers = len(roots), len(roots) + len(scratch)
        internal_assert(self.buffers <= BUFFERS, "bands have too many buffers")
        for i, found in enumerate([*map(place, roots), *scratch]):
            self.places[i] = as_place(found)
        for link in links:
            self.work, self.fewest = self.work + link.work, max(self.fewest, link.fewest)
        self.is_long = self.threads_for(self.work) >= 2

    cdef inline double threads_for(self, int64_t work) noexcept nogil:
        return <double>(self.rows + FIXED_ROWS) * work / THREAD_WORK

    cdef bint run_rows(self, const BandJob* job, int64_t top) noexcept nogil:
        cdef char* bases[BUFFERS]
        cdef Frame frame = Frame(NULL, &bases[0], NULL)
        cdef char* scratch = job.whole
        cdef int64_t i, first = 0 if scratch else top, height = self.rows if scratch else job.height
        if self.room and not scratch:
            scratch = workspace(PARTIAL_SUMS, height * self.room)
            if not scratch:
                return False
        for i in range(self.roots):
            bases[i] = address(job.frame, self.places[i])
        for i in range(self.roots, self.buffers):
            bases[i] = <char*>(
                <size_t>scratch + height * self.places[i].slot - first * self.places[i].offset
            )
        for i in range(job.count):
            if not (<Link>job.links[i]).run_rows(
                &frame, top, min(job.height, self.rows - top), job.shares
            ):
                return False
        return True

    cdef bint run_in_bands(self, BandJob* job, int64_t work, int64_t fewest) noexcept nogil:
        """Returns false, having done nothing, if there are too few rows for the threads."""
        cdef int64_t threads = <int64_t>max(min(self.threads_for(work), thread_count()), 1)
        cdef int64_t most = max(BAND_ROWS, 2 * fewest, BAND_WORK // work)
        if threads > 1 and self.rows < threads * fewest:
            return False
        job.height = ceil_div(self.rows, ceil_div(self.rows, most * threads) * threads)
        job.height += job.height % 2 if job.height > 1 else 0
        parallel_for(run_band, job, ceil_div(self.rows, job.height))
        return True

    cdef void run_in_turn(self, BandJob* job) noexcept nogil:
        cdef int64_t count = job.count
        job.count = 1
        for _ in range(count):
            job.shares = False
            if not self.run_in_bands(job, (<Link>job.links[0]).work, (<Link>job.links[0]).fewest):
                job.height, job.shares = self.rows, True
                run_band(job, 0)
            if job.failed:
                return
            job.links += 1

    cdef int run(self, Frame* frame) except -1:
        cdef BandJob job = BandJob(
            <PyObject*>self, frame, items_of(<PyObject*>self.links), len(self.links), self.rows,
            NULL, False, False,
        )
        cdef Storage whole
        cdef bint done = True
        if not self.is_long:
            run_band(&job, 0)
        else:
            with nogil:
                done = self.run_in_bands(&job, self.work, self.fewest)
        if not done:
            whole = new_storage(self.rows * self.room, False)
            job.whole = whole.data
            with nogil:
                self.run_in_turn(&job)
        if job.failed:
            self.call_ops([argument(window, frame) for window in self.windows])
        return 0
