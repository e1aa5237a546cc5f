"""Tensors of random numbers. Every random number comes from the op `draw`."""

from cpython.number cimport PyNumber_Index
from cpython.object cimport PyObject
from libc.math cimport isfinite

from c10._tensor cimport Tensor, defined_impl
from c10.guts.dtype cimport (
    DType, Kind, default_float, dtype as dtype_object, dtype_of, is_complex, is_floating,
)
from c10.guts.geometry cimport Geometry
from c10.guts.scalar cimport integer_scalar, real_scalar, scalar_fits
from c10.guts.tensor_impl cimport TensorImpl, is_tracked, shape_of
from c10.op.dispatch cimport FACTORY, FUNCTION, OUT, Op, dispatch
from c10.op.random cimport Generator
from c10.op.registry cimport BackendBase, allocate, backend_of, find_backend
from c10.op.shapes cimport load_sizes
from c10.op.state cimport thread_state
from c10.op.tensor.copy cimport dispatch_copy

from c10.guts.limits import finfo
from c10.op.declare import CONSTANT, declarer, ops, structured
from c10.op.random import follows_pytorch, journals, reserve
from c10.op.transforms import BY_FUNCTION, GENERAL

cdef enum:
    CHEAP_COPY = 1024  # elements; copying fewer takes less time than a call with out=


cdef int check_distribution(str name, first, second, int dtype) except -1:
    cdef double a = first, b = second
    cdef bint valid
    if name == "integers" or name == "permutation":
        if not (isinstance(first, int) and isinstance(second, int)):
            raise TypeError(f"{name}: expected integer bounds, got {first} and {second}")
        if name == "integers" and first > second:
            raise RuntimeError(f"{name}: expected low < high, got {first} and {second + 1}")
        valid = -1 < a and b < 2 if dtype == DType.BOOL else (
            scalar_fits(integer_scalar(first, Kind.INTEGRAL), dtype)
            and scalar_fits(integer_scalar(second, Kind.INTEGRAL), dtype)
        )
        if name == "permutation" and is_floating(dtype):
            valid = b * finfo(dtype_of(dtype)).eps <= 2  # larger integers are not all representable
        if not valid:
            raise RuntimeError(
                f"{name}: expected values that {dtype_of(dtype)} can hold, got {first} to {second}"
            )
    elif name == "bernoulli":
        if not 0 <= a <= 1:
            raise RuntimeError(f"bernoulli: expected a probability from 0 to 1, got {first}")
    elif not is_floating(dtype):
        raise NotImplementedError(f"{name}: expected a floating dtype, got {dtype_of(dtype)}")
    elif name == "normal":
        if not b >= 0:
            raise RuntimeError(f"normal: expected a std of zero or more, got {second}")
    elif name == "uniform":
        valid = a <= b and isfinite(b - a) and scalar_fits(real_scalar(max(-a, b, b - a)), dtype)
        if not valid:
            raise RuntimeError(
                f"uniform: expected a range that {dtype_of(dtype)} can hold, got {a} to {b}"
            )
    elif name != "exponential":
        raise ValueError(f"draw: expected the name of a distribution, got {name!r}")
    elif not a > 0:
        raise RuntimeError(f"exponential: expected a positive rate, got {first}")
    return 0


cdef dict open_journals = journals


@structured(
    forms=OUT,
    random=True,
    derivative=CONSTANT,
    kernel_parameters="out distribution first second generator",
    sample=lambda make, n: ((n, n), "normal", 0.0, 1.0, dtype_of(DType.FLOAT32), None, None),
    complex=GENERAL, uints=BY_FUNCTION,
)
def draw(
    size: Ints, distribution: str, first: Number, second: Number, dtype: dtype,
    device: Device | None, generator,
) -> Launch:
    """Random numbers from the distribution that is named.

    The rule has checked `first` and `second`, which are, for each distribution:
    "uniform": the bounds. "normal": the mean and the standard deviation. "exponential": the rate,
    and nothing. "bernoulli": the probability, and the value that stands for success. "integers"
    and "permutation": the least and the greatest value.
    """
    cdef Geometry geometry
    cdef int code = (<dtype_object?>dtype).code
    if generator is not None and not isinstance(generator, Generator):
        raise TypeError(f"{distribution}: expected a Generator, got {type(generator).__name__}")
    check_distribution(distribution, first, second, code)
    load_sizes(&geometry, size, distribution)
    out = allocate(find_backend(device), code, &geometry, distribution)
    return out, distribution, first, second, reserve(generator) if open_journals else generator


