"""The family of ops that have a shape rule and a kernel."""

from cpython.object cimport PyObject

cimport c10.guts.inlining  # no-cython-lint
from c10._tensor cimport Tensor
from c10.guts.array_ref cimport equals
from c10.guts.cpython cimport items_of, vectorcall
from c10.guts.iter_args cimport IterArgs, iter_args, next_arg
from c10.guts.overlap cimport may_overlap
from c10.guts.tensor_impl cimport TensorImpl, dim_of, same_sizes, strides_ref
from c10.op.dispatch cimport Op, begin_writes, kernel_for
from c10.op.registry cimport backend_of, backends
from c10.op.writing cimport begin_write

from c10.op.binding import map_tensors
from c10.op.contracts import fixed_parameters

cdef object DECLINED = NotImplemented


cdef class Structured(Op):
    """An op whose body is a rule: it checks the arguments and returns the kernel's.

    The first of those is the result, freshly allocated, or a tuple of results. The definition takes
    the rest. A rule that has the answer without a kernel returns that tensor instead.

    With `updates=True` the first is the tensor that the kernel changes: the op runs it on a copy,
    the in-place form on the tensor itself, and the definition takes it too. The copy is dense, or
    with `keeps_layout=True` laid out like the tensor.

    With `in_step=True` each element of the result depends only on the operand's at the same index,
    so the in-place form may give the kernel that operand as its result.
    """

    def __init__(self, rule, *, bint updates=False, keeps_layout=False, in_step=False, **keywords):
        self.updates, self.keeps_layout, self.in_step = updates, keeps_layout, in_step
        Op.__init__(self, rule, **keywords)

    def usual_kernel_parameters(self) -> tuple:
        names = fixed_parameters(self.definition) or self.signature.names
        return names if self.updates else ("out", *names)

    cdef object run(self, PyObject** args):
        return self.run_into(args, None)

    cdef object run_into(self, PyObject** args, Tensor out):
        ruling = self.signature.call_own(self.body, args)
        if type(ruling) is not tuple:
            return ruling
        cdef TensorImpl result = first_result(self, <tuple>ruling)
        cdef tuple launch = on_one_device(self, <tuple>ruling, result)
        kernel = kernel_for(self, result.type_id)
        if kernel is None:
            return run_definition(self, launch)

        if self.updates or out is not None:
            launch = aimed_at(self, launch, out, result)
        if self.written:
            begin_writes(self, args)
        returned = vectorcall(kernel, items_of(<PyObject*>launch), len(launch), NULL)
        if returned is DECLINED:
            return run_definition(self, on_one_device(self, <tuple>ruling, result))
        results = returned if returned is not None and self.dynamic else launch[0]
        return self.name_results(results) if type(results) is tuple else results

    cdef object decompose(self, PyObject** args):
        ruling = self.signature.call_own(self.body, args)
        return run_definition(self, <tuple>ruling) if type(ruling) is tuple else ruling


cdef object run_definition(Structured op, tuple launch):
    if op.definition is None:
        raise NotImplementedError(f"{op.name}: its kernel declined, and it has no definition")
    return op.name_results(op.definition(*(launch if op.updates else launch[1:])))


cdef inline TensorImpl first_result(Op op, tuple launch):
    if launch and type(launch[0]) is Tensor:
        return (<Tensor>launch[0]).impl
    return first_of_results(op, launch)


cdef TensorImpl first_of_results(Op op, tuple launch):
    cdef IterArgs walk = iter_args(items_of(<PyObject*>launch), min(len(launch), 1), Tensor)
    if not next_arg(&walk):
        raise TypeError(f"{op.name}: expected its rule to return the result first, got {launch!r}")
    return (<Tensor>walk.current).impl


cdef inline IterArgs operands(tuple launch) noexcept:
    return iter_args(items_of(<PyObject*>launch) + 1, len(launch) - 1, Tensor)


cdef inline tuple on_one_device(Op op, tuple launch, TensorImpl result):
    cdef IterArgs walk = operands(launch)
    while len(backends) > 2 and next_arg(&walk):  # with only the CPU, devices can't differ
        if (<Tensor>walk.current).impl.dense_id != result.dense_id:
            return moved_to(op, launch, result)
    return launch


cdef tuple moved_to(Op op, tuple launch, TensorImpl result):
    backend = backend_of(result)

    def moved(Tensor tensor):
        if tensor.impl.dense_id == result.dense_id:
            return tensor
        if dim_of(tensor.impl) or not backend_of(tensor.impl).is_host:
            raise RuntimeError(
                f"{op.name}: expected tensors on one device, got {backend.device} and "
                f"{backend_of(tensor.impl).device}"
            )
        return tensor.to(backend.device)

    return launch[:1] + map_tensors(launch[1:], moved)


cdef inline bint any_overlaps(tuple launch, TensorImpl target) noexcept:
    cdef IterArgs walk = operands(launch)
    while next_arg(&walk):
        if may_overlap((<Tensor>walk.current).impl, target):
            return True
    return False


cdef inline bint can_replace(TensorImpl out, TensorImpl result) noexcept:
    return (
        out.dense_id == result.dense_id
        and out.dtype == result.dtype
        and same_sizes(out, result)
        and (out.contiguous if result.contiguous else equals(strides_ref(out), strides_ref(result)))
    )


cdef tuple aimed_at(Structured op, tuple launch, Tensor out, TensorImpl result):
    """The launch that writes to `out` directly, where it can."""
    if op.updates:
        return update_launch(op, launch, out)
    if op.dynamic or op.raises:  # An error must leave `out` as it was.
        return launch
    if not isinstance(launch[0], Tensor) or not can_replace(out.impl, result):
        return launch
    if any_overlaps(launch, out.impl) and not (op.in_step and launch[1] is out):
        return launch
    begin_write(out.impl, op.name)
    return (out,) + launch[1:]


cdef inline tuple update_launch(Op op, tuple launch, Tensor out):
    if launch[0] is not out:
        is_dense = (<Tensor>launch[0]).impl.contiguous
        dense = launch[0] if is_dense or op.keeps_layout else launch[0].contiguous()
        return (dense.clone() if dense is launch[0] else dense,) + launch[1:]
    if any_overlaps(launch, out.impl):
        launch = read_first(launch, out.impl)
    begin_write(out.impl, op.name)
    return launch


cdef tuple read_first(tuple launch, TensorImpl target):
    return launch[:1] + map_tensors(
        launch[1:], lambda t: t.clone() if may_overlap((<Tensor>t).impl, target) else t
    )
