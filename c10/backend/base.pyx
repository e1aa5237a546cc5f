"""The base class for backends."""

from libc.stdint cimport int64_t

from c10._tensor cimport Tensor, defined_impl
from c10.backend.buffers cimport buffer_of, new_buffer_storage
from c10.guts.storage cimport Storage
from c10.guts.tensor_impl cimport TensorImpl
from c10.op.dispatch cimport Op
from c10.op.pointwise cimport Pointwise
from c10.op.registry cimport backend_of, find_backend

from c10.backend.fallback import run_on_host
from c10.guts.dtype import dtypes as all_dtypes
from c10.guts.type_id import TypeId
from c10.op.contracts import check_kernel
from c10.op.registry import check_new_name
from c10.op.table import declared, find_spelling, ops


cdef bint is_elementwise(Op op) except -1:
    return isinstance(op, Pointwise) or op is ops.copy_


cdef class Backend(BackendBase):
    """A device: its dtypes, its storage and its kernels. Making an instance adds the device.

    `name`, `dtypes` (by default the parent's, or the basic ones) and `parent` (a backend, or its
    name, whose kernels this one inherits) are class attributes or arguments. An `index` says which
    of several devices of that name this one is.
    """

    is_accelerator = False  # whether `c10.accelerator` may pick it
    takes_numbers = False  # whether pointwise kernels get numbers as they are, not as tensors

    def __init__(
        self, name=None, *, dtypes=None, parent=None, index=None, type_id=None, impl_type=TensorImpl
    ):
        if self.type_id is not None:
            raise RuntimeError(f"Backend: expected one call of __init__, got another for {self!r}")
        cls = type(self)
        name = name or cls.name
        if not isinstance(name, str):
            raise TypeError(f"Backend: expected {cls.__name__} to have a name, got none")
        check_new_name(name, index)
        parent = parent or getattr(cls, "parent", None)
        self.inherited = None if parent is None else <Backend?>find_backend(parent)
        if dtypes is None:
            basic = [dtype for dtype in all_dtypes.values() if dtype.is_basic]
            dtypes = getattr(cls, "dtypes", getattr(self.inherited, "dtypes", basic))
        dtypes = tuple(dtypes)

        self.allocates = cls.allocate is not Backend.allocate
        self.addressable = cls.copy_out is Backend.copy_out
        if self.addressable != (cls.copy_in is Backend.copy_in):
            raise TypeError(f"Backend: expected copy_in and copy_out in {cls.__name__}, got one")
        if self.inherited is not None:
            self.addressable |= self.inherited.is_host or self.inherited.addressable
        self.fallback_counts = {}
        self.tally = dict.fromkeys(("launches", "uploads", "downloads"), 0)
        if type_id is None:
            type_id = TypeId(f"{name.title()}Tensor", getattr(self.inherited, "type_id", None))
        vars(self).update(name=name, dtypes=dtypes, parent=self.inherited)
        BackendBase.__init__(self, name, type_id, dtypes=dtypes, index=index, impl_type=impl_type)
        if self.takes_numbers:
            from c10.backend.numbers import scalar_by_copy
            ops.scalar_tensor.register(self.type_id, scalar_by_copy, replaceable=True)

    def __repr__(self):
        return f"<backend {self.device}>"

    # The device

    def make_device(self, index: int):
        """A new backend for another of `device_count()` devices, made with `index=index`."""
        raise NotImplementedError(f"backend {self.name!r}: expected a method make_device(index)")

    def properties(self) -> dict:
        """The hardware's "name", and such of PyTorch's other device properties as it has."""
        return {"name": self.name}

    def synchronize(self) -> None:
        """Wait for all work so far, and raise any error that it found in its data."""

    def counts(self) -> dict:
        """The "launches", "uploads" and "downloads" so far, which the profiler reads."""
        return dict(self.tally)

    def memory_stats(self) -> dict:
        """Under PyTorch's keys, such as "allocated_bytes.all.current", what it knows."""
        return {}

    def reset_peak_memory_stats(self) -> None:
        """Start the peaks again from the present."""

    def empty_cache(self) -> None:
        """Give back the memory that it keeps for later tensors."""

    def set_deterministic(self, enabled: bool) -> None:
        """Hear of `c10.use_deterministic_algorithms`."""

    def lowering(self):
        """The `c10.ir.lowering.Lowering` that plans offer their work to, or None."""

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

    def lend(self, tensor, stream) -> None:
        """A tensor is being exported: make the consumer's stream, unless -1, wait for its data."""
        self.synchronize()

    def borrow(self, address: int, nbytes: int, owner, readonly: bool):
        """A tensor of bytes on another library's memory, which keeps `owner` alive.

        Later work must wait for what is on the device's default stream now.
        """
        raise BufferError(f"from_dlpack: expected a device that can share memory, got {self.name}")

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
        if is_elementwise(op):  # before a wrapper hides its parameters
            check_kernel(op, kernel, ())
        op.register(self.type_id, self.as_kernel(op, kernel), replaceable=replaceable)
        return kernel

    def as_kernel(self, op, function):
        """A function as `register` would install it, for `fallback` to return."""
        if not (self.takes_numbers and callable(function) and is_elementwise(op)):
            return function
        from c10.backend.numbers import NumberKernel
        return NumberKernel(op, function)

    def fallback(self, op):
        """The kernel for an op that has none registered, or None to leave it to its definition.

        Asked once for each op. By default, primitives that draw random numbers run on the CPU, as
        do all others if `cpu_fallback` is set.
        """
        if self.is_host or not (op.is_primitive and (op.random or self.falls_back)):
            return None if self.inherited is None else self.inherited.fallback(op)
        return self.on_cpu(op)

    def on_cpu(self, op):
        """A kernel that runs the op on the CPU, and counts that in `fallback_counts`."""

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
