"""Matrix products. `bmm` is the primitive; the others reshape their operands for it."""

from libc.stdint cimport int64_t

cimport c10.guts.inlining  # no-cython-lint
from c10._tensor cimport Tensor
from c10.guts.dtype cimport DType, dtype_of, is_differentiable
from c10.guts.geometry cimport Geometry
from c10.guts.tensor_impl cimport TensorImpl, dim_of, shape_of, sizes_of
from c10.op.registry cimport allocate, backend_of
from c10.op.shapes cimport broadcast_sizes, broadcasts_to

from c10.op.declare import ALL_FORMS, FUNCTION, METHOD, NN, OUT, ops, structured
from c10.op.roles import Product
from c10.op.shapes import broadcast_shapes
from c10.op.transforms import DEFINITION, GENERAL


cdef int check_same_dtype(TensorImpl a, TensorImpl b, str op) except -1:
    if a.dtype != b.dtype:
        raise RuntimeError(
            f"{op}: expected operands of one dtype, got {dtype_of(a.dtype)} and {dtype_of(b.dtype)}"
        )
    return 0


cdef Tensor allocate_product(TensorImpl a, TensorImpl b, bint transposed, str op):
    """Allocate the result of `a @ b`, or of `a @ b.mT`."""
    cdef int a_dim = dim_of(a), b_dim = dim_of(b)
    cdef const int64_t* a_sizes = sizes_of(a)
    cdef const int64_t* b_sizes = sizes_of(b)
    cdef Geometry geometry
    if a_dim == 0 or b_dim == 0:
        raise RuntimeError(
            f"{op}: expected operands that have dimensions, got {shape_of(a)} and {shape_of(b)}"
        )
    if a_sizes[a_dim - 1] != b_sizes[b_dim - 1 if transposed or b_dim == 1 else b_dim - 2]:
        raise RuntimeError(f"{op}: the inner sizes must match, got {shape_of(a)} and {shape_of(b)}")
    check_same_dtype(a, b, op)
    if a.dtype == DType.BOOL:
        raise NotImplementedError(f"{op}: expected operands of a numeric dtype, got bool")
    geometry.dim = 0
    if a_dim > 2:
        broadcast_sizes(&geometry, a_sizes, a_dim - 2, op)
    if b_dim > 2:
        broadcast_sizes(&geometry, b_sizes, b_dim - 2, op)
    if a_dim > 1:
        geometry.sizes[geometry.dim] = a_sizes[a_dim - 2]
        geometry.dim += 1
    if b_dim > 1:
        geometry.sizes[geometry.dim] = b_sizes[b_dim - 2 if transposed else b_dim - 1]
        geometry.dim += 1
    return allocate(backend_of(a), a.dtype, &geometry, op)


cdef Tensor allocate_exact(TensorImpl a, int a_dim, TensorImpl b, int b_dim, str op):
    """As `allocate_product`, for an op that fixes the dimensions and can't broadcast."""
    if dim_of(a) != a_dim or dim_of(b) != b_dim:
        raise RuntimeError(
            f"{op}: expected {a_dim}-d and {b_dim}-d operands, got {shape_of(a)} and {shape_of(b)}"
        )
    if a_dim == 3 and sizes_of(a)[0] != sizes_of(b)[0]:
        raise RuntimeError(f"{op}: the batch sizes must match, got {shape_of(a)} and {shape_of(b)}")
    return allocate_product(a, b, False, op)


cdef int check_addend(TensorImpl addend, TensorImpl out, str op) except -1:
    if not broadcasts_to(addend, out):
        raise RuntimeError(
            f"{op}: expected an addend that broadcasts to {shape_of(out)}, got {shape_of(addend)}"
        )
    return check_same_dtype(addend, out, op)


cdef tuple added_launch(Tensor out, Tensor addend, a, b, beta, alpha, str op):
    check_addend(addend.impl, out.impl, op)
    if not is_differentiable(out.impl.dtype):
        beta, alpha = int(beta), int(alpha)
    # With beta 0 the addend is not read, so a NaN in it does not spread.
    return out, a, b, addend if beta else None, beta, alpha


