"""What the tracer does for every op. It is compiled because it is most of a recording's cost."""

from cpython.object cimport PyObject

from c10._tensor cimport Tensor
from c10.autograd.node cimport has_history
from c10.guts.dtype cimport default_float
from c10.guts.iter_args cimport flatten, items_of, iter_args
from c10.jit.values cimport Values
from c10.op.dispatch cimport Op, kernel_for, tensors_in
from c10.op.pointwise cimport Pointwise
from c10.op.registry cimport backend_of, find_backend, is_intercepted
from c10.op.state cimport Mode, thread_state

from c10.autograd.anomaly import anomaly_setting
from c10.ir.node import Node, Number, written_by
from c10.jit.traces import Transient, Untraceable
from c10.jit.unwatched import unwatched
from c10.op.binding import map_tensors
from c10.op.roles import Reinterpret
from c10.op.table import ops

cdef Op expose = ops.expose, item = ops.item


cdef int settings() except -1:
    return find_backend(None).dense_id << 9 | default_float << 1 | <bint>anomaly_setting[0]


cdef class OpTracer(Mode):
    """The base of Tracer, which has the methods for what few ops need.

    No trace or profile function sees it, nor anything beneath it: kernels, allocation, a backend's
    code. While `is_off`, it hears nothing.
    """

    cdef public Values values
    cdef public list nodes
    cdef public object refusal, tape
    cdef public bint is_off
    cdef readonly set with_history  # the results of the ops that autograd recorded
    cdef int settings

    def __cinit__(self, *args, **kwargs):
        self.settings, self.with_history = settings(), set()

    cdef bint ignores(self, op, PyObject** args) noexcept:
        return self.is_off

    def notice(self, event: str, *details) -> None:
        if not self.is_off:
            unwatched(self._on_event, event, details)

    def dispatch(self, Op op not None, tuple args not None):
        if not op.signature.matches(items_of(<PyObject*>args), len(args)):
            raise TypeError(f"{op.name}: expected bound arguments, got {args!r}")
        return unwatched(on_op, self, op, args)

    def has_changed_settings(self) -> bool:
        return self.settings != settings()


def on_op(OpTracer tracer not None, Op op not None, tuple args not None):
    node = None
    try:
        if tracer.refusal is None and tracer.values is not None:
            node = begin(tracer, op, args)
    except Untraceable as reason:
        tracer.refuse(reason)
    if node is None:
        return op.apply(args)
    try:
        return run(tracer, op, node, args)
    except Exception as error:
        tracer.refuse(Transient(f"it carries on after {op.name} raises {error!r}"))
        raise


cdef object begin(OpTracer tracer, Op op, tuple args):
    if op is expose:
        raise Untraceable("it reaches for a tensor's memory, as numpy() does")
    if tracer.settings != settings():
        raise Untraceable("it changes the default dtype or device, or anomaly mode")
    args = map_tensors(args, (<object>tracer.values).of)
    if tracer.tape is not None and not tracer.values.is_inside_op:
        args = tracer.tape.claim(args, op)
    node = Node(op, args=args)
    if op.raises and node.may_raise:
        tracer._note_handlers()
    node.grad = not (thread_state().no_grad or thread_state().inference)
    if op.written:
        node.written = written_by(op, args)
    return node


cdef object run(OpTracer tracer, Op op, node, tuple args):
    cdef list tensors = flatten(tensors_in(op, items_of(<PyObject*>args)))
    cdef dict buffers = {}  # by the address of the storage
    cdef bint is_recorded = False
    cdef Tensor tensor
    for tensor, value in zip(tensors, node.inputs):
        buffers[<size_t><void*>tensor.impl.storage] = value.buffer
        is_recorded = is_recorded or has_history(tensor.impl)
    is_recorded = is_recorded and node.grad
    if isinstance(op.functional or op, Pointwise):
        node.compute = (op.functional or op).dtypes_for(args)
    if is_defined_in_python(op, tensors) and Number not in map(type, node.args):
        result = tracer._decompose(node, args)
    else:
        result = op.apply(args)
    cdef PyObject* pointer = <PyObject*>result
    cdef list results = flatten(iter_args(&pointer, 1, Tensor))
    if not node.parts and tracer.refusal is None:
        add_outputs(tracer, op, node, tensors, results, buffers)
    if is_recorded:
        tracer.with_history.update(node.outputs)
        for tensor in results:
            tracer.values.keep(tensor)
    if node.written:
        tracer._note_writes(node, tensors, is_recorded)
    if op.dynamic or not gives_only_tensors(op, result):
        tracer._guarded(tracer._add_guard, node, result)
    tracer.nodes.append(node)
    return tracer._tracked(node, result) if op is item else result


cdef int add_outputs(
    OpTracer tracer, Op op, node, list tensors, list results, dict buffers
) except -1:
    cdef list outputs = [], fresh = []
    cdef Tensor tensor
    for tensor in results:
        storage = <size_t><void*>tensor.impl.storage
        if storage not in buffers:
            if is_intercepted(tensor.impl):
                tracer.refuse(Untraceable("it makes a lazy tensor"))
                return 0
            value = tracer.values.add_root(tensor, True)
            buffers[storage] = value.buffer
            fresh.append(value)
        elif (value := value_given(op, node, tensors, tensor)) is None:
            value = tracer.values.add_view(tensor, buffers[storage])
            is_absolute = isinstance((op.functional or op).role, Reinterpret)
            if is_absolute or not op.is_view:
                tracer._check_window(value, is_absolute)
        outputs.append(value)
    node.outputs, node.fresh = outputs, fresh
    return 0


cdef object value_given(Op op, node, list tensors, Tensor result):
    """The value of the argument that the op has returned as it was, or None."""
    if result is tensors[0] and op.changes_geometry:
        return None
    for at in range(len(tensors)):
        if tensors[at] is result:
            return node.inputs[at]
    return None


cdef bint gives_only_tensors(Op op, result) except -1:
    """An op that gives Python values, or nothing at all, is called for more than its outputs."""
    if isinstance(result, (tuple, list)):
        return all([part is None or isinstance(part, Tensor) for part in result])
    return isinstance(result, Tensor) or (result is None and op.written != 0)


cdef bint is_defined_in_python(Op op, list tensors) except -1:
    """Whether the call would run a built-in definition, which does nothing but call ops."""
    cdef Tensor tensor
    if op.definition is None or op.is_view or op.written or op.dynamic or op.random or not tensors:
        return False
    for tensor in tensors:
        if not backend_of(tensor.impl).is_host:
            return False
    return kernel_for(op, (<Tensor>tensors[0]).impl.type_id) is None and op.definition_calls_ops