cdef Op draw_op = draw


def _declare_sampler(body, **declaration) -> Op:
    """Declare a composite op over `draw`. Autograd and modes see only the ops inside it."""
    cdef Op op = Op(body, **declaration)
    op.random = True
    return op


sampler = declarer(_declare_sampler)


cdef object draw_unsigned = None  # loads on first use


cdef object draw_for(dtype_object dtype):
    """What draws a dtype that is not basic. A diversion would cost more than a small draw."""
    global draw_unsigned
    if dtype.code not in (DType.UINT16, DType.UINT32, DType.UINT64):
        return draw.complex_definition() if is_complex(dtype.code) else draw
    if draw_unsigned is None:
        from c10.op.unsigned import draw as draw_unsigned
    return draw_unsigned


cdef Tensor drawn(tuple size, str distribution, first, second, dtype, device, generator):
    cdef PyObject* args[7]
    if dtype is None:
        dtype = dtype_of(default_float)
    elif not dtype.is_basic:
        return draw_for(dtype)(size, distribution, first, second, dtype, device, generator)
    args[0], args[1], args[2] = <PyObject*>size, <PyObject*>distribution, <PyObject*>first
    args[3], args[4], args[5] = <PyObject*>second, <PyObject*>dtype, <PyObject*>device
    args[6] = <PyObject*>generator
    return dispatch(draw_op, args)


cdef Tensor drawn_for(Tensor target, str distribution, first, second, dtype, generator):
    """`draw` in the shape of `target`. PyTorch's streams depend on its layout too."""
    cdef TensorImpl impl = target.impl
    device = backend_of(impl).device
    if impl.contiguous or not follows_pytorch(generator, device):
        return drawn(shape_of(impl), distribution, first, second, dtype, device, generator)
    from c10.op.create._in_order import in_memory_order
    return in_memory_order(target, distribution, first, second, dtype, generator)


cpdef Tensor draw_like(
    Tensor input, str distribution, first, second, generator=None, dtype=None, device=None,
    memory_format=None,
):
    """`draw`, with the shape of `input` and by default its dtype, device and layout."""
    cdef TensorImpl model = defined_impl(<Tensor?>input, distribution)
    if dtype is None:
        dtype = dtype_of(model.dtype)
    if device is None:
        device = backend_of(model).device
    if model.contiguous and memory_format is None:
        return drawn(shape_of(model), distribution, first, second, dtype, device, generator)
    out = ops.empty_like.apply((input, dtype, device, memory_format))
    return out.copy_(drawn_for(out, distribution, first, second, dtype, generator))


cpdef Tensor draw_into(Tensor input, str distribution, first, second, generator):
    """Fill `input` by `draw`."""
    cdef TensorImpl target = defined_impl(<Tensor?>input, distribution)
    cdef BackendBase backend = backend_of(target)
    size, kind = shape_of(target), dtype_of(target.dtype)
    device = backend.device
    if target.numel > CHEAP_COPY and backend.is_host and target.contiguous:
        if not is_tracked(target) or thread_state().no_grad:
            return draw(size, distribution, first, second, kind, device, generator, out=input)
    return dispatch_copy(input, drawn_for(input, distribution, first, second, kind, generator))


cdef object FORMS = FUNCTION | OUT | FACTORY


@sampler(forms=FORMS, sample=lambda make, n: ((n, n),))
def rand(
    size: VarInts, *, generator=None, dtype: dtype | None = None, device: Device | None = None
) -> Tensor:
    """Numbers drawn uniformly from [0, 1)."""
    return drawn(size, "uniform", 0.0, 1.0, dtype, device, generator)


