# Note [Tables of loops]
# A table is a function with the signature of a Loop. Its body is `begin_table` and then one row for
# each op, naming the op and its scalar function. A row expands to "if `aux` is my number, map the
# function over the data", and the compiler makes a jump table of vector loops. These are C macros
# because Cython can't make a loop from a function, nor promise that iterations are independent.
# Called with a negative length, a row describes itself instead, in the Row that `data` points to.
#
# A guarded row is for a function that vectorises only on ordinary values. The function's last
# argument, `quick`, is what the guard says of the same element, so no result depends on its
# neighbours; when the guard passes a whole run, `quick` is a constant and the slow path drops out.

from libc.stdint cimport int32_t, int64_t

from c10.op.cpu.loops.strips cimport STRIP  # no-cython-lint: the macros use it

cdef extern from * nogil:
    """
    #undef CYTHON_INLINE
    #define CYTHON_INLINE inline __attribute__((always_inline))
    #ifdef __clang__
    #define C10_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
    #else
    #define C10_INDEPENDENT _Pragma("GCC ivdep") _Pragma("GCC unroll 1")
    #endif

    typedef struct { const char* name; int arity, mask, result, cost; } c10_Row;
    enum { C10_BOOL_RESULT = 1, C10_REAL_RESULT, C10_COMPLEX_RESULT };

    // A table may have no rows for a type, which would leave these unused.
    #define c10_begin_table(data, n, aux) \
        __typeof__(data) c10_data = data; \
        const int64_t c10_n = n; \
        int c10_cost = 0; \
        const int c10_number = (intptr_t)aux & ((1 << C10_REPEATS_SHIFT) - 1); \
        const int c10_repeats = (intptr_t)aux >> C10_REPEATS_SHIFT; \
        (void)c10_data, (void)c10_n, (void)c10_cost, (void)c10_number, (void)c10_repeats
    #define c10_set_cost(cost) c10_cost = cost
    #define C10_EACH for (int64_t i = 0; i < run; i++)
    #define C10_ROW(name, arity, mask, result, loop) \
        if (c10_number == __COUNTER__) { \
            if (c10_n < 0) { \
                *(c10_Row*)c10_data = (c10_Row){name, arity, mask, result, c10_cost}; \
                return; \
            } \
            __typeof__(*c10_data) at[arity + 1]; \
            for (int k = 0; k <= arity; k++) at[k] = c10_data[k]; \
            for (int64_t left = c10_n, run = c10_repeats ? C10_STRIP : left; left; left -= run) { \
                run = run < left ? run : left; \
                loop; \
                for (int k = 0; k <= arity; k++) { \
                    int step = k && c10_repeats >> k & 1 ? 0 : C10_STRIP; \
                    int bools = k ? k == mask : result == C10_BOOL_RESULT; \
                    at[k] = (void*)((char*)at[k] + step * (bools ? 1 : sizeof(*at[k]))); \
                } \
            } \
            return; \
        }
    #define C10_IN1 at[1][i]
    #define C10_IN2 C10_IN1, at[2][i]
    #define C10_IN3 C10_IN2, at[3][i]
    #define C10_IN4 C10_IN3, at[4][i]
    #define C10_IN5 C10_IN4, at[5][i]
    #define C10_MAP(value) C10_INDEPENDENT C10_EACH at[0][i] = value

    #define c10_row(name, arity, f) C10_ROW(name, arity, 0, 0, C10_MAP(f(C10_IN##arity)))
    #define c10_binary_loop_row(name, loop) C10_ROW(name, 2, 0, 0, loop(at[0], at[1], at[2], run))
    #define c10_staged_row(name, first, second) C10_ROW(name, 1, 0, 0, { \
        __typeof__(**at) kept[C10_STRIP]; \
        for (int64_t done = 0; done < run; done += C10_STRIP) { \
            int64_t some = run - done < C10_STRIP ? run - done : C10_STRIP; \
            for (int64_t i = 0; i < some; i++) kept[i] = first(at[1][done + i]); \
            C10_INDEPENDENT for (int64_t i = 0; i < some; i++) \
                at[0][done + i] = second(at[1][done + i], kept[i]); \
        } \
    })
    #define c10_predicate_row(name, arity, f) C10_ROW( \
        name, arity, 0, C10_BOOL_RESULT, \
        C10_INDEPENDENT C10_EACH ((uint8_t*)at[0])[i] = f(C10_IN##arity))
    #define c10_masked_row(name, mask, f) C10_ROW( \
        name, 3, mask, 0, C10_MAP(f(((uint8_t*)at[mask])[i], at[3 - mask][i], at[3][i])))
    #define c10_guarded_row(name, arity, f, guard) C10_ROW(name, arity, 0, 0, { \
        int ordinary = 1; \
        C10_INDEPENDENT C10_EACH ordinary &= guard(C10_IN##arity); \
        if (ordinary) { C10_MAP(f(C10_IN##arity, 1)); } \
        else C10_EACH at[0][i] = f(C10_IN##arity, guard(C10_IN##arity)); \
    })
    """
    ctypedef struct Row "c10_Row":
        const char* name
        int arity
        int mask  # which input is of bools, counting from 1; or 0
        int result  # 0 if the output has the inputs' dtype, or else one of the next three
        int cost  # as in the driver's LoopJob

    enum:
        BOOL_RESULT "C10_BOOL_RESULT"
        # A row with one of these does not take strips.
        REAL_RESULT "C10_REAL_RESULT"
        COMPLEX_RESULT "C10_COMPLEX_RESULT"

    void begin_table "c10_begin_table" (...)  # data, n, aux
    void set_cost "c10_set_cost" (int cost)  # of the rows that follow; at first it is 0
    void row "c10_row" (const char* name, int arity, ...)
    void binary_loop_row "c10_binary_loop_row" (const char* name, ...)  # f(out, a, b, n)
    # `second(x, first(x))` in two loops, for a chain of steps too long for the processor to overlap
    void staged_row "c10_staged_row" (const char* name, ...)
    void predicate_row "c10_predicate_row" (const char* name, int arity, ...)
    void masked_row "c10_masked_row" (const char* name, int mask, ...)  # f takes it first
    void guarded_row "c10_guarded_row" (const char* name, int arity, ...)

# The types with loops for costly ops. Narrower integers are widened for them.
ctypedef fused wide_integer:
    int32_t
    int64_t

ctypedef fused wide:
    int32_t
    int64_t
    float
    double

cdef enum:
    MAX_ROWS = 720  # in all tables, counting a row once for each type
