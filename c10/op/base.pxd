# The Op object. `args` is always one bound value for each parameter of the op's signature.

from cpython.object cimport PyObject

from c10._tensor cimport Tensor
from c10.guts.dtype cimport DType
from c10.guts.iter_args cimport IterArgs, iter_args, next_arg
from c10.op.binding cimport Signature

cdef enum:
    COMPLEX_DTYPES = 1 << <int>DType.COMPLEX64 | 1 << <int>DType.COMPLEX128

# Where an op shows: flags for `forms`.
cdef enum:
    FUNCTION = 1  # c10.name
    METHOD = 2  # t.name
    INPLACE = 4  # name_, wherever name is
    OUT = 8  # takes out=
    FACTORY = 16  # takes requires_grad=, pin_memory= and layout=
    NN = 32  # c10.nn.functional.name
    LINALG = 64  # c10.linalg.name, less a leading "linalg_"


# The base class is the composite family: its body calls other ops. The other families subclass it.
cdef class Op:
    cdef void* vectorcall
    cdef dict __dict__
    cdef readonly str name
    cdef readonly Signature signature
    cdef readonly object body  # the function that it was declared with
    cdef readonly object definition
    cdef readonly object derivative
    cdef readonly object role  # see c10/op/roles.py
    cdef readonly int forms
    cdef readonly bint transparent  # autograd and modes see only the ops inside it
    cdef readonly bint is_view
    cdef readonly bint random  # each run draws afresh
    cdef readonly bint dynamic  # the shape of its result, or a Python result, depends on the data
    cdef readonly tuple returns  # the names of its results, or None
    cdef bint holds  # see Note [Holds]
    cdef unsigned int written  # a bit for each parameter that it writes to
    cdef object front  # the function given to `overload`, or None
    cdef Signature front_signature
    cdef bint always_front
    # A call with `fewest` to `most` positional arguments skips binding if none needs converting.
    cdef int fewest
    cdef int most
    cdef Op in_place_form
    cdef readonly Op functional  # of an in-place form, the op that it is a form of; else None
    cdef readonly dict kernels  # by type id
    cdef dict resolved  # by type id: the kernel to use, or None for the definition
    cdef int recent_id  # the type id that was last looked up, or -1, and what was found
    cdef object recent_kernel
    cdef object result_type
    # A bit for each dtype that it admits: on any device, and when all its tensors are on the host.
    cdef unsigned int admitted
    cdef unsigned int admitted_on_host
    cdef readonly bint may_divert  # false if it is transparent to every dtype
    cdef readonly bint holomorphic  # its derivative serves complex tensors; see the keyword
    cdef public object formula  # `derivative` as autograd has parsed it

    # Check the arguments and compute the result.
    cdef object run(self, PyObject** args)
    # As `run`, but if the result can go straight to `out`, put it there and return `out`.
    cdef object run_into(self, PyObject** args, Tensor out)
    # Check the arguments and compute the result from the definition.
    cdef object decompose(self, PyObject** args)
    # A tuple of results as the op's named tuple, if it has one.
    cdef object name_results(self, results)

# The dispatcher fills these: the vectorcall function of every op, and the body of `Op.apply`.
cdef void* call_slot
cdef object (*apply_slot)(Op op, PyObject** args, Py_ssize_t count, PyObject* out)
# Changes when a kernel or a definition does, so that a plan made before then can be told stale.
cdef Py_ssize_t kernel_epoch

cdef Op in_place_of(Op op)
cdef unsigned int dtypes_named(Op op, PyObject** args) noexcept
cdef tuple args_tuple(PyObject** args, Py_ssize_t count)
# `begin_write` for each tensor that the op declares as mutated.
cdef int begin_writes(Op op, PyObject** args) except -1
cdef object find_kernel(Op op, int type_id)


cdef inline object kernel_for(Op op, int type_id):
    """The kernel for a type id, or None if the definition is to run."""
    return op.recent_kernel if op.recent_id == type_id else find_kernel(op, type_id)


cdef inline IterArgs tensors_in(Op op, PyObject** args) noexcept:
    return iter_args(args, op.signature.with_tensors, Tensor)


cdef inline unsigned int dtypes_of_tensors(Op op, PyObject** args) noexcept:
    cdef IterArgs walk = tensors_in(op, args)
    cdef unsigned int found = 0
    while next_arg(&walk):
        found |= 1U << (<Tensor>walk.current).impl.dtype
    return found