cdef inline object as_rows(Tensor tensor):
    cdef int dim = dim_of(tensor.impl)
    return tensor if dim == 2 else tensor.unsqueeze(0) if dim == 1 else tensor.flatten(0, -2)


cdef inline object scaled(tensor, factor):
    return tensor if factor == 1 else tensor * factor


def _left_gradient(grad, Tensor right, int left_dim):
    if dim_of(right.impl) == 1:
        return grad.unsqueeze(-1) * right
    if left_dim == 1:
        return matmul(right, grad.unsqueeze(-1)).squeeze(-1)
    return matmul(grad, ops.transpose(right, -1, -2))


def _right_gradient(grad, Tensor left, tuple right_strides):
    cdef int right_dim = len(right_strides)
    if dim_of(left.impl) == 1:
        return grad * left if right_dim == 1 else left.unsqueeze(-1) * grad.unsqueeze(-2)
    if right_dim == 1:
        return matmul(grad.flatten(), as_rows(left))
    if right_dim > 2:
        return matmul(ops.transpose(left, -1, -2), grad)
    # Give a transposed weight's gradient the weight's layout, so that `.grad` needs no copy.
    if right_strides[0] == 1:
        return matmul(as_rows(grad).t(), as_rows(left)).t()
    return matmul(as_rows(left).t(), as_rows(grad))


def _batched_product(*dims):
    """The batching rule of a product whose factors have these numbers of dimensions, or any."""

    def rule(level, op, args):
        a, b = args
        if not (a.ndim and b.ndim) or dims not in ((), (a.ndim, b.ndim)):
            raise RuntimeError(f"{op.name}: expected factors that fit, got {a.shape} and {b.shape}")
        if not level.has(b) and b.ndim <= 2:
            return level.batched(level.physical(a) @ b)
        if not level.has(a) and a.ndim <= 2 and b.ndim == 1:
            return level.batched(level.physical(b) @ a.t())
        rows = a.unsqueeze(0) if a.ndim == 1 else a
        columns = b.unsqueeze(1) if b.ndim == 1 else b
        count = max(rows.ndim, columns.ndim)
        left, right = level.aligned(rows, count), level.aligned(columns, count)
        # An outer product, as in the gradient of a layer for one example, needs no sum.
        product = left * right if rows.size(-1) == columns.size(-2) == 1 else left @ right
        product = product.squeeze(-2) if a.ndim == 1 else product
        return level.batched(product.squeeze(-1) if b.ndim == 1 else product)

    return rule


