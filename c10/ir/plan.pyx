"""The plan runner, and the steps that serve every backend."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.ref cimport Py_CLEAR, Py_INCREF, Py_XDECREF

from c10._tensor cimport wrap
from c10.guts.array_ref cimport array_ref, equals
from c10.guts.deferral cimport ELSEWHERE
from c10.guts.dtype cimport dtype as dtype_object, dtype_of, itemsize
from c10.guts.geometry cimport Geometry, set_dense_strides
from c10.guts.hold cimport Hold, add_to_hold, close_hold, open_hold
from c10.guts.iter_args cimport IterArgs, count_tensors, flatten, iter_args, next_arg
from c10.guts.small_vector cimport SmallVector, as_array_ref, assign, destroy, elements
from c10.guts.tensor_impl cimport TensorImpl, data_of, new_alias, sizes_ref, strides_of
from c10.op.registry cimport BackendBase, allocate_dense, allocate_strided, find_backend
from c10.op.shapes cimport load_sizes
from c10.op.state cimport ThreadState, thread_state
from c10.op.writing cimport begin_write

from c10.ir.node import Number, Value
from c10.op.binding import map_tensors


@cython.final
cdef class Window:
    """A value, and where in a frame it lies."""

    cdef Place place
    cdef SmallVector sizes
    cdef SmallVector strides
    cdef int dtype
    cdef int version_index
    cdef bint is_root  # it is the slot's own tensor
    cdef bint is_dense
    cdef bint is_addressed  # some step needs the address of the slot
    cdef BackendBase backend
    cdef Tensor constant
    cdef int64_t low, high  # of an input: the bytes that the plan reaches, from its first element

    def __cinit__(
        self, value, Py_ssize_t slot, int64_t offset, bint is_root, bint is_addressed=True,
        reach=(0, 0),
    ):
        cdef Geometry geometry
        load_sizes(&geometry, value.shape, "plan")
        for i in range(geometry.dim):
            geometry.strides[i] = value.strides[i]
        assign(&self.sizes, array_ref(geometry.sizes, geometry.dim))
        assign(&self.strides, array_ref(geometry.strides, geometry.dim))
        set_dense_strides(&geometry)
        dense = array_ref(geometry.strides, geometry.dim)
        self.is_dense = equals(as_array_ref(&self.strides), dense)
        self.place, self.is_root, self.is_addressed = Place(slot, offset), is_root, is_addressed
        self.version_index = value.version_index
        self.dtype = (<dtype_object?>value.dtype).code
        self.backend = find_backend(value.buffer.device)
        self.low, self.high = reach
        if value.buffer.constant is not None:
            self.constant = self.on(value.buffer.constant, value.offset)

    def __dealloc__(self):
        destroy(&self.sizes)
        destroy(&self.strides)

    cdef inline void load(self, Geometry* geometry) noexcept:
        cdef int i
        geometry.dim, geometry.offset = self.sizes.size, 0
        for i in range(geometry.dim):
            geometry.sizes[i] = elements(&self.sizes)[i]
            geometry.strides[i] = elements(&self.strides)[i]

    cdef Tensor on(self, Tensor root, int64_t offset):
        cdef Geometry geometry
        self.load(&geometry)
        offset += root.impl.offset * itemsize(root.impl.dtype)
        geometry.offset = max(offset // itemsize(self.dtype), 0)
        cdef TensorImpl impl = new_alias(root.impl, self.dtype, &geometry, "plan")
        impl.version_index |= self.version_index
        return wrap(impl)

    cdef inline Tensor tensor(self, Frame* frame):
        if self.constant is not None:
            return self.constant
        cdef Tensor root = <Tensor>frame.tensors[self.place.slot]
        return root if self.is_root else self.on(root, self.place.offset)

    cdef Tensor allocate(self):
        cdef Geometry geometry
        if self.is_dense:
            return allocate_dense(
                self.backend, self.dtype, elements(&self.sizes), self.sizes.size, "plan"
            )
        self.load(&geometry)
        return wrap(allocate_strided(self.backend, self.dtype, &geometry, False, "plan"))

    cdef inline bint has_shape(self, TensorImpl impl) noexcept:
        return equals(sizes_ref(impl), as_array_ref(&self.sizes))

    cdef bint describes(self, TensorImpl impl) noexcept:
        cdef int i
        if impl.dtype != self.dtype or impl.dense_id != self.backend.dense_id:
            return False
        if not self.has_shape(impl):
            return False
        for i in range(self.sizes.size if impl.numel else 0):
            if elements(&self.strides)[i] != strides_of(impl)[i] and elements(&self.sizes)[i] > 1:
                return False
        return True


cdef inline int fill_slot(Frame* frame, Window window, Tensor tensor) except -1:
    cdef TensorImpl impl = tensor.impl
    cdef Py_ssize_t slot = window.place.slot
    cdef bint stays_away = impl.storage.deferred == ELSEWHERE and not window.is_addressed
    frame.bases[slot] = NULL if stays_away else data_of(impl)
    # An empty tensor's offset still matters, as views of it may have elements.
    if not impl.numel and frame.bases[slot] != NULL:
        frame.bases[slot] += impl.offset * itemsize(impl.dtype)
    Py_INCREF(tensor)
    Py_XDECREF(frame.tensors[slot])
    frame.tensors[slot] = <PyObject*>tensor
    return 0


cdef class Step:
    cdef int run(self, Frame* frame) except -1:
        return 0


@cython.final
cdef class Allocate(Step):
    cdef Window window

    def __cinit__(self, Window window not None):
        self.window = window

    cdef int run(self, Frame* frame) except -1:
        return fill_slot(frame, self.window, self.window.allocate())


@cython.final
cdef class Release(Step):
    cdef Py_ssize_t slot

    def __cinit__(self, Py_ssize_t slot):
        self.slot = slot

    cdef int run(self, Frame* frame) except -1:
        Py_CLEAR(frame.tensors[self.slot])
        return 0


@cython.final
cdef class BeginWrite(Step):
    """Check and count a write to an input, for a step that works on bare memory."""

    cdef Window window

    def __cinit__(self, Window window not None):
        self.window = window

    cdef int run(self, Frame* frame) except -1:
        return begin_write(self.window.tensor(frame).impl, "plan")


@cython.final
cdef class CallLowered(Step):
    """What a backend's lowering compiled, called on the tensors of these windows."""

    cdef object function
    cdef tuple windows

    def __cinit__(self, function, windows):
        self.function, self.windows = function, tuple([<Window?>window for window in windows])
        self.is_long = True

    cdef int run(self, Frame* frame) except -1:
        tensors = [(<Window>window).tensor(frame) for window in self.windows]
        self.function(tensors, <tuple>frame.numbers)
        return 0


