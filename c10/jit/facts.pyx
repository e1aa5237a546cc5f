"""What the tracer needs to know of a tensor and its history, and Python can't see."""

from c10._tensor cimport Tensor
from c10.autograd.history cimport history_of
from c10.autograd.node cimport Node, Saved, has_history, saved_at
from c10.cpu.prepared cimport note_unseen_write
from c10.guts.dtype cimport dtype_of, itemsize
from c10.guts.geometry cimport int_tuple
from c10.guts.tensor_impl cimport TensorImpl, dim_of, is_tracked, shape_of, strides_of
from c10.op.registry cimport backend_of


def facts_of(Tensor tensor not None) -> tuple:
    """The addresses of its impl and storage, and its window.

    The window is the dtype, sizes, strides, offset in bytes and version index.
    """
    cdef TensorImpl impl = tensor.impl
    window = (
        dtype_of(impl.dtype), shape_of(impl), int_tuple(strides_of(impl), dim_of(impl)),
        impl.offset * itemsize(impl.dtype), impl.version_index,
    )
    return id(impl), id(impl.storage), window


def is_intercepted(Tensor tensor not None) -> bool:
    return tensor.defined() and backend_of(tensor.impl).intercept_rank > 0


def is_view_made_without_grad(Tensor tensor not None) -> bool:
    """Whether it does not require grad, though autograd must record a write through it."""
    return is_tracked(tensor.impl) and not has_history(tensor.impl)


def is_shared_with_arrays(Tensor tensor not None) -> bool:
    return tensor.impl.storage.pins > 0 or tensor.impl.storage.borrowed != 0


def versions_of(Tensor tensor not None) -> tuple:
    return tensor.impl.storage.versions[0], tensor.impl.storage.versions[1]


def set_versions(Tensor tensor not None, tuple versions not None) -> None:
    note_unseen_write(tensor.impl.storage)
    tensor.impl.storage.versions[0], tensor.impl.storage.versions[1] = versions


cdef list saved_by(Node node):
    found = []
    for i in range(node.slot_count - node.edge_count):
        saved = saved_at(node, i)
        found += saved if type(saved) is list else [saved]
    return [item for item in found if type(item) is Saved]


cdef list edges_of(Node node):
    return [<object>node.slots[i] for i in range(node.edge_count) if node.slots[i] != NULL]


cdef list history_behind(list tensors, set ends):
    """The nodes that the tensors' gradients pass through before any of `ends`, oldest first."""
    cdef list stack = [history_of((<Tensor?>tensor).impl) for tensor in tensors]
    cdef dict found = {}
    cdef Node node
    while stack:
        node = stack.pop()
        if node is not None and node.sequence not in found and node not in ends:
            found[node.sequence] = node
            stack += edges_of(node)
    return [found[sequence] for sequence in sorted(found)]


def are_spent(list tensors not None) -> list:
    """For each tensor, whether a backward pass has freed something that its gradient needs."""
    cdef set spent = set()
    for node in history_behind(tensors, set()):
        is_freed = any([(<Saved>saved).impl is None for saved in saved_by(node)])
        if is_freed or not spent.isdisjoint(edges_of(node)):
            spent.add(node)
    return [history_of((<Tensor>tensor).impl) in spent for tensor in tensors]


def gradient_groups(list outputs not None, list inputs not None) -> list:
    """A number for each output. Outputs have the same one if, on the way back to the inputs, both
    pass through a node that saved a tensor, which a backward pass from either would free."""
    if len(outputs) < 2:
        return [0] * len(outputs)
    cdef dict leaders = {}  # a union-find forest of the nodes that save, or lead to one that does
    for node in history_behind(outputs, {history_of((<Tensor?>t).impl) for t in inputs}):
        behind = [leader_of(edge, leaders) for edge in edges_of(node) if edge in leaders]
        if behind or saved_by(node):
            leaders[node] = node
            for leader in behind:
                leaders[leader] = node
    cdef dict numbers = {}
    nodes = [history_of((<Tensor>tensor).impl) for tensor in outputs]
    keys = [leader_of(node, leaders) if node in leaders else node for node in nodes]
    return [numbers.setdefault(key, len(numbers)) for key in keys]


cdef object leader_of(node, dict leaders):
    while leaders[node] is not node:
        leaders[node] = leaders[leaders[node]]
        node = leaders[node]
    return node
