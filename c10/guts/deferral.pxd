# The values of `Storage.deferred` for a storage that has no block yet.

cdef enum:
    BLANK = 1  # Its bytes have no values.
    ELSEWHERE = 2  # They have, and `materialize` fetches them. Programs must not see a difference.
