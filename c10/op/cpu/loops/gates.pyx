"""The inner loops of recurrent cells."""

from libc.stdint cimport int64_t

from c10.guts.dtype cimport DType
from c10.op.cpu.loops.arithmetic cimport multiply_add, real
from c10.op.cpu.loops.each cimport each
from c10.op.cpu.loops.elementary cimport sigmoid, tanh


cdef inline real sigmoid_slope(real y) noexcept nogil:
    return y * (<real>1 - y)


cdef inline real tanh_slope(real y) noexcept nogil:
    return multiply_add(-y, y, <real>1)


cdef inline void lstm(real** out, int64_t i, bint backward) noexcept nogil:
    cdef real** x = out + (5 if backward else 2)
    cdef real admit = sigmoid(x[0][i]), keep = sigmoid(x[1][i])
    cdef real candidate = tanh(x[2][i]), emit = sigmoid(x[3][i])
    cdef real cell = x[4][i], next_cell = multiply_add(keep, cell, admit * candidate)
    cdef real squashed = tanh(next_cell), grad_hidden, grad_cell
    if not backward:
        out[0][i], out[1][i] = emit * squashed, next_cell
        return
    grad_hidden = x[5][i]
    grad_cell = multiply_add(grad_hidden * emit, tanh_slope(squashed), x[6][i])
    out[0][i] = grad_cell * candidate * sigmoid_slope(admit)
    out[1][i] = grad_cell * cell * sigmoid_slope(keep)
    out[2][i] = grad_cell * admit * tanh_slope(candidate)
    out[3][i] = grad_hidden * squashed * sigmoid_slope(emit)
    out[4][i] = grad_cell * keep


cdef inline void gru(real** out, int64_t i, bint backward) noexcept nogil:
    cdef real** x = out + (7 if backward else 1)
    cdef real reset = sigmoid(x[0][i] + x[3][i]), keep = sigmoid(x[1][i] + x[4][i])
    cdef real recalled = x[5][i], candidate = tanh(multiply_add(reset, recalled, x[2][i]))
    cdef real gap = x[6][i] - candidate, grad, grad_candidate
    if not backward:
        out[0][i] = multiply_add(keep, gap, candidate)
        return
    grad = x[7][i]
    grad_candidate = grad * (<real>1 - keep) * tanh_slope(candidate)
    out[0][i] = out[3][i] = grad_candidate * recalled * sigmoid_slope(reset)
    out[1][i] = out[4][i] = grad * gap * sigmoid_slope(keep)
    out[2][i], out[5][i] = grad_candidate, grad_candidate * reset
    out[6][i] = grad * keep


cdef void lstm_loop(real** data, int64_t n, void* aux) noexcept nogil:
    each(lstm[real], data, 7, n, False)


cdef void lstm_backward_loop(real** data, int64_t n, void* aux) noexcept nogil:
    each(lstm[real], data, 12, n, True)


cdef void gru_loop(real** data, int64_t n, void* aux) noexcept nogil:
    each(gru[real], data, 8, n, False)


cdef void gru_backward_loop(real** data, int64_t n, void* aux) noexcept nogil:
    each(gru[real], data, 15, n, True)


cdef Loop gates_loop(Cell cell, int dtype) noexcept nogil:
    cdef bint wide = dtype == DType.FLOAT64
    if cell == LSTM:
        return <Loop>lstm_loop[double] if wide else <Loop>lstm_loop[float]
    if cell == LSTM_BACKWARD:
        return <Loop>lstm_backward_loop[double] if wide else <Loop>lstm_backward_loop[float]
    if cell == GRU:
        return <Loop>gru_loop[double] if wide else <Loop>gru_loop[float]
    return <Loop>gru_backward_loop[double] if wide else <Loop>gru_backward_loop[float]


cdef inline void add_run(real* total, const real* terms, int64_t n) noexcept nogil:
    cdef int64_t i
    for i in range(n):
        total[i] += terms[i]


cdef void accumulate(int dtype, void* total, const void* terms, int64_t n) noexcept nogil:
    if dtype == DType.FLOAT64:
        add_run(<double*>total, <const double*>terms, n)
    else:
        add_run(<float*>total, <const float*>terms, n)