@cython.final
cdef class CallOp(Step):
    """A node's op, called as eager code calls it. Its results take slots of their own."""

    cdef object node
    cdef object apply
    cdef tuple args  # with Windows in place of Values
    cdef tuple results  # for each tensor in the result, its Window if it is fresh, else None
    cdef object guard

    def __cinit__(self, node, window_of):
        self.node, self.apply, self.guard = node, node.op.apply, node.guard
        self.args = map_tensors(node.args, window_of, Value)
        fresh = set(node.fresh)
        self.results = tuple([window_of(v) if v in fresh else None for v in node.outputs])
        self.is_long = True

    cdef int run(self, Frame* frame) except -1:
        cdef list args = [argument(arg, frame) for arg in self.args]
        result = self.apply(tuple(args))
        if self.guard is not None:
            self.guard.check(result)
        if not self.results:
            return 0
        cdef PyObject* pointer = <PyObject*>result
        cdef IterArgs walk = iter_args(&pointer, 1, Tensor)
        if count_tensors(walk) != len(self.results):
            raise RuntimeError(
                f"{self.node.name}: expected {len(self.results)} results as when it was recorded, "
                f"got {count_tensors(walk)}"
            )
        for window in self.results:
            if next_arg(&walk) and window is not None:
                self.keep(<Window>window, <Tensor>walk.current, frame)
        return 0

    cdef int keep(self, Window window, Tensor result, Frame* frame) except -1:
        cdef TensorImpl impl = result.impl
        if not window.has_shape(impl):
            raise RuntimeError(
                f"{self.node.name}: expected a result of the shape that was recorded, got "
                f"{tuple(result.shape)}; an op whose shape depends on data must be declared dynamic"
            )
        # Later steps trust the recorded layout, and may write to the memory.
        cdef Py_ssize_t sharers = (<PyObject*>impl.storage).ob_refcnt - (impl.base is not None)
        if not window.describes(impl) or impl.offset or sharers > 1 or impl.storage.borrowed:
            result = window.allocate().copy_(result)
        return fill_slot(frame, window, result)


