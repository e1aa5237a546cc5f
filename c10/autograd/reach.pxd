from c10.autograd.node cimport Node


cdef Node required_history(tensor, str role, index)
cdef set nodes_leading_to(dict targets, list roots)
cdef dict oldest_users_of_leaves(list roots)
