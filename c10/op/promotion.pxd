# PyTorch's rule for the dtype of a result. Operands count in three tiers: tensors with dimensions,
# 0-d tensors, and Python numbers. A lower tier matters only if it is of a higher kind.

from c10._tensor cimport Tensor
from c10.guts.dtype cimport DType, Kind, complex_dtype, default_float, kind_of, promote
from c10.guts.scalar cimport kind_of_number
from c10.guts.tensor_impl cimport dim_of


cdef struct Promotion:
    int tiers[3]  # -1 where there is no operand yet


cdef inline Promotion start_promotion() noexcept:
    cdef Promotion promotion
    promotion.tiers[0] = promotion.tiers[1] = promotion.tiers[2] = -1
    return promotion


cdef inline int dtype_of_number(number) noexcept:
    cdef Kind kind = kind_of_number(number)
    if kind == Kind.FLOATING:
        return default_float
    if kind == Kind.COMPLEX:
        return complex_dtype(default_float)
    return DType.BOOL if kind == Kind.BOOLEAN else DType.INT64


cdef inline void add_operand(Promotion* promotion, operand) noexcept:
    cdef int dtype, tier = 2
    if isinstance(operand, Tensor):
        dtype, tier = (<Tensor>operand).impl.dtype, dim_of((<Tensor>operand).impl) == 0
    else:
        dtype = dtype_of_number(operand)
    promotion.tiers[tier] = dtype if promotion.tiers[tier] < 0 else promote(
        promotion.tiers[tier], dtype
    )


cdef inline int promoted(const Promotion* promotion) noexcept:
    cdef int tier, dtype = -1
    cdef bint is_floating
    for tier in range(3):
        if promotion.tiers[tier] >= 0:
            if dtype < 0:
                dtype = promotion.tiers[tier]
            elif kind_of(promotion.tiers[tier]) > kind_of(dtype):
                # A floating dtype keeps its precision on becoming complex.
                is_floating = kind_of(dtype) == Kind.FLOATING
                dtype = complex_dtype(dtype) if is_floating else promotion.tiers[tier]
    return dtype
