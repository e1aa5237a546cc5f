"""The base of IR nodes, which frees a chain of any length without recursion."""

from cpython.object cimport PyObject

from c10.guts.cpython cimport references


cdef class Linked:
    cdef public list operands

    def __dealloc__(self):
        # From 3.13 on, CPython's trashcan allows thousands of nested deallocations.
        if not owns_operands(self):
            return
        while self.operands:
            last = self.operands.pop()
            dying = isinstance(last, Linked) and references(<PyObject*>last) == 1
            if dying and owns_operands(last):
                self.operands.extend((<Linked>last).operands)
                (<Linked>last).operands = None


cdef inline bint owns_operands(Linked node) noexcept:
    return node.operands is not None and references(<PyObject*>node.operands) == 1
