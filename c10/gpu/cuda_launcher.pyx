"""The calls of CUDA's driver and of cuBLAS that are made for each launch, through pointers.

They keep the GIL, so a launch's arguments can't change between being filled and being copied.
"""

cimport cython
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcmp, memcpy

from c10.gpu.program cimport Launch, Launcher, Program

from c10.backend.settings import matmul

cdef enum:
    MAX_REPLAYS = 8  # for one program
    # cudaDataType, cublasComputeType_t and cublasGemmAlgo_t
    REAL_32F = 0
    REAL_64F = 1
    COMPUTE_32F = 68
    COMPUTE_64F = 70
    COMPUTE_TF32 = 77
    ANY_ALGORITHM = -1

cdef struct Matrix:
    void* data
    int64_t is_transposed, pitch, batch_stride

# Row-major out = left @ right.
cdef struct Product:
    int64_t batch, m, n, k, data_type
    Matrix left, right, out

# CUDA_KERNEL_NODE_PARAMS_v2
cdef struct NodeParameters:
    void* function
    unsigned int grid[3]
    unsigned int block[3]
    unsigned int shared_bytes
    void** arguments
    void** extra
    void* kernel
    void* context

ctypedef unsigned int count
ctypedef int (*LaunchKernel)(
    void*, count, count, count, count, count, count, count, void*, void**, void**
) noexcept
ctypedef int (*Gemm)(
    void*, int, int, int, int, int, const void*, const void*, int, int, long long, const void*,
    int, int, long long, const void*, void*, int, int, long long, int, int, int,
) noexcept
ctypedef int (*GetPointer)(void**) noexcept
ctypedef int (*TakePointer)(void*) noexcept
ctypedef int (*TakePointers)(void*, void*) noexcept
ctypedef int (*SetNode)(void*, void*, const NodeParameters*) noexcept


@cython.final
cdef class Replay:
    """A program as a CUDA graph, with the arguments that each of its nodes has now."""

    cdef void* graph
    cdef list nodes, arguments
    cdef object owner  # destroys the graph

    def __cinit__(self, size_t graph, list nodes, list arguments, owner):
        self.graph, self.nodes, self.arguments, self.owner = <void*>graph, nodes, arguments, owner


cdef class CudaLauncher(Launcher):
    """A subclass sets the addresses, and gives `check`, `check_blas` and `capture`."""

    cdef public size_t context, stream, blas, gemm
    cdef public size_t launch_kernel, launch_graph, set_node, get_context, push_context, pop_context
    cdef public unsigned int threads

    cdef int submit(self, Program program, const uint64_t* addresses, list numbers) except -1:
        cdef Launch launch
        cdef void* current = NULL
        (<GetPointer>self.get_context)(&current)
        if current != <void*>self.context:
            self.check((<TakePointer>self.push_context)(<void*>self.context))
        try:
            if program.replays is not None and self.replay(program, addresses, numbers):
                return 0
            for launch in program.launches:
                launch.fill(addresses, numbers)
                self.start(launch, launch.arguments, self.stream, self.blas)
        finally:
            if current != NULL and current != <void*>self.context:
                (<GetPointer>self.pop_context)(&current)
        return 0

    cpdef int start(self, Launch launch, bytearray arguments, size_t stream, size_t blas) except -1:
        cdef void* pointer = <char*>arguments
        cdef int status
        if launch.handle == NULL:
            if status := self.multiply(<Product*>pointer, <void*>blas, matmul.allow_tf32):
                self.check_blas(status)
        elif status := (<LaunchKernel>self.launch_kernel)(
            launch.handle, launch.blocks, 1, 1, self.threads, 1, 1, 0, <void*>stream, &pointer, NULL
        ):
            self.check(status)
        return 0

    cdef int multiply(self, const Product* p, void* blas, bint tf32) noexcept:
        """cuBLAS is column-major, so it is asked for out' = right' @ left'."""
        cdef double[2] doubles = [0, 1]
        cdef float[2] floats = [0, 1]
        cdef bint is_double = p.data_type == REAL_64F
        cdef int compute = COMPUTE_TF32 if p.data_type == REAL_32F and tf32 else COMPUTE_32F
        return (<Gemm>self.gemm)(
            blas, p.right.is_transposed, p.left.is_transposed, p.n, p.m, p.k,
            <void*>&doubles[1] if is_double else <void*>&floats[1],
            p.right.data, p.data_type, p.right.pitch, p.right.batch_stride,
            p.left.data, p.data_type, p.left.pitch, p.left.batch_stride,
            <void*>&doubles[0] if is_double else <void*>&floats[0],
            p.out.data, p.data_type, p.out.pitch, p.out.batch_stride,
            p.batch, COMPUTE_64F if is_double else compute, ANY_ALGORITHM,
        )

    cdef bint replay(self, Program program, const uint64_t* addresses, list numbers) except -1:
        """Launch the program as a graph, unless it has none yet for these products' addresses.

        The nodes of our own kernels can be given new arguments, but those of cuBLAS can't.
        """
        cdef Launch launch
        cdef Replay replay
        cdef bytearray key = bytearray((bool(matmul.allow_tf32),))
        cdef int status
        if len(program.launches) < 2:
            return False
        for launch in program.launches:
            if launch.handle == NULL:
                launch.fill(addresses, numbers)
                key += launch.arguments
        found = program.replays.get(bytes(key), False)
        if found is False:
            if len(program.replays) >= MAX_REPLAYS:
                del program.replays[next(iter(program.replays))]
            program.replays[bytes(key)] = None
            if len(key) > 1:  # Capturing takes long, so wait for these addresses to come again.
                return False
        if not found:
            for launch in program.launches:
                launch.fill(addresses, numbers)
            arguments = [bytearray(launch.arguments) for launch in program.launches]
            found = program.replays[bytes(key)] = self.capture(program.launches, arguments)
        replay = <Replay?>found
        for i in range(len(program.launches)):
            self.update(replay, i, <Launch>program.launches[i], addresses, numbers)
        if status := (<TakePointers>self.launch_graph)(replay.graph, <void*>self.stream):
            self.check(status)
        return True

    cdef int update(
        self, Replay replay, Py_ssize_t at, Launch launch, const uint64_t* addresses, list numbers
    ) except -1:
        cdef NodeParameters node
        cdef void* pointer = <char*>launch.arguments
        cdef char* before = <bytearray>replay.arguments[at]
        cdef int status
        launch.fill(addresses, numbers)
        if not memcmp(pointer, before, len(launch.arguments)):
            return 0
        node = NodeParameters(
            launch.handle, [launch.blocks, 1, 1], [self.threads, 1, 1], 0, &pointer,
            NULL, NULL, NULL,
        )
        if status := (<SetNode>self.set_node)(replay.graph, <void*><size_t>replay.nodes[at], &node):
            self.check(status)
        memcpy(before, pointer, len(launch.arguments))
        return 0