@structured(
    forms=FUNCTION | METHOD | OUT,
    role=Product("input", "mat2"),
    derivative={
        "input": lambda grad, mat2: bmm(grad, mat2.mT),
        "mat2": lambda grad, input: bmm(input.mT, grad),
    },
    batch=_batched_product(3, 3),
    sample=lambda make, n: (make(n, 2, n // 2), make(n, n // 2, 3)),
    autocast="lower",
    complex=GENERAL, holomorphic=True,
)
def bmm(input: Tensor, mat2: Tensor) -> Launch:
    """The products of two stacks of matrices, of shapes (b, m, k) and (b, k, n).

    Its kernel's tensors are all of one dtype.
    """
    return allocate_exact(input.impl, 3, mat2.impl, 3, "bmm"), input, mat2


@structured(
    forms=FUNCTION | METHOD | OUT,
    operator="matmul",
    role=Product("input", "other"),
    derivative={
        "input": lambda grad, other, input_shape: _left_gradient(grad, other, len(input_shape)),
        "other": lambda grad, input, other_window: _right_gradient(grad, input, other_window[1]),
    },
    batch=_batched_product(),
    autocast="lower",
    complex=DEFINITION, holomorphic=True,
)
def matmul(input: Operand, other: Operand) -> Launch:
    """The matrix product over the last two dimensions, broadcasting the others.

    A 1-d `input` is taken as a row and a 1-d `other` as a column, and the result loses that
    dimension.
    """
    if not (isinstance(input, Tensor) and isinstance(other, Tensor)):
        raise TypeError("matmul: expected two tensors, got a number")
    out = allocate_product((<Tensor>input).impl, (<Tensor>other).impl, False, "matmul")
    return out, input, other


@matmul.define
def _by_bmm(Tensor left, Tensor right):
    if dim_of(right.impl) == 1:
        return _by_bmm(left, right.unsqueeze(1)).squeeze(-1)
    if dim_of(left.impl) == 1:
        return _by_bmm(left.unsqueeze(0), right).squeeze(-2)
    if dim_of(right.impl) == 2:
        result = bmm(as_rows(left).unsqueeze(0), right.unsqueeze(0))
        return result.reshape(*shape_of(left.impl)[:-1], sizes_of(right.impl)[1])
    batch = tuple(broadcast_shapes(left.shape[:-2], right.shape[:-2]))
    result = bmm(*[side.expand(*batch, -1, -1).flatten(0, -3) for side in (left, right)])
    return result.reshape(*batch, *result.shape[1:])


@structured(
    forms=FUNCTION | METHOD | OUT,
    role=Product("input", "mat2"),
    derivative={
        "input": lambda grad, mat2: mm(grad, mat2.t()),
        "mat2": lambda grad, input, mat2_window: _right_gradient(grad, input, mat2_window[1]),
    },
    batch=_batched_product(2, 2),
    autocast="lower",
    complex=DEFINITION, holomorphic=True,
)
def mm(input: Tensor, mat2: Tensor) -> Launch:
    """The product of two matrices."""
    return allocate_exact(input.impl, 2, mat2.impl, 2, "mm"), input, mat2


@structured(
    forms=FUNCTION | METHOD | OUT,
    role=Product("input", "vec"),
    derivative={
        "input": lambda grad, vec: grad.unsqueeze(1) * vec,
        "vec": lambda grad, input: matmul(grad, input),
    },
    batch=_batched_product(2, 1),
    sample=lambda make, n: (make(n, n), make(n)),
    autocast="lower on gpu",
    complex=DEFINITION, holomorphic=True,
)
def mv(input: Tensor, vec: Tensor) -> Launch:
    """The product of a matrix and a vector."""
    return allocate_exact(input.impl, 2, vec.impl, 1, "mv"), input, vec


@structured(
    forms=FUNCTION | METHOD | OUT,
    role=Product("input", "tensor"),
    derivative={
        "input": lambda grad, tensor: grad * tensor,
        "tensor": lambda grad, input: grad * input,
    },
    batch=_batched_product(1, 1),
    sample=lambda make, n: (make(n * n), make(n * n)),
    autocast="promote on gpu",
    complex=DEFINITION, holomorphic=True,
)
def dot(input: Tensor, tensor: Tensor) -> Launch:
    """The inner product of two vectors."""
    return allocate_exact(input.impl, 1, tensor.impl, 1, "dot"), input, tensor


@structured(forms=0, sample=dot.sample, complex=DEFINITION, group="wide")
def conjugate_dot(input: Tensor, other: Tensor) -> Launch:
    """`vdot`, which the CPU computes with no copy for the conjugate."""
    return allocate_exact(input.impl, 1, other.impl, 1, "vdot"), input, other


conjugate_dot.define(lambda input, other: dot(input.conj(), other))


@structured(
    forms=ALL_FORMS,
    role=Product("mat1", "mat2", "input", "beta", "alpha"),
    derivative={
        "input": lambda grad, beta: scaled(grad, beta),
        "mat1": lambda grad, mat2, alpha: scaled(mm(grad, mat2.t()), alpha),
        "mat2": lambda grad, mat1, mat2_window, alpha: scaled(
            _right_gradient(grad, mat1, mat2_window[1]), alpha
        ),
    },
    autocast="lower",
    complex=DEFINITION, holomorphic=True,
)
def addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Launch:
    """`beta * input + alpha * mm(mat1, mat2)`."""
    out = allocate_exact(mat1.impl, 2, mat2.impl, 2, "addmm")
    return added_launch(out, input, mat1, mat2, beta, alpha, "addmm")


@structured(
    forms=ALL_FORMS,
    role=Product("mat", "vec", "input", "beta", "alpha"),
    derivative={
        "input": lambda grad, beta: scaled(grad, beta),
        "mat": lambda grad, vec, alpha: scaled(grad, alpha).unsqueeze(1) * vec,
        "vec": lambda grad, mat, alpha: matmul(scaled(grad, alpha), mat),
    },
    sample=lambda make, n: (make(n), make(n, n), make(n)),
    group="wide",
    autocast="lower on gpu",
    complex=DEFINITION, holomorphic=True,
)
def addmv(
    input: Tensor, mat: Tensor, vec: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Launch:
    """`beta * input + alpha * mv(mat, vec)`."""
    out = allocate_exact(mat.impl, 2, vec.impl, 1, "addmv")
    return added_launch(out, input, mat, vec, beta, alpha, "addmv")


@structured(
    forms=ALL_FORMS,
    role=Product("batch1", "batch2", "input", "beta", "alpha"),
    derivative={
        "input": lambda grad, beta: scaled(grad, beta),
        "batch1": lambda grad, batch2, alpha: scaled(bmm(grad, batch2.mT), alpha),
        "batch2": lambda grad, batch1, alpha: scaled(bmm(batch1.mT, grad), alpha),
    },
    sample=lambda make, n: (make(n, 2, 3), make(n, 2, n // 2), make(n, n // 2, 3)),
    group="wide",
    autocast="lower",
    complex=DEFINITION, holomorphic=True,
)
def baddbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Launch:
    """`beta * input + alpha * bmm(batch1, batch2)`."""
    out = allocate_exact(batch1.impl, 3, batch2.impl, 3, "baddbmm")
    return added_launch(out, input, batch1, batch2, beta, alpha, "baddbmm")


def _added(left, right, addend, beta, alpha):
    product = scaled(matmul(left, right), alpha)
    return product if addend is None else product + scaled(addend, beta)


def _linear_input_gradient(grad, weight: Tensor):
    return matmul(grad, weight) if dim_of(weight.impl) == 2 else grad.unsqueeze(-1) * weight


def _linear_weight_gradient(grad: Tensor, input: Tensor):
    if dim_of(grad.impl) < dim_of(input.impl):  # The weight is a vector.
        return matmul(grad.flatten(), as_rows(input))
    return matmul(as_rows(grad).t(), as_rows(input))


def _batched_linear(level, op, args):
    input, weight, bias = args
    if not (level.has(weight) or level.has(bias)):
        return level.batched(op(level.physical(input), weight, bias))
    return _added(input, weight.t(), bias, 1, 1)


@structured(
    forms=NN | OUT,
    role=Product("input", "weight", "bias", transposes=True),
    derivative={
        "input": _linear_input_gradient,
        "weight": _linear_weight_gradient,
        "bias": lambda grad: grad,
    },
    batch=_batched_linear,
    sample=lambda make, n: (make(n, n), make(n, n), make(n)),
    autocast="lower",
    complex=DEFINITION, holomorphic=True,
)
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Launch:
    """`input @ weight.T + bias`."""
    if dim_of(weight.impl) > 2:
        raise RuntimeError(f"linear: expected a 1-d or 2-d weight, got {shape_of(weight.impl)}")
    cdef Tensor out = allocate_product(input.impl, weight.impl, True, "linear")
    if bias is not None:
        check_addend((<Tensor>bias).impl, out.impl, "linear")
    return out, input, weight, bias


linear.define(lambda input, weight, bias: _added(input, weight.t(), bias, 1, 1))
for op in mm, mv, dot:
    op.define(matmul)
for op in addmm, addmv, baddbmm:
    op.define(_added)
