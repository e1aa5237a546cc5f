# The routines of LAPACK and BLAS that the factorisations call, by pointer, for any dtype.
# Fortran takes everything by address, and then the length of each string.

ctypedef const char* flag

cdef enum Routine:  # `prepare_lapack` has their names
    GETRF, POTRF, TRSM, GEQRF, UNGQR, UNMQR, SYTRF, HETRF, SYTRS, HETRS, HETRD, STEDC, GEBRD, BDSDC
    ROUTINES

ctypedef void (*Getrf)(int*, int*, void*, int*, void*, int*) noexcept nogil
ctypedef void (*Potrf)(flag, int*, void*, int*, int*, size_t) noexcept nogil
ctypedef void (*Trsm)(
    flag, flag, flag, flag, int*, int*, void*, void*, int*, void*, int*, size_t, size_t, size_t,
    size_t,
) noexcept nogil
ctypedef void (*Geqrf)(int*, int*, void*, int*, void*, void*, int*, int*) noexcept nogil
ctypedef void (*Ungqr)(int*, int*, int*, void*, int*, void*, void*, int*, int*) noexcept nogil
ctypedef void (*Unmqr)(
    flag, flag, int*, int*, int*, void*, int*, void*, void*, int*, void*, int*, int*, size_t, size_t
) noexcept nogil
ctypedef void (*Sytrf)(flag, int*, void*, int*, void*, void*, int*, int*, size_t) noexcept nogil
ctypedef void (*Sytrs)(
    flag, int*, int*, void*, int*, void*, void*, int*, int*, size_t
) noexcept nogil
ctypedef void (*Hetrd)(
    flag, int*, void*, int*, void*, void*, void*, void*, int*, int*, size_t
) noexcept nogil
ctypedef void (*Stedc)(
    flag, int*, void*, void*, void*, int*, void*, int*, void*, int*, int*, size_t
) noexcept nogil
ctypedef void (*Gebrd)(
    int*, int*, void*, int*, void*, void*, void*, void*, void*, int*, int*
) noexcept nogil
ctypedef void (*Bdsdc)(
    flag, flag, int*, void*, void*, void*, int*, void*, int*, void*, void*, void*, void*, int*,
    size_t, size_t,
) noexcept nogil