@sampler(forms=FORMS, sample=lambda make, n: ((n, n),))
def randn(
    size: VarInts, *, generator=None, dtype: dtype | None = None, device: Device | None = None
) -> Tensor:
    """Numbers drawn from the standard normal distribution."""
    return drawn(size, "normal", 0.0, 1.0, dtype, device, generator)


@sampler(forms=FORMS, sample=lambda make, n: (0, 100, (n, n)))
def randint(
    low: int | None = None, high=None, size: Ints | None = None, *, generator=None,
    dtype: dtype | None = None, device: Device | None = None,
) -> Tensor:
    """Integers drawn uniformly from `low` (or 0) up to, but not including, `high`."""
    if size is None and isinstance(high, (tuple, list)):
        high, size = None, tuple([PyNumber_Index(length) for length in high])
    if high is None:
        low, high = 0, low
    if high is None or size is None:
        raise TypeError("randint: expected a bound and a size, got fewer arguments")
    if dtype is None:
        dtype = dtype_of(DType.INT64)
    return drawn(size, "integers", low or 0, PyNumber_Index(high) - 1, dtype, device, generator)


@sampler(forms=FORMS, sample=lambda make, n: (n * n,))
def randperm(
    n: int, *, generator=None, dtype: dtype | None = None, device: Device | None = None
) -> Tensor:
    """The integers from 0 to n - 1 in a random order."""
    if dtype is None:
        dtype = dtype_of(DType.INT64)
    return drawn((n,), "permutation", 0, max(n - 1, 0), dtype, device, generator)


@sampler(forms=FUNCTION | FACTORY)
def rand_like(
    input: Tensor, *, generator=None, dtype: dtype | None = None, device: Device | None = None,
    memory_format=None,
) -> Tensor:
    """`rand` with the shape, dtype and device of `input`."""
    return draw_like(input, "uniform", 0.0, 1.0, generator, dtype, device, memory_format)


@sampler(forms=FUNCTION | FACTORY)
def randn_like(
    input: Tensor, *, generator=None, dtype: dtype | None = None, device: Device | None = None,
    memory_format=None,
) -> Tensor:
    """`randn` with the shape, dtype and device of `input`."""
    return draw_like(input, "normal", 0.0, 1.0, generator, dtype, device, memory_format)


@sampler(forms=FUNCTION | FACTORY, sample=lambda make, n: (make(n, n), 100), group="wide")
def randint_like(
    input: Tensor,
    low: int | None = None,
    high: int | None = None,
    *,
    generator: Generator | None = None,
    dtype: dtype | None = None,
    device: Device | None = None,
    memory_format: object = None,
) -> Tensor:
    """`randint` with the shape, dtype and device of `input`."""
    if high is None:
        low, high = 0, low
    if high is None:
        raise TypeError("randint_like: expected a bound, got none")
    return draw_like(input, "integers", low or 0, high - 1, generator, dtype, device, memory_format)


cpdef Tensor drop(Tensor input, tuple size, double p, bint training, bint inplace):
    """Multiply by a mask of mean 1 that is 0 with probability `p`. No `size` means the input's."""
    if not 0 <= p <= 1:
        raise ValueError(f"dropout: expected a probability from 0 to 1, got {p}")
    if not training or p == 0:
        return input
    kind = dtype_of(defined_impl(<Tensor?>input, "dropout").dtype)
    if not is_floating(input.impl.dtype):
        raise RuntimeError(f"dropout: expected a floating tensor, got one of {kind}")
    device, scale = backend_of(input.impl).device, 1 / (1 - p) if p < 1 else 0
    if p == 1 and follows_pytorch(None, device):
        mask = 0  # PyTorch draws nothing
    elif size is None and not input.impl.contiguous and follows_pytorch(None, device):
        mask = draw_like(input, "bernoulli", 1 - p, scale)
    else:
        size = shape_of(input.impl) if size is None else size
        mask = drawn(size, "bernoulli", 1 - p, scale, kind, device, None)
    return input.mul_(mask) if inplace else input * mask
