"""Reads a file's large parts and finds their CRC-32s, in pieces on the thread pool.

Note [CRC by exclusive or]
A CRC is the remainder of the message by a polynomial, and adding multiples of that polynomial
leaves it as it is. x^300 + x^155 + x^117 + x^89 + 1 is one, and over GF(2) so is its 64th power,
whose terms lie whole words apart. Cancelling a word with that power changes four later ones, so a
message folds into its last 300 words by exclusive ors that any processor vectorises. Only those
words go through the usual table.
"""

from cpython.exc cimport PyErr_CheckSignals
from cpython.memoryview cimport PyMemoryView_GET_BUFFER
from libc.errno cimport EINTR, errno
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memmove, memset
from posix.unistd cimport pread

from c10.cpu.pool cimport parallel_for

import os

cdef enum:
    REACH = 300  # words
    WINDOW = 2048
    PIECE_BYTES = 512 << 10  # small enough to be in cache still for its checksum
    PIECES_AT_ONCE = 512  # between checks for Ctrl-C
    TRUNCATED = -1

cdef uint32_t POLYNOMIAL = 0xEDB88320  # As in zip files, the top bit is the constant term.
cdef uint32_t table[256]


cdef inline uint32_t times_x(uint32_t a) noexcept nogil:
    return a >> 1 ^ POLYNOMIAL * (a & 1)


cdef uint32_t times(uint32_t a, uint32_t b) noexcept nogil:
    cdef uint32_t total = 0
    while a:
        total, a, b = total ^ b * (a >> 31), a << 1, times_x(b)
    return total


cdef uint32_t shifted(uint32_t remainder, int64_t nbytes) noexcept nogil:
    """The remainder once the message is followed by that many zeros."""
    cdef uint32_t power = 1U << 23  # x^8
    while nbytes:
        remainder = times(remainder, power) if nbytes & 1 else remainder
        power, nbytes = times(power, power), nbytes >> 1
    return remainder


cdef uint32_t by_table(uint32_t remainder, const void* data, int64_t nbytes) noexcept nogil:
    cdef int64_t i
    for i in range(nbytes):
        remainder = remainder >> 8 ^ table[<uint8_t>remainder ^ (<const uint8_t*>data)[i]]
    return remainder


cdef inline void fold(
    uint64_t* into, const char* data, const uint64_t* cleared, int64_t count
) noexcept nogil:
    cdef uint64_t word
    cdef int64_t i
    for i in range(count):
        memcpy(&word, data + 8 * i, 8)
        into[i] = word ^ cleared[i] ^ cleared[i + 89] ^ cleared[i + 117] ^ cleared[i + 155]


cdef uint32_t remainder_of(const char* data, int64_t nbytes) noexcept nogil:
    """See Note [CRC by exclusive or]."""
    cdef uint64_t cleared[REACH + WINDOW]
    cdef int64_t count, left = nbytes // 8 - REACH
    if left <= 0:
        return by_table(0, data, nbytes)
    memset(cleared, 0, 8 * REACH)
    while left:
        count = min(left, <int64_t>WINDOW)
        if count == WINDOW:  # Without -O3, only a loop of a known length is vectorised.
            fold(&cleared[REACH], data, cleared, WINDOW)
        else:
            fold(&cleared[REACH], data, cleared, count)
        memmove(cleared, &cleared[count], 8 * REACH)
        data, left = data + 8 * count, left - count
    memset(&cleared[REACH], 0, 8 * REACH)
    fold(cleared, data, cleared, REACH)
    return by_table(by_table(0, cleared, 8 * REACH), data + 8 * REACH, nbytes % 8)


cdef struct Piece:
    char* data
    int64_t nbytes, offset
    Py_ssize_t part
    uint32_t remainder
    int error


cdef struct Work:
    int descriptor  # negative unless the pieces come from a file
    const char* memory  # NULL unless they come from memory
    int64_t memory_bytes, count
    bint checks
    Piece pieces[PIECES_AT_ONCE]


cdef void run_piece(void* context, int64_t index) noexcept nogil:
    cdef Work* work = <Work*>context
    cdef Piece* piece = &work.pieces[index]
    cdef int64_t count, done = 0
    piece.error = 0
    while work.descriptor >= 0 and done < piece.nbytes and not piece.error:
        count = pread(work.descriptor, piece.data + done, piece.nbytes - done, piece.offset + done)
        if count > 0:
            done += count
        elif count == 0 or errno != EINTR:
            piece.error = errno if count else TRUNCATED
    if work.memory != NULL:
        if 0 <= piece.offset <= work.memory_bytes - piece.nbytes:
            memcpy(piece.data, work.memory + piece.offset, piece.nbytes)
        else:
            piece.error = TRUNCATED
    if work.checks:
        piece.remainder = remainder_of(piece.data, piece.nbytes)


cdef int run(Work* work, list crcs) except -1:
    cdef Piece piece
    cdef uint32_t before
    cdef int64_t i, nbytes = 0
    for i in range(work.count):
        nbytes += work.pieces[i].nbytes
    with nogil:
        if nbytes > PIECE_BYTES:
            parallel_for(run_piece, work, work.count)
        else:
            for i in range(work.count):
                run_piece(work, i)
    for piece in work.pieces[:work.count]:
        if piece.error == TRUNCATED:
            raise EOFError
        if piece.error:
            raise OSError(piece.error, os.strerror(piece.error))
        if work.checks:
            before = ~<uint32_t>crcs[piece.part]
            crcs[piece.part] = ~(shifted(before, piece.nbytes) ^ piece.remainder)
    work.count = 0
    return PyErr_CheckSignals()


def transfer(list parts not None, source=None, offsets=None, bint checks=True) -> list:
    """The CRC-32 of each dense memoryview, if `checks`.

    Given a file descriptor or a `bytes`, each is first filled from its offset in that.
    """
    cdef Work work
    cdef Py_buffer* view
    cdef Piece* piece
    cdef int64_t done
    work.descriptor, work.memory, work.checks, work.count = -1, NULL, checks, 0
    if type(source) is bytes:
        work.memory, work.memory_bytes = <bytes>source, len(source)
    elif source is not None:
        work.descriptor = source
    crcs = [0] * len(parts)
    for index, part in enumerate(parts):
        view, done = PyMemoryView_GET_BUFFER(part), 0
        while done < view.len:
            piece = &work.pieces[work.count]
            piece.data, piece.nbytes = <char*>view.buf + done, min(view.len - done, PIECE_BYTES)
            piece.part, piece.offset = index, done + (offsets[index] if offsets else 0)
            done, work.count = done + piece.nbytes, work.count + 1
            if work.count == PIECES_AT_ONCE:
                run(&work, crcs)
    run(&work, crcs)
    return crcs


for _byte in range(256):
    table[_byte] = shifted(_byte, 1)
