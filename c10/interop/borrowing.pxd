from c10._tensor cimport Tensor
from c10.guts.geometry cimport Geometry

# Turn the geometry's strides from bytes to elements. Returns None, or why no tensor can have them.
cdef str strides_in_elements(Geometry* geometry, const char* data, int dtype)
# A CPU tensor whose first element is at `data`, in memory that stays valid while `owner` lives.
cdef Tensor adopt(owner, char* data, int dtype, Geometry* geometry, bint readonly, str op)
