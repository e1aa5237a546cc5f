# The inner loop of each pointwise op, by name and by the dtype to compute in.

from c10.op.cpu.loops.loop cimport Loop

cdef enum:
    MAX_ARITY = 5

# The loop may be for a wider dtype than was asked for: the 16-bit floats have few loops, and bools
# and narrow integers have only the common ones. Operands are to be converted to `dtypes`.
cdef struct Entry:
    Loop loop
    void* aux
    int arity  # the inputs are the op's parameters, in order
    int cost  # rough picoseconds of arithmetic for an element; 0 if memory is the limit
    bint takes_strips  # see Note [Strips]
    int dtypes[MAX_ARITY + 1]  # the output's, then the inputs'
    bint divides  # a zero in the second input is an error, which the loop does not report
    bint rounds_numbers  # for a 16-bit float op, number operands are rounded to 16 bits first
    bint changes_nothing  # the op is the identity, as `floor` is on integers
    bint reads_nothing  # the output is the same whatever the input

# The op's own loop or, if it has none, its definition as a loop. See Note [Fused definitions].
cdef bint find_loop(str name, int compute, Entry* entry) except -1
# Only the op's own loop.
cdef bint find_row(str name, int compute, Entry* entry) except -1
# Whether an op is one whose definition may be fused.
cdef bint is_fusable(op) except -1
# The ops that have a loop for some dtype.
cdef set loop_names()
