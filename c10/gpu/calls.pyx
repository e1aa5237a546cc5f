"""Eager kernels. Each describes its call, and runs the program that it keeps for that description.

A description holds dtypes, sizes, strides and plain arguments. It leaves out the numbers that a
program takes afresh on each run, unless a definition turns out to branch on them.
"""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from cpython.object cimport PyObject
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from c10._tensor cimport Tensor, wrap
from c10.gpu.memory cimport BlockCache, DeviceStorage
from c10.gpu.program cimport Program
from c10.guts.dtype cimport default_float, dtype, dtype_of
from c10.guts.overlap cimport may_overlap, same_elements
from c10.guts.tensor_impl cimport TensorImpl, dim_of, sizes_of, strides_of
from c10.op.dispatch cimport Op, args_tuple
from c10.op.pointwise cimport PointwiseKernel
from c10.op.reduction cimport ReductionCall, ReductionKernel

from c10.op.random import Generator

cdef enum:
    LOCAL_WORDS = 96
    MAX_PROGRAMS = 2048  # for one op

cdef enum Tag:
    TENSOR = -100
    SEQUENCE
    INTEGER
    REAL
    NUMBER
    OTHER


@cython.final
@cython.freelist(4)
cdef class Description:
    cdef int64_t local[LOCAL_WORDS]
    cdef int64_t* words
    cdef Py_ssize_t count, capacity
    cdef BlockCache blocks  # of the first tensor
    cdef int written  # how many of the first tensors may be written to
    cdef bint is_usable
    cdef readonly list tensors, numbers

    def __cinit__(self):
        self.words, self.capacity, self.is_usable = self.local, LOCAL_WORDS, True
        self.tensors, self.numbers = [], []

    def __dealloc__(self):
        if self.words != self.local:
            PyMem_Free(self.words)

    cdef inline int put(self, int64_t word) except -1:
        if self.count == self.capacity:
            self.grow()
        self.words[self.count] = word
        self.count += 1
        return 0

    cdef int grow(self) except -1:
        cdef bint is_local = self.words == self.local
        cdef void* words = PyMem_Realloc(NULL if is_local else self.words, 16 * self.capacity)
        if words == NULL:
            raise MemoryError
        if is_local:
            memcpy(words, self.local, sizeof(self.local))
        self.words, self.capacity = <int64_t*>words, 2 * self.capacity
        return 0

    cdef int alias_of(self, Py_ssize_t at) noexcept:
        """The position of an earlier tensor that is written to and is this one, or -1."""
        cdef TensorImpl earlier, impl = (<Tensor>self.tensors[at]).impl
        cdef int i
        for i in range(min(at, self.written)):
            earlier = (<Tensor>self.tensors[i]).impl
            if earlier.storage is impl.storage and may_overlap(earlier, impl):
                self.is_usable &= same_elements(earlier, impl)
                return i
        return -1

    def aliases(self) -> list:
        return [self.alias_of(at) for at in range(len(self.tensors))]

    cdef int add_tensor(self, Tensor tensor) except -1:
        cdef TensorImpl impl = tensor.impl
        cdef int i
        if type(impl.storage) is not DeviceStorage:
            self.is_usable = False
        elif self.blocks is None:
            self.blocks = (<DeviceStorage>impl.storage).blocks
        else:
            self.is_usable &= self.blocks is (<DeviceStorage>impl.storage).blocks
        self.tensors.append(tensor)
        self.put(TENSOR)
        self.put(impl.dtype | dim_of(impl) << 8 | (self.alias_of(len(self.tensors) - 1) + 1) << 16)
        for i in range(dim_of(impl)):
            self.put(sizes_of(impl)[i])
            self.put(strides_of(impl)[i])
        return 0

    cdef int add(self, value, bint is_variable) except -1:
        """With `is_variable`, a number is left out. The same rule is in `Planner.values`."""
        cdef double real
        if isinstance(value, Tensor):
            return self.add_tensor(<Tensor>value)
        if is_variable or type(value) is Generator:
            self.numbers.append(value)
            return self.put(NUMBER)
        if type(value) is int:
            self.put(INTEGER)
            return self.put(value)
        if type(value) is float:
            real = value
            self.put(REAL)
            return self.put((<int64_t*>&real)[0])
        if isinstance(value, (tuple, list)):
            self.put(SEQUENCE)
            self.put(len(value))
            for item in value:
                self.add(item, False)
            return 0
        self.put(OTHER)
        if value is None or value is True or value is False or type(value) is dtype:
            return self.put(<int64_t><PyObject*>value)
        return self.put(codes.setdefault(value, len(codes)))

