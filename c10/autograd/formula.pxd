# An op's declared derivative, read once into what to save and what to call.

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

from c10.autograd.node cimport Node, Rule
from c10.op.dispatch cimport Op

cdef enum:
    MAX_FACTS = 32


# Something that a derivative names: a kind of fact, and the parameter it is about.
cdef struct Fact:
    int kind
    int parameter  # -1 for the result


@cython.final
cdef class Formula(Rule):
    cdef Op op
    cdef list terms
    cdef Fact facts[MAX_FACTS]
    cdef int fact_count
    cdef int inputs[MAX_FACTS]  # the parameters that have edges, in the order of their edges
    cdef uint64_t input_facts[MAX_FACTS]  # for each, a bit for each fact that its gradient takes
    cdef int input_count
    cdef bint has_sequences

    # A node for a call that is yet to run, or None if no gradient can flow. `needed` gets a bit
    # for each fact that the backward pass may want.
    cdef Node begin(self, PyObject** args, uint64_t* needed)
    # Save the needed facts about the arguments, or, once the op has run, about its result.
    cdef int save_arguments(self, Node node, PyObject** args, uint64_t needed) except -1
    cdef int save_result(self, Node node, result, uint64_t needed) except -1
    # A bit for each parameter whose data a call would save.
    cdef unsigned int saved_parameters(self, PyObject** args) except? 0

cdef Formula formula_of(Op op)
