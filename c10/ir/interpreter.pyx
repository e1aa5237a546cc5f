"""Run a graph op by op through the dispatcher, so that autograd and modes see every call."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals

from c10._tensor cimport Tensor
from c10.op.state cimport ThreadState, thread_state

from c10.guts.checks import internal_assert
from c10.ir.node import Number, Value
from c10.ir.plan import tensors_of
from c10.op.binding import map_tensors
from c10.op.state import announce

cdef type NUMBER = Number


@cython.final
cdef class Register:
    """Where a run keeps the tensor of one value."""

    cdef Py_ssize_t index
    cdef object constant

    cdef inline object read(self, list tensors):
        tensor = tensors[self.index]
        if tensor is not None:
            return tensor
        internal_assert(self.constant is not None, "a graph uses a value before it is made")
        announce("literal", self.constant)
        return self.constant


@cython.final
cdef class Statement:
    """A node, with Registers in place of its values."""

    cdef object apply, guard
    cdef tuple args
    cdef list outputs
    cdef list dying  # the registers that no later node reads
    cdef bint grad


cdef inline object argument(arg, list tensors, tuple numbers):
    if type(arg) is Register:
        return (<Register>arg).read(tensors)
    if type(arg) is NUMBER:
        return numbers[arg.index]
    if type(arg) is tuple or type(arg) is list:
        items = [(<Register>v).read(tensors) if type(v) is Register else v for v in arg]
        return items if type(arg) is list else tuple(items)
    return arg


@cython.final
cdef class Interpreter:
    """Runs a graph that has not been flattened, and drops each tensor after its last use."""

    cdef readonly object graph
    cdef dict registers
    cdef list inputs, statements, outputs

    def __cinit__(self, graph):
        cdef Statement statement
        cdef dict last_uses = {}
        self.graph, self.registers, self.statements = graph, {}, []
        register_of = self.register_of
        self.inputs = [register_of(value) for value in graph.inputs]
        for node in graph.nodes:
            statement = Statement.__new__(Statement)
            statement.apply, statement.guard, statement.grad = node.op.apply, node.guard, node.grad
            statement.args = map_tensors(node.args, register_of, Value)
            statement.outputs, statement.dying = [register_of(v) for v in node.outputs], []
            self.statements.append(statement)
            for value in (*node.outputs, *node.inputs):
                last_uses[value] = statement
        self.outputs = [register_of(value) for value in graph.outputs]
        for value in graph.outputs:
            last_uses.pop(value, None)
        for value, statement in last_uses.items():
            statement.dying.append(register_of(value))

    def register_of(self, value) -> Register:
        cdef Register register = self.registers.get(value)
        if register is None:
            register = Register.__new__(Register)
            register.index, register.constant = len(self.registers), value.buffer.constant
            self.registers[value] = register
        return register

    def run(self, inputs, tuple numbers not None=(), bint may_record=True) -> list:
        """Each node runs in the grad mode that it was recorded in, if `may_record`."""
        cdef list tensors = [None] * len(self.registers)
        cdef ThreadState before = thread_state()[0]
        cdef Statement statement
        cdef Register register
        for register, tensor in zip(self.inputs, inputs, strict=True):
            tensors[register.index] = tensor
        thread_state().autocast = NULL  # its casts were recorded
        try:
            for statement in self.statements:
                PyErr_CheckSignals()
                thread_state().no_grad = not (statement.grad and may_record)
                run_statement(statement, tensors, numbers)
        finally:
            thread_state().no_grad, thread_state().autocast = before.no_grad, before.autocast
        return [register.read(tensors) for register in self.outputs]


cdef int run_statement(Statement statement, list tensors, tuple numbers) except -1:
    cdef Register register
    result = statement.apply(tuple([argument(arg, tensors, numbers) for arg in statement.args]))
    if statement.guard is not None:
        statement.guard.check(result)
    if type(result) is Tensor and len(statement.outputs) == 1:
        tensors[(<Register>statement.outputs[0]).index] = result
    elif statement.outputs:
        for register, tensor in zip(statement.outputs, tensors_of(result)):
            tensors[register.index] = tensor
    for register in statement.dying:
        tensors[register.index] = None
    return 0
