"""The compiled part of a GPU's backend, which makes its storage."""

from libc.stdint cimport int64_t, uint64_t

from c10._tensor cimport Tensor, defined_impl, wrap
from c10.backend.base cimport Backend
from c10.gpu.memory cimport Block, BlockCache, DeviceStorage, Loan
from c10.guts.dtype cimport UINT8
from c10.guts.storage cimport Storage
from c10.guts.tensor_impl cimport unsafe_new_dense_impl


cdef class StorageBackend(Backend):
    cdef BlockCache blocks

    def __init__(self, name, BlockCache blocks not None, **options):
        self.blocks = blocks
        Backend.__init__(self, name, **options)

    cdef Storage new_storage(self, int64_t nbytes, bint defer):
        cdef DeviceStorage storage = DeviceStorage.__new__(DeviceStorage)
        storage.blocks, storage.nbytes, storage.deferred = self.blocks, nbytes, defer
        if nbytes and not defer:
            storage.block = self.blocks.take(nbytes)
        return storage

    def borrow(self, uint64_t address, int64_t nbytes, owner, bint readonly) -> Tensor:
        cdef DeviceStorage storage = self.new_storage(0, False)
        cdef Block block = Block.__new__(Block)
        block.address, block.nbytes, block.size_class = address, nbytes, -1
        block.loan = Loan(self.blocks, owner)
        storage.block, storage.nbytes = block, nbytes
        storage.borrowed, storage.readonly = True, readonly
        return wrap(
            unsafe_new_dense_impl(self.impl_type, self.dense_id, UINT8, storage, &nbytes, 1)
        )

    def lend(self, tensor, stream) -> None:
        cdef Block block = self.buffer(tensor)
        if block is not None and block.loan is None:
            block.loan = Loan(self.blocks, None)

    def check_usable(self) -> None:
        self.blocks.check_usable()

    def buffer(self, Tensor tensor not None):
        """The Block that a tensor lies in, or None if it has no bytes."""
        storage = defined_impl(tensor, "buffer").storage
        if type(storage) is not DeviceStorage or (<DeviceStorage>storage).blocks is not self.blocks:
            raise RuntimeError(f"buffer: expected a tensor on {self.device}, got {tensor.device}")
        storage.materialize()
        return (<DeviceStorage>storage).block