cdef object argument(arg, Frame* frame):
    if type(arg) is Window:
        return (<Window>arg).tensor(frame)
    if type(arg) is tuple:
        for item in <tuple>arg:
            if type(item) is Window:
                return tuple([argument_in(item, frame) for item in <tuple>arg])
    elif type(arg) is list:
        return [argument_in(item, frame) for item in <list>arg]
    elif type(arg) is NUMBER:
        return (<tuple>frame.numbers)[arg.index]
    return arg

cdef type NUMBER = Number


cdef object argument_in(item, Frame* frame):
    return (<Window>item).tensor(frame) if type(item) is Window else item


cdef enum:
    LOCAL_SLOTS = 64


cdef class Plan:
    """Steps that compute a graph's outputs. `c10.ir.planner.make_plan` makes one."""

    def __cinit__(self, graph, inputs, steps, outputs, Py_ssize_t slot_count):
        self.graph, self.slot_count = graph, slot_count
        self.inputs = tuple([<Window?>window for window in inputs])
        self.outputs = tuple([<Window?>window for window in outputs])
        self.steps = tuple([<Step?>step for step in steps])

    cpdef list run(self, list inputs, tuple numbers=(), bint interruptible=True):
        """The outputs. Neither autograd nor any mode sees the work."""
        cdef void* local[2 * LOCAL_SLOTS]
        cdef void** room = local
        cdef Py_ssize_t i, count = self.slot_count
        if len(inputs) != len(self.inputs):
            raise TypeError(f"plan: expected {len(self.inputs)} inputs, got {len(inputs)}")
        cdef Hold* hold = open_hold()
        if count > LOCAL_SLOTS:
            room = <void**>PyMem_Calloc(2 * count, sizeof(void*))
            if room == NULL:
                close_hold(hold)
                raise MemoryError
        for i in range(count):
            room[i] = NULL
        cdef Frame frame = Frame(<PyObject**>room, <char**>room + count, <PyObject*>numbers)
        cdef ThreadState* state = thread_state()
        cdef ThreadState before = state[0]
        frame.bases[0], state.modes, state.below_autograd = NULL, NULL, True
        try:
            for i in range(len(inputs)):
                take_input(&frame, <Window>self.inputs[i], <Tensor?>inputs[i], hold)
            for i in range(len(self.steps)):
                (<Step>self.steps[i]).run(&frame)
                if interruptible and ((<Step>self.steps[i]).is_long or i & 255 == 255):
                    PyErr_CheckSignals()
            return [(<Window>window).tensor(&frame) for window in self.outputs]
        finally:
            state.modes, state.below_autograd = before.modes, before.below_autograd
            close_hold(hold)
            for i in range(count):
                Py_XDECREF(frame.tensors[i])
            if room != local:
                PyMem_Free(room)


cdef inline int take_input(Frame* frame, Window window, Tensor tensor, Hold* hold) except -1:
    cdef TensorImpl impl = tensor.impl
    cdef int64_t start = impl.offset * itemsize(impl.dtype)
    add_to_hold(hold, impl)
    if not window.describes(impl) or window.high > window.low and (
        start + window.low < 0 or start + window.high > impl.storage.nbytes
    ):
        raise RuntimeError(
            f"plan: expected input {window.place.slot - 1} to be laid out as when it was recorded, "
            f"in {dtype_of(window.dtype)}, got another tensor"
        )
    return fill_slot(frame, window, tensor)


def window_on(Tensor root not None, value) -> Tensor:
    """The tensor that a value is, given the root of its buffer."""
    return Window(value, 0, 0, False).on(root, value.offset)


cpdef list tensors_of(result):
    """The tensors in an op's result."""
    cdef PyObject* pointer = <PyObject*>result
    return flatten(iter_args(&pointer, 1, Tensor))
