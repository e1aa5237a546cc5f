"""Derivatives as ops declare them. docs/declaring-ops.md gives the names that they may use."""

cimport cython
from cpython.object cimport PyTypeObject

cimport c10.guts.inlining  # no-cython-lint
from c10._tensor cimport Tensor
from c10.autograd.history cimport history_of, window_of
from c10.autograd.node cimport (
    FIRST_RESULT, NO_HISTORY, Flow, has_history, new_node, restore, save, saved_at, set_edge,
    set_saved,
)
from c10.guts.cpython cimport items_of, vectorcall
from c10.guts.dtype cimport dtype_of, is_complex
from c10.guts.iter_args cimport IterArgs, is_instance, iter_args, next_arg
from c10.guts.size cimport new_size
from c10.guts.small_vector cimport elements
from c10.guts.tensor_impl cimport TensorImpl, dim_of, sizes_of
from c10.op.binding cimport ParameterKind
from c10.op.pointwise cimport Pointwise
from c10.op.registry cimport backend_of, is_intercepted, off_fast_path
from c10.op.state cimport thread_state

from c10.op.table import ops

cdef enum:  # kinds of fact
    VALUE, SHAPE, DTYPE, DEVICE, WINDOW

cdef enum:  # what a term may take besides facts
    GRAD = -1
    NEEDS = -2
    INTO = -3
    OWNS_GRAD = -4

cdef dict SUFFIXES = {"shape": SHAPE, "dtype": DTYPE, "device": DEVICE, "window": WINDOW}
cdef dict SPECIAL = {"grad": GRAD, "needs": NEEDS, "into": INTO, "owns_grad": OWNS_GRAD}


@cython.final
cdef class Term:
    """One function of a derivative, which gives the gradients of one or more inputs."""

    cdef object function
    cdef int takes[MAX_FACTS]
    cdef int arity
    cdef uint64_t facts
    cdef int first_input
    cdef int input_count
    cdef bint returns_tuple


@cython.final
cdef class Formula(Rule):
    def __init__(self, Op op not None):
        self.op, self.terms = op, []
        self.name = "".join([word.capitalize() for word in op.name.split("_")]) + "Backward0"
        declared = op.derivative
        if declared is None:
            declared = {tensor_parameters(op): refusal(op.name)}
        elif callable(declared):
            declared = {op.signature.names[0]: declared}
        for names, function in declared.items():
            self.terms.append(read_term(self, names, function))
        if self.changes_grad and len(self.terms) > 1:
            raise TypeError(f"{op.name}: expected a derivative with owns_grad to be one function")

    cdef Node begin(self, PyObject** args, uint64_t* needed):
        cdef int i
        if not find_needed(self, args, needed):
            return None
        if self.has_sequences:
            return begin_with_sequences(self, args)
        cdef Node node = new_node(self, self.input_count, self.fact_count)
        for i in range(self.input_count):
            if is_instance(args[self.inputs[i]], <PyTypeObject*>Tensor):
                set_edge(node, i, history_of((<Tensor>args[self.inputs[i]]).impl))
        return node

    cdef int save_arguments(self, Node node, PyObject** args, uint64_t needed) except -1:
        cdef Fact fact
        cdef int i
        for i in range(self.fact_count):
            fact = self.facts[i]
            if needed >> i & 1 and fact.parameter >= 0 and edge_knowing(self, node, i) == NULL:
                origin = first_edge(self, node, fact.parameter) if fact.kind == VALUE else 0
                set_saved(node, i, fact_about(<object>args[fact.parameter], fact.kind, origin))
        return 0

    cdef int save_result(self, Node node, result, uint64_t needed) except -1:
        cdef int i
        for i in range(self.fact_count):
            if needed >> i & 1 and self.facts[i].parameter < 0:
                set_saved(node, i, fact_about(result, self.facts[i].kind, FIRST_RESULT))
        return 0

    cdef unsigned int saved_parameters(self, PyObject** args) except? 0:
        cdef unsigned int parameters = 0
        cdef uint64_t needed
        cdef int i
        find_needed(self, args, &needed)
        for i in range(self.fact_count):
            if needed >> i & 1 and self.facts[i].kind == VALUE and self.facts[i].parameter >= 0:
                parameters |= 1U << self.facts[i].parameter
        return parameters

    cdef int apply(self, Node node, grad, Flow flow) except -1:
        cdef Term term
        cdef Py_ssize_t edge, first, last
        cdef int i
        if node.results is not None:
            grad = with_zeros(grad, node.results)
        for term in self.terms:
            first = start_of(self, node, term.first_input)
            last = start_of(self, node, term.first_input + term.input_count)
            for edge in range(first, last):
                if flow.wants(node.slots[edge]):
                    break
            else:
                continue
            found = call_term(self, term, node, grad, flow)
            if not term.returns_tuple:
                give_input(self, term.first_input, node, found, flow)
            elif found is not None:
                for i in range(term.input_count):
                    give_input(self, term.first_input + i, node, found[i], flow)
        return 0


