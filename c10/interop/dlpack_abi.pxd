# The structures of DLPack 1.x, which are an ABI and need no header.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

cdef enum:
    MAJOR_VERSION = 1
    MINOR_VERSION = 1

cdef enum:  # device types
    CPU = 1
    CUDA = 2
    CUDA_HOST = 3
    ROCM_HOST = 11

cdef enum:  # type codes
    INT = 0
    UINT = 1
    FLOAT = 2
    BFLOAT = 4
    COMPLEX = 5
    BOOL = 6
    FLOAT8_E4M3FN = 10
    FLOAT8_E5M2 = 12

cdef enum:  # flags
    READ_ONLY = 1
    IS_COPIED = 2


cdef struct DLTensor:
    void* data
    int32_t device_type
    int32_t device_id
    int32_t ndim
    uint8_t code
    uint8_t bits
    uint16_t lanes
    int64_t* shape
    int64_t* strides  # in elements; NULL means dense
    uint64_t byte_offset


cdef struct DLManagedTensor:
    DLTensor tensor
    void* manager
    void (*deleter)(DLManagedTensor*) noexcept nogil


cdef struct DLManagedTensorVersioned:
    uint32_t major
    uint32_t minor
    void* manager
    void (*deleter)(DLManagedTensorVersioned*) noexcept nogil
    uint64_t flags
    DLTensor tensor
