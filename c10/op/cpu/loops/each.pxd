# Vector loops over a scalar function that has several outputs, which rows.pxd can't express.

from c10.op.cpu.loops.rows cimport Row  # no-cython-lint: defines C10_INDEPENDENT

cdef extern from * nogil:
    """
    #define c10_each(f, data, count, n, ...) { \
        __typeof__(*data) at[count]; \
        for (int k = 0; k < count; k++) at[k] = data[k]; \
        C10_INDEPENDENT for (int64_t i = 0; i < n; i++) f(at, i, ##__VA_ARGS__); \
    }
    """
    # each(f, data, count, n, ...) calls f(data, i, ...) for i below n. `data` has `count` pointers.
    void each "c10_each" (...)
