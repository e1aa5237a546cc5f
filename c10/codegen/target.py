"""What the generator needs to know of a device, and the dialects that it can print."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from c10.guts.dtype import dtype


class Dialect(NamedTuple):
    """`prelude` defines the types, macros and functions that all generated source relies on."""

    prelude: str
    warp: int  # threads that can exchange registers
    # Whether an address is a position in a buffer that is passed apart. See Note [Addresses].
    passes_buffers: bool


class Target(NamedTuple):
    dialect: Dialect
    threads: int  # in a block: a power of 4, or 1 for plain C
    units: int  # blocks that the device runs side by side, at one to each of its cores
    unroll: int  # elements that a thread loads before it waits for the first
    argument_bytes: int  # the most that one kernel can take
    widest_float: dtype
    # Whether a BLAS should take `batch` products of (m, k) by (k, n): f(dtype, batch, m, n, k).
    prefers_library: Callable[[dtype, int, int, int, int], bool] = lambda *product: False
    # Whether two groups that can share a kernel should: f(first, second, joined).
    prefers_joined: Callable[[Any, Any, Any], bool] = lambda *groups: True


CUDA = Dialect(
    r"""
typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64;
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32;
typedef unsigned long long u64;
#define KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads)
#define FUNCTION static __device__ inline
#define UNROLL _Pragma("unroll")
#define GLOBAL
#define SHARED __shared__ __attribute__((aligned(16)))
#define THREAD threadIdx.x
#define BLOCK blockIdx.x
#define BARRIER __syncthreads()
#define FENCE __threadfence()
#define SHUFFLE(value, distance) __shfl_xor_sync(~0u, value, distance)
#define ADDRESS(type, address, buffer) ((type*)(address))
#define ATOMIC_INCREMENT(place) atomicAdd(place, 1u)
#define ATOMIC_SWAP_u32 atomicCAS
#define ATOMIC_SWAP_u64 atomicCAS
#define ATOMIC_ADD_float atomicAdd
#define ATOMIC_ADD_double atomicAdd
#define ATOMIC_ADD_i32 atomicAdd
#define ATOMIC_ADD_i64(place, value) atomicAdd((u64*)(place), (u64)(value))
#define high_u32 __umulhi
#define high_u64 __umul64hi
#define as_float __uint_as_float
#define as_uint __float_as_uint
#define as_double __longlong_as_double
#define as_ulong (u64)__double_as_longlong
FUNCTION float from_float16(u16 bits) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
}
FUNCTION u16 to_float16(float x) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}
""",
    warp=32,
    passes_buffers=False,
)

# Note [Addresses]
# OpenCL 1.2 has buffer objects and no pointers. So there an address is a buffer's number times
# 2**ADDRESS_BITS, plus a position that starts in the middle of that range. The runtime passes the
# buffer after the other arguments, and the kernel adds the position.
ADDRESS_BITS = 42
MIDDLE = 1 << ADDRESS_BITS - 1

OPENCL = Dialect(
    rf"""
#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#ifdef cl_khr_int64_base_atomics
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#endif
typedef char i8; typedef short i16; typedef int i32; typedef long i64;
typedef uchar u8; typedef ushort u16; typedef uint u32; typedef ulong u64;
#define KERNEL(threads) __kernel __attribute__((reqd_work_group_size(threads, 1, 1))) void
#define FUNCTION static inline
#define UNROLL _Pragma("unroll")
#define GLOBAL __global
#define SHARED __local __attribute__((aligned(16)))
#define THREAD ((int)get_local_id(0))
#define BLOCK ((int)get_group_id(0))
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define FENCE mem_fence(CLK_GLOBAL_MEM_FENCE)
#define ADDRESS(type, address, buffer) \
    ((__global type*)(buffer + ((i64)(address & {2 * MIDDLE - 1}L) - {MIDDLE}L)))
#define ATOMIC_INCREMENT atomic_inc
#define ATOMIC_SWAP_u32 atomic_cmpxchg
#define ATOMIC_SWAP_u64 atom_cmpxchg
#define ATOMIC_ADD_i32 atomic_add
#define high_u32 mul_hi
#define high_u64 mul_hi
FUNCTION float from_float16(u16 bits) {{ return vload_half(0, (const __private half*)&bits); }}
FUNCTION u16 to_float16(float x) {{
    u16 bits;
    vstore_half_rte(x, 0, (__private half*)&bits);
    return bits;
}}
""",
    warp=1,
    passes_buffers=True,
)
