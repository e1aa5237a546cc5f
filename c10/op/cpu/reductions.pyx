"""CPU kernels of the reductions: each is a fold, and what to do with its results."""

cimport c10.guts.inlining  # no-cython-lint
from c10.guts.dtype cimport BOOL, DType
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, sizes_of, strides_of
from c10.op.cpu.loops.reduction cimport (
    ARGMAX, ARGMIN, MAGNITUDES, MAX, MIN, MOMENTS, NUMBERS, PRODUCT, SQUARES, SUM, Fold,
)
from c10.op.cpu.reducer cimport Request, reduce
from c10.op.reduction cimport Call, ReductionKernel

from c10.op.cpu.backend import kernel


cdef class FoldKernel(ReductionKernel):
    cdef readonly Fold fold
    cdef readonly bint mean
    cdef readonly bint root
    cdef bint logical

    def __init__(self, Fold fold, *, mean=False, root=False, logical=False):
        self.fold, self.mean, self.root, self.logical = fold, mean, root, logical

    cdef bint adjust(self, Request* request, Call* call) except -1:
        """Take account of the op's own parameters. False if they call for its definition."""
        return True

    cdef bint launch(
        self, TensorImpl first, TensorImpl second, TensorImpl input, Call* call
    ) except -1:
        cdef Request request
        cdef bint positions_only = second is None and (self.fold == ARGMAX or self.fold == ARGMIN)
        request.fold, request.root, request.divisor = self.fold, self.root, 1
        if self.mean:
            request.divisor = call.length
        request.dtype = <DType>(input.dtype if positions_only else first.dtype)
        if self.logical:
            request.dtype = BOOL
        request.data, request.data_dtype = data_of(input), <DType>input.dtype
        request.dim, request.dense, request.axes = dim_of(input), input.contiguous, call.axes
        request.sizes, request.strides = sizes_of(input), strides_of(input)
        request.results[0] = request.results[1] = NULL
        request.results[positions_only] = data_of(first)
        request.result_dtypes[0] = request.result_dtypes[1] = <DType>first.dtype
        if second is not None:
            request.results[1], request.result_dtypes[1] = data_of(second), <DType>second.dtype
        if not self.adjust(&request, call):
            return False
        reduce(&request)
        return True


cdef class VarianceKernel(FoldKernel):
    cdef bint adjust(self, Request* request, Call* call) except -1:
        request.divisor = max(0, call.length - <double><object>call.args[2])
        return True


cdef class NormKernel(FoldKernel):
    cdef bint adjust(self, Request* request, Call* call) except -1:
        order = <object>call.args[1]
        if order == 1:
            request.fold, request.root = MAGNITUDES, False
        return order == 1 or order == 2


kernel("sum")(FoldKernel(SUM))
kernel("sum_of_numbers")(FoldKernel(NUMBERS))
kernel("mean")(FoldKernel(SUM, mean=True))
kernel("prod")(FoldKernel(PRODUCT))
kernel("any")(FoldKernel(MAX, logical=True))
kernel("all")(FoldKernel(MIN, logical=True))
kernel("sum_square")(FoldKernel(SQUARES))
kernel("mean_square")(FoldKernel(SQUARES, mean=True))
kernel("linalg_vector_norm")(NormKernel(SQUARES, root=True))
for name, extreme, position in ("max", MAX, ARGMAX), ("min", MIN, ARGMIN):
    kernel(name)(FoldKernel(extreme))
    kernel(f"a{name}")(FoldKernel(extreme))
    kernel(f"arg{name}")(FoldKernel(position))
    kernel(f"{name}_along")(FoldKernel(position))
for name in "var", "var_mean", "std", "std_mean":
    kernel(name)(VarianceKernel(MOMENTS, root=name.startswith("std")))
