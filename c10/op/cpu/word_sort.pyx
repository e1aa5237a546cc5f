"""NumPy's int64 sort, bound by pointer at first use and spread over the pool."""

from c10.cpu.pool cimport parallel_for, thread_count

ctypedef int (*Sort)(void* data, Py_ssize_t n, void* array) noexcept nogil

cdef extern from *:
    """
    #define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
    #include <numpy/arrayobject.h>
    /* The descriptors of built-in types are never freed. */
    #define c10_int64_sort() \\
        PyDataType_GetArrFuncs(PyArray_DescrFromType(NPY_INT64))->sort[NPY_QUICKSORT]
    """
    int import_numpy "_import_array"() except -1
    void* int64_sort "(void*)c10_int64_sort"()

cdef enum:
    MAX_RANGES = 64
    SHORTEST_RANGE = 8192
    SAMPLES = 127

cdef struct Ranges:
    int64_t* words
    int64_t bounds[MAX_RANGES + 1]
    int span  # range i runs from bounds[i * span] to bounds[(i + 1) * span]

cdef Sort numpy_sort = NULL


cdef int bind_word_sort() except -1:
    global numpy_sort
    if numpy_sort == NULL:
        import_numpy()
        numpy_sort = <Sort>int64_sort()
    if numpy_sort == NULL:
        raise ImportError("sort: expected NumPy to have a sort function for int64, got none")
    return 0


cdef void halve(void* context, int64_t index) noexcept nogil:
    """Partition a range, without branches, about the median of a sample."""
    cdef Ranges* ranges = <Ranges*>context
    cdef int64_t* bounds = ranges.bounds + index * ranges.span
    cdef int64_t* words = ranges.words + bounds[0]
    cdef int64_t n = bounds[ranges.span] - bounds[0], below = 0, i, word
    cdef int64_t sample[SAMPLES]
    if n >= SAMPLES:
        for i in range(SAMPLES):
            sample[i] = words[i * (n // SAMPLES)]
        numpy_sort(sample, SAMPLES, NULL)
        for i in range(n):
            word = words[i]
            words[i] = words[below]
            words[below] = word
            below += word < sample[SAMPLES // 2]
    bounds[ranges.span // 2] = bounds[0] + below


cdef void sort_range(void* context, int64_t index) noexcept nogil:
    cdef Ranges* ranges = <Ranges*>context
    cdef int64_t* bounds = ranges.bounds + index * ranges.span
    numpy_sort(ranges.words + bounds[0], bounds[ranges.span] - bounds[0], NULL)


cdef void sort_words(int64_t* words, int64_t n) noexcept nogil:
    # The cuts may follow the thread count, since distinct words have only one order.
    cdef Ranges ranges
    cdef int count = 1
    if n < 2 * SHORTEST_RANGE:
        numpy_sort(words, n, NULL)
        return
    ranges.words, ranges.span = words, MAX_RANGES
    ranges.bounds[0], ranges.bounds[MAX_RANGES] = 0, n
    while count < min(thread_count(), MAX_RANGES) and n >= 2 * count * SHORTEST_RANGE:
        parallel_for(halve, &ranges, count)
        count, ranges.span = 2 * count, ranges.span // 2
    parallel_for(sort_range, &ranges, count)
