from libc.stdint cimport uint16_t

cdef enum:
    UNDEFINED_ID = 0
    MAX_TYPE_IDS = 65535

# The TypeId objects, by value.
cdef list type_ids
# For each id, the id that its tensors carry while they are not contiguous. Usually it is the same.
cdef uint16_t strided_ids[MAX_TYPE_IDS]