cdef dict codes = {}  # for the few strings that ops take


@cython.final
cdef class Programs:
    """One op's programs on one device. `planner.plan` makes them."""

    cdef readonly Op op
    cdef object planner
    cdef dict known
    cdef BlockCache blocks

    def __cinit__(self, Op op not None, planner, BlockCache blocks):
        self.op, self.planner, self.known, self.blocks = op, planner, {}, blocks

    def clear(self) -> None:
        self.known = {}

    cdef object find(self, Description call):
        """A Program; False if the definition is to run; or None if the call is new."""
        if not call.is_usable or call.blocks is not self.blocks:
            return False
        call.put(default_float)
        found = self.known.get(PyBytes_FromStringAndSize(<char*>call.words, 8 * call.count))
        if type(found) is not tuple:
            return found
        fixed, by_values = found
        return by_values.get(values_at(call, fixed))

    cdef object learn(self, Description call, tuple args, tuple variables, compute):
        key = PyBytes_FromStringAndSize(<char*>call.words, 8 * call.count)
        fixed, by_values = self.known.get(key, ((), None))
        program, now_fixed = self.planner.plan(self.op, call, args, variables, fixed, compute)
        if len(self.known) >= MAX_PROGRAMS:
            self.known = {}
        if not now_fixed:
            self.known[key] = program
            return program
        if now_fixed != fixed or len(by_values) >= MAX_PROGRAMS:
            by_values = {}
        by_values[values_at(call, now_fixed)] = program
        self.known[key] = now_fixed, by_values
        return program


cdef tuple values_at(Description call, tuple positions):
    # 0.0 and -0.0 are equal, and NaN is equal to nothing, so those are known by their text.
    cdef list values = [call.numbers[at] for at in positions]
    return tuple([x if x == x and x != 0 else repr(x) for x in values])


cdef inline bint run(program, Description call) except -1:
    if program is False:
        return False
    (<Program>program).run(call.tensors, call.numbers)
    return True


@cython.final
cdef class PointwisePrograms(PointwiseKernel):
    cdef readonly Programs programs

    def __cinit__(self, Programs programs not None):
        self.programs = programs

    cdef bint launch(self, TensorImpl out, PyObject** operands, int count, int compute) except -1:
        cdef Description call = Description.__new__(Description)
        cdef int i
        if not out.numel:
            return True
        call.written = 1
        call.add_tensor(wrap(out))
        call.put(compute)
        for i in range(count):
            call.add(<object>operands[i], True)
        program = self.programs.find(call)
        if program is None:
            args = (call.tensors[0], *args_tuple(operands, count))
            program = self.programs.learn(call, args, (True,) * len(args), dtype_of(compute))
        return run(program, call)


@cython.final
cdef class ReductionPrograms(ReductionKernel):
    cdef readonly Programs programs

    def __cinit__(self, Programs programs not None):
        self.programs = programs

    cdef bint launch(
        self, TensorImpl first, TensorImpl second, TensorImpl input, ReductionCall* checked
    ) except -1:
        cdef Description call = Description.__new__(Description)
        cdef int i, count = self.programs.op.signature.count
        results = (wrap(first),) if second is None else (wrap(first), wrap(second))
        call.add(results, False)
        for i in range(count):
            call.add(<object>checked.args[i], False)
        program = self.programs.find(call)
        if program is None:
            args = (results, *args_tuple(checked.args, count))
            program = self.programs.learn(call, args, (False,) * len(args), None)
        return run(program, call)


@cython.final
cdef class FunctionPrograms:
    """The kernel of a structured op, or of an op that only updates its arguments."""

    cdef readonly Programs programs
    cdef bint is_update

    def __cinit__(self, Programs programs not None):
        self.programs, self.is_update = programs, type(programs.op) is Op

    def __call__(self, *args):
        cdef Description call = Description.__new__(Description)
        call.written = len(args) if self.is_update else 1
        for arg in args:
            call.add(arg, self.is_update and type(arg) is float)
        program = self.programs.find(call)
        if program is None:
            variables = tuple([self.is_update and type(arg) is float for arg in args])
            program = self.programs.learn(call, args, variables, None)
        if not run(program, call):
            return NotImplemented
        return args[0] if self.is_update else None
