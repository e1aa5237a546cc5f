"""The base class for backends."""

from libc.stdint cimport int64_t

from c10._tensor cimport Tensor, defined_impl
from c10.backend.buffers cimport buffer_of, new_buffer_storage
from c10.guts.storage cimport Storage
from c10.guts.tensor_impl cimport TensorImpl
from c10.op.dispatch cimport Op
from c10.op.registry cimport backend_of, find_backend

from c10.backend.fallback import run_on_host
from c10.guts.dtype import dtypes as all_dtypes
from c10.guts.type_id import TypeId
from c10.op.registry import check_new_name
from c10.op.table import declared, find_spelling


cdef class Backend(BackendBase):
    """A device: its dtypes, its storage and its kernels. Making an instance adds the device.

    `name`, `dtypes` (by default the parent's, or all) and `parent` (a backend, or its name, whose
    kernels this one inherits) are class attributes or arguments.
    """

    def __init__(self, name=None, *, dtypes=None, parent=None, type_id=None, impl_type=TensorImpl):
        if self.type_id is not None:
            raise RuntimeError(f"Backend: expected one call of __init__, got another for {self!r}")
        cls = type(self)
        name = name or cls.name
        if not isinstance(name, str):
            raise TypeError(f"Backend: expected {cls.__name__} to have a name, got none")
        check_new_name(name)
        parent = parent or getattr(cls, "parent", None)
        self.inherited = None if parent is None else <Backend?>find_backend(parent)
        if dtypes is None:
            dtypes = getattr(cls, "dtypes", getattr(self.inherited, "dtypes", all_dtypes.values()))
        dtypes = tuple(dtypes)

        self.allocates = cls.allocate is not Backend.allocate
        self.addressable = cls.copy_out is Backend.copy_out
        if self.addressable != (cls.copy_in is Backend.copy_in):
            raise TypeError(f"Backend: expected copy_in and copy_out in {cls.__name__}, got one")
        if self.inherited is not None:
            self.addressable |= self.inherited.is_host or self.inherited.addressable
        self.fallback_counts = {}
        if type_id is None:
            type_id = TypeId(f"{name.title()}Tensor", getattr(self.inherited, "type_id", None))
        vars(self).update(name=name, dtypes=dtypes, parent=self.inherited)
        BackendBase.__init__(self, name, type_id, dtypes=dtypes, impl_type=impl_type)

    def __repr__(self):
        return f"<backend {self.name}>"

    # Storage

    def allocate(self, nbytes: int):
        """Return a buffer of `nbytes` uninitialised bytes: any object, dropped when done with."""
        raise NotImplementedError(f"backend {self.name!r}: expected a method allocate(nbytes)")

    def copy_in(self, buffer, start: int, data: bytes) -> None:
        """Put `data` at byte `start`. Not needed if buffers have Python's buffer protocol."""
        memoryview(buffer).cast("B")[start:start + len(data)] = data

    def copy_out(self, buffer, start: int, nbytes: int):
        """Return `nbytes` from byte `start` on, as bytes or any dense array in host memory."""
        return memoryview(buffer).cast("B")[start:start + nbytes]

    def reallocate(self, buffer, nbytes: int, keep: int):
        """Return a buffer of `nbytes` that starts with the first `keep` bytes of this one."""
        fresh = self.allocate(nbytes)
        if keep:
            self.copy_in(fresh, 0, bytes(self.copy_out(buffer, 0, keep)))
        return fresh

    def buffer(self, Tensor tensor not None):
        """The buffer that a tensor lies in, by its `storage_offset()`, `shape` and `stride()`."""
        cdef BackendBase owner = backend_of(defined_impl(tensor, "buffer"))
        cdef Backend ancestor = <Backend?>owner
        while ancestor is not self:
            ancestor = ancestor.inherited
            if ancestor is None:
                raise RuntimeError(f"buffer: expected a tensor on {self.name}, got {owner.name}")
        return buffer_of(tensor.impl.storage)

    cdef Storage new_storage(self, int64_t nbytes, bint defer):
        if self.allocates or self.inherited is None:
            return new_buffer_storage(self, nbytes, self.addressable)
        return self.inherited.new_storage(nbytes, defer)

    # Kernels

    def register(self, op, kernel=None, *, replaceable=False):
        """Give an op, or the op of that name, a kernel here. Without `kernel`, a decorator.

        A kernel returns NotImplemented to leave a call to the op's definition. If it is
        `replaceable`, a plan may do the op's work by its role and not call the kernel.
        """
        if self.type_id is None:
            raise RuntimeError("register: expected a backend whose Backend.__init__ has run")
        op = find_spelling(op, "register") if isinstance(op, str) else op
        if not isinstance(op, Op):
            raise TypeError(f"register: expected an op or its name, got {op!r}")
        if kernel is None:
            return lambda kernel: self.register(op, kernel, replaceable=replaceable)
        return op.register(self.type_id, kernel, replaceable=replaceable)

    def fallback(self, op):
        """The kernel for an op that has none registered, or None to leave it to its definition.

        Asked once for each op. By default, primitives that draw random numbers run on the CPU, as
        do all others if `cpu_fallback` is set.
        """
        if self.is_host or not (op.is_primitive and (op.random or self.falls_back)):
            return None if self.inherited is None else self.inherited.fallback(op)

        def cpu_fallback(*args):
            self.fallback_counts[op.name] = self.fallback_counts.get(op.name, 0) + 1
            return run_on_host(op, args, self.device)

        return cpu_fallback

    @property
    def cpu_fallback(self) -> bool:
        """Whether primitives without a kernel run on the CPU, counted in `fallback_counts`."""
        return self.falls_back

    @cpu_fallback.setter
    def cpu_fallback(self, bint enabled):
        self.falls_back = enabled
        for op in declared():
            op.forget_kernels()