cdef Formula formula_of(Op op):
    if op.formula is None:
        op.formula = Formula(op)
    return <Formula?>op.formula


# Reading a declaration

cdef tuple tensor_parameters(Op op):
    kinds = (ParameterKind.TENSOR, ParameterKind.OPERAND, ParameterKind.TENSORS, ParameterKind.ANY)
    names = op.signature.names
    return tuple([names[i] for i in range(len(names)) if op.signature.kinds[i] in kinds])


cdef object refusal(str name):
    def refuse():
        raise NotImplementedError(f"{name}: its derivative is not implemented")

    return refuse


cdef Term read_term(Formula formula, names, function):
    cdef Term term = Term()
    code = function.__code__
    term.function, term.returns_tuple = function, isinstance(names, tuple)
    term.first_input = formula.input_count
    for name in names if term.returns_tuple else (names,):
        if name not in formula.op.signature.names or formula.input_count == MAX_FACTS:
            raise TypeError(
                f"{formula.op.name}: expected a parameter to differentiate, got {name!r}"
            )
        formula.inputs[formula.input_count] = formula.op.signature.names.index(name)
        formula.has_sequences |= takes_sequence(formula, formula.input_count)
        formula.input_count += 1
        term.input_count += 1
    if code.co_argcount > MAX_FACTS:
        raise TypeError(
            f"{formula.op.name}: expected a derivative of at most {MAX_FACTS} parameters"
        )
    for name in code.co_varnames[:code.co_argcount]:
        term.takes[term.arity] = SPECIAL[name] if name in SPECIAL else fact_index(formula, name)
        formula.changes_grad |= term.takes[term.arity] == OWNS_GRAD
        if term.takes[term.arity] >= 0:
            term.facts |= <uint64_t>1 << term.takes[term.arity]
        term.arity += 1
    for i in range(term.first_input, formula.input_count):
        formula.input_facts[i] = term.facts
    return term


cdef int fact_index(Formula formula, str name) except -1:
    cdef Fact fact
    cdef int i
    subjects = ("result", *formula.op.signature.names)
    subject, _, suffix = (name, "", "") if name in subjects else name.rpartition("_")
    if subject not in subjects or suffix and suffix not in SUFFIXES:
        raise TypeError(
            f"{formula.op.name}: expected its derivative to name grad, result or a parameter, "
            f"got {name!r}"
        )
    fact.kind, fact.parameter = SUFFIXES.get(suffix, VALUE), subjects.index(subject) - 1
    for i in range(formula.fact_count):
        if formula.facts[i].kind == fact.kind and formula.facts[i].parameter == fact.parameter:
            return i
    if formula.fact_count == MAX_FACTS:
        raise TypeError(
            f"{formula.op.name}: expected its derivative to name at most {MAX_FACTS} things"
        )
    formula.facts[formula.fact_count] = fact
    formula.fact_count += 1
    return formula.fact_count - 1


# Recording

cdef inline ParameterKind kind_of_input(Formula formula, int input) noexcept:
    return formula.op.signature.kinds[formula.inputs[input]]


cdef inline bint takes_sequence(Formula formula, int input) noexcept:
    return kind_of_input(formula, input) in (ParameterKind.TENSORS, ParameterKind.ANY)


cdef inline bint is_sequence(Formula formula, int input, arg) noexcept:
    return isinstance(arg, (tuple, list)) and takes_sequence(formula, input)


cdef inline bint find_needed(Formula formula, PyObject** args, uint64_t* needed) except -1:
    cdef IterArgs walk
    cdef uint64_t facts = 0
    cdef bint found = False
    cdef int i
    for i in range(formula.input_count):
        walk = iter_args(args + formula.inputs[i], 1, Tensor)
        while next_arg(&walk):
            if has_history((<Tensor>walk.current).impl):
                facts, found = facts | formula.input_facts[i], True
    needed[0] = facts
    return found


cdef Node begin_with_sequences(Formula formula, PyObject** args):
    """Each item has an edge, so the node also saves where the edges of each input start."""
    cdef list items = [], starts = [0]
    for i in range(formula.input_count):
        arg = <object>args[formula.inputs[i]]
        items += arg if is_sequence(formula, i, arg) else (arg,)
        starts.append(len(items))
    cdef Node node = new_node(formula, len(items), formula.fact_count + 1)
    for edge, item in enumerate(items):
        if isinstance(item, Tensor):
            set_edge(node, edge, history_of((<Tensor>item).impl))
    set_saved(node, formula.fact_count, tuple(starts))
    return node


