from libc.stdint cimport uint16_t

cdef enum:
    UNDEFINED_ID = 0
    MAX_TYPE_IDS = 65535

# The TypeId objects, by value.
cdef list type_ids
# The id that a tensor of each id takes while it is not dense: mostly the same one.
cdef uint16_t strided_ids[MAX_TYPE_IDS]