cdef inline Py_ssize_t start_of(Formula formula, Node node, int input) except -1:
    return saved_at(node, formula.fact_count)[input] if formula.has_sequences else input


cdef inline Py_ssize_t first_edge(Formula formula, Node node, int parameter) except -9:
    cdef int i
    for i in range(formula.input_count):
        if formula.inputs[i] == parameter:
            return start_of(formula, node, i)
    return NO_HISTORY


cdef inline PyObject* edge_knowing(Formula formula, Node node, int fact) noexcept:
    """The edge, if any, whose node has this fact already, so that it need not be saved."""
    cdef int i
    if formula.facts[fact].kind == SHAPE and not formula.has_sequences:
        for i in range(formula.input_count):
            if formula.inputs[i] == formula.facts[fact].parameter:
                return node.slots[i]
    return NULL


cdef object fact_about(value, int kind, Py_ssize_t origin):
    cdef TensorImpl impl
    cdef Py_ssize_t i, step
    if isinstance(value, Tensor):
        impl = (<Tensor>value).impl
        if kind == VALUE:
            return save(<Tensor>value, origin)
        if kind == SHAPE:
            return new_size(sizes_of(impl), dim_of(impl))
        if kind == DTYPE:
            return dtype_of(impl.dtype)
        return backend_of(impl).device if kind == DEVICE else window_of(impl)
    if not isinstance(value, (tuple, list)):
        return value if kind == VALUE else None
    for item in value:
        if isinstance(item, Tensor):
            step = 0 if origin == NO_HISTORY else 1 if origin >= 0 else -1
            return [fact_about(value[i], kind, origin + i * step) for i in range(len(value))]
    return value if type(value) is tuple else tuple(value)


# The backward pass

cdef tuple with_zeros(list grads, tuple results):
    for i, result in enumerate(results):
        if grads[i] is None and result is not None:
            shape, dtype, device = result
            grads[i] = ops.zeros(shape, dtype=dtype, device=device)
    return tuple(grads)


@cython.final
cdef class ResultsOnDemand:
    """Several saved results, of which only those that a derivative reads have to be unchanged."""

    cdef Node node
    cdef list saved
    cdef bint with_history

    def __getitem__(self, Py_ssize_t index):
        return restore(self.node, self.saved[index], self.with_history)


cdef object restore_results(Node node, list saved, bint with_history):
    try:
        return restore(node, saved, with_history)
    except RuntimeError:  # as after relu_ on the values of a max pool, which needs only its indices
        pass
    cdef ResultsOnDemand results = ResultsOnDemand()
    results.node, results.saved, results.with_history = node, saved, with_history
    return results


cdef inline object batched_as(grad, list facts):
    """A derivative may write values that depend on batched facts to a buffer made like `grad`."""
    cdef IterArgs walk = iter_args(items_of(<PyObject*>facts), len(facts), Tensor)
    while next_arg(&walk):
        if is_intercepted((<Tensor>walk.current).impl):
            backend = backend_of((<Tensor>walk.current).impl)
            if hasattr(backend, "batched_like"):  # a level of vmap
                return backend.batched_like(grad, tuple(facts))
    return grad


cdef object conjugated(value):
    """A saved value as the derivative of a holomorphic op needs it in the backward pass.

    The gradient is grad * conj(f'(z)), and conj(f'(z)) is f'(conj(z)) for a real formula.
    """
    if isinstance(value, Tensor):
        return ops.conj_forward(value) if is_complex((<Tensor>value).impl.dtype) else value
    if type(value) is tuple:
        return tuple([conjugated(item) for item in value])
    return value.conjugate() if type(value) is type(1j) else value


cdef object call_term(Formula formula, Term term, Node node, grad, Flow flow):
    cdef PyObject* args[MAX_FACTS]
    cdef bint with_history = not thread_state().no_grad
    cdef list kept = [None] * term.arity
    cdef PyObject* edge
    cdef int i
    for i in range(term.arity):
        if term.takes[i] == GRAD or term.takes[i] == INTO:
            continue
        if term.takes[i] == NEEDS:
            value = needs_of(formula, term, node, flow)
        elif term.takes[i] == OWNS_GRAD:
            value = flow.owns_grad
        elif (edge := edge_knowing(formula, node, term.takes[i])) != NULL:
            value = new_size(elements(&(<Node>edge).sizes), (<Node>edge).sizes.size)
        else:
            value = saved_at(node, term.takes[i])
            if type(value) is list and formula.facts[term.takes[i]].parameter < 0:
                value = restore_results(node, value, with_history)
            else:
                value = restore(node, value, with_history)
            if formula.op.holomorphic:
                value = conjugated(value)
        kept[i], args[i] = value, <PyObject*>value
    # Only an op whose result is batched can have batched facts.
    if (node.results is not None or off_fast_path[node.dense_id]) and (
        not isinstance(formula.op, Pointwise)
    ):
        grad = batched_as(grad, kept)
    into = None
    for i in range(term.arity):
        if term.takes[i] == GRAD:
            args[i] = <PyObject*>grad
        elif term.takes[i] == INTO:
            if not (isinstance(grad, Tensor) and is_intercepted((<Tensor>grad).impl)):
                into = flow.lend(node.slots[start_of(formula, node, term.first_input)])
            args[i] = <PyObject*>into
    return vectorcall(term.function, args, term.arity, NULL)


cdef tuple needs_of(Formula formula, Term term, Node node, Flow flow):
    cdef Py_ssize_t edge
    cdef int i
    needs = []
    for i in range(term.first_input, term.first_input + term.input_count):
        wanted = False
        for edge in range(start_of(formula, node, i), start_of(formula, node, i + 1)):
            wanted = wanted or flow.wants(node.slots[edge])
        needs.append(wanted)
    return tuple(needs)


cdef inline int give_input(Formula formula, int input, Node node, grad, Flow flow) except -1:
    cdef Py_ssize_t edge, first = start_of(formula, node, input)
    if grad is None:
        return 0
    if not takes_sequence(formula, input) or (
        kind_of_input(formula, input) == ParameterKind.ANY and isinstance(grad, Tensor)
    ):
        if first == start_of(formula, node, input + 1):
            return 0  # it was an empty sequence
        return flow.give(node.slots[first], grad, node)
    for edge in range(first, start_of(formula, node, input + 1)):
        if node.slots[edge] != NULL:
            flow.give(node.slots[edge], grad[edge - first], node)
    return 0


# Calling a derivative with no graph, for forward mode and vmap. Parameters go by their positions.

def formula_name(Op op not None) -> str:
    """The name of an op's node, such as "MulBackward0"."""
    return formula_of(op).name


def saved_names(Node node not None) -> dict:
    """The index of each argument, and of the result, that the node of an op can save."""
    if not isinstance(node.rule, Formula):
        return {}
    cdef Formula formula = <Formula>node.rule
    names = ("result", *formula.op.signature.names)
    return {
        names[formula.facts[i].parameter + 1]: i
        for i in range(formula.fact_count) if formula.facts[i].kind == VALUE
    }


def differentiable_parameters(Op op not None) -> list:
    """The parameters that an op's derivative gives gradients for."""
    cdef Formula formula = formula_of(op)
    return [formula.inputs[i] for i in range(formula.input_count)]


def facts_for(Op op not None, tuple args not None, result, needed) -> list:
    """What the derivative takes, of a call's arguments and result, for the `needed` gradients."""
    cdef Formula formula = formula_of(op)
    cdef list facts = [None] * formula.fact_count
    cdef uint64_t wanted = 0
    cdef Fact fact
    cdef int i
    for i in range(formula.input_count):
        if formula.inputs[i] in needed:
            wanted |= formula.input_facts[i]
    for i in range(formula.fact_count):
        fact = formula.facts[i]
        if wanted >> i & 1:
            value = result if fact.parameter < 0 else args[fact.parameter]
            facts[i] = value if fact.kind == VALUE else fact_about(value, fact.kind, NO_HISTORY)
    return facts


def pull_back(Op op not None, list facts not None, grad, needed, bint is_tangent=False) -> dict:
    """The gradients of the `needed` parameters as the derivative gives them, not yet summed.

    If `grad` is a tangent, the derivative of a holomorphic op is not conjugated.
    """
    cdef Formula formula = formula_of(op)
    cdef Term term
    cdef dict found = {}
    cdef list values
    cdef int i
    if op.holomorphic and not is_tangent:
        facts = [conjugated(fact) for fact in facts]
    if not isinstance(op, Pointwise):
        grad = batched_as(grad, facts)
    for term in formula.terms:
        served = [formula.inputs[term.first_input + i] for i in range(term.input_count)]
        needs = tuple([parameter in needed for parameter in served])
        if True in needs:
            values = [
                facts[term.takes[i]] if term.takes[i] >= 0
                else grad if term.takes[i] == GRAD
                else needs if term.takes[i] == NEEDS
                else None
                for i in range(term.arity)
            ]
            grads = term.function(*values)
            if grads is not None:
                found.update(zip(served, grads if term.returns_tuple else (grads,)))
    return found
