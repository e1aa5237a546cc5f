"""The attributes and methods that autograd gives to Tensor."""

from c10._tensor cimport Tensor, defined_impl, track, wrap
from c10.autograd.history cimport history_of
from c10.autograd.node cimport (
    LEAF, Node, attach, base_has_history, has_history, leave_base, new_node, node_of, notes_of,
    set_node, shown_tangents,
)
from c10.guts.dtype cimport is_differentiable
from c10.guts.hold cimport check_not_held
from c10.guts.overlap cimport same_elements
from c10.guts.tensor_impl cimport TensorImpl, bump_version, same_sizes, same_window
from c10.op.state cimport open_modes, thread_state

import sys
from _warnings import warn
from _weakref import ref

from c10._tensor import install
from c10.autograd.grad_mode import saves_inference_tensors
from c10.autograd.hooks import RemovableHandle
from c10.op.state import announce
from c10.op.table import ops

# The leaf nodes of tensors that don't require grad, but have a `.grad` or once did require it,
# with a weak reference to the handle, by its id.
cdef dict dormant = {}


cdef Node dormant_leaf(Tensor tensor):
    entry = dormant.get(id(tensor)) if dormant else None
    return None if entry is None else entry[0]


cdef Node make_dormant(Tensor tensor, Node leaf):
    key = id(tensor)
    dormant[key] = leaf, ref(tensor, lambda _: dormant.pop(key, None))
    leaf.keeps_grad = False
    return leaf


cdef inline Node holder_of_grad(Tensor tensor):
    cdef Node node = history_of(defined_impl(tensor, "grad"))
    return dormant_leaf(tensor) if node is None else node


def _requires_grad(Tensor tensor not None) -> bool:
    """Whether ops on this tensor are recorded, so that gradients can reach it."""
    return has_history(defined_impl(tensor, "requires_grad"))


def _is_differentiated(Tensor tensor not None) -> bool:
    """Whether it requires grad or has a tangent, so that reading it outside ops would lose that."""
    cdef TensorImpl impl = defined_impl(tensor, "requires_grad")
    return has_history(impl) or any((shown_tangents(impl) or {}).values())


def requires_grad_(Tensor tensor not None, requires_grad=True) -> Tensor:
    """Make this tensor a leaf that collects gradients, or stop it being one."""
    cdef TensorImpl impl = defined_impl(tensor, "requires_grad_")
    if not isinstance(requires_grad, int):
        raise RuntimeError(f"requires_grad: expected a bool, got {type(requires_grad).__name__}")
    if impl.autograd is None and base_has_history(impl) and node_of(impl.base).rule is LEAF:
        leave_base(impl)  # the view is older than its base's graph, and no part of it
    cdef Node node = history_of(impl)
    if open_modes and (node is None) == bool(requires_grad):
        announce("requires_grad_", tensor, bool(requires_grad))
    if node is None and requires_grad:
        if not is_differentiable(impl.dtype):
            raise RuntimeError(f"requires_grad: expected a floating tensor, got {tensor.dtype}")
        if impl.inference and not (thread_state().inference or saves_inference_tensors()):
            raise RuntimeError("requires_grad: expected a normal tensor, got an inference tensor")
        node = dormant_leaf(tensor) or new_node(LEAF, 0, 0)
        dormant.pop(id(tensor), None)
        node.keeps_grad, node.leaf = True, ref(tensor)
        leave_base(impl)
        # A leaf made from `t.data` needs another version counter than its own `.data` has.
        impl.version_index = 0
        attach(node, tensor)
    elif node is not None and not requires_grad:
        if node.rule is not LEAF:
            raise RuntimeError("requires_grad: expected a leaf to switch off; detach() any other")
        make_dormant(tensor, node)
        set_node(impl, None)
    return tensor


def _get_grad(Tensor tensor not None):
    """The gradient that backward passes have added up, for a leaf or after `retain_grad()`."""
    cdef Node node = holder_of_grad(tensor)
    if node is not None and node.grad is None and node.rule is not LEAF and not node.keeps_grad:
        warn_of_non_leaf()
    return None if node is None else node.grad


cdef int warn_of_non_leaf() except -1:
    """c10's own modules, such as the tracer, look at the `.grad` of any tensor."""
    if not sys._getframe().f_globals.get("__name__", "").startswith("c10."):
        warn("grad: the tensor is not a leaf, so backward won't fill its .grad; use retain_grad()")
    return 0


def stored_grad(Tensor tensor not None):
    """`.grad` with no warning, for compiled callers, which have no frame of their own."""
    cdef Node node = holder_of_grad(tensor)
    return None if node is None else node.grad


def _set_grad(Tensor tensor not None, grad=None) -> None:
    cdef Node node = holder_of_grad(tensor)
    if grad is not None:
        if not isinstance(grad, Tensor):
            raise TypeError(f"grad: expected a Tensor or None, got {type(grad).__name__}")
        if grad is tensor or not same_sizes(tensor.impl, (<Tensor>grad).impl) or (
            (grad.dtype, grad.device) != (tensor.dtype, tensor.device)
        ):
            raise RuntimeError(
                f"grad: expected another tensor of {tensor.dtype} and shape {tuple(tensor.shape)} "
                f"on {tensor.device}, got {grad.dtype} and {tuple(grad.shape)} on {grad.device}"
            )
        node = node or make_dormant(tensor, new_node(LEAF, 0, 0))
    if node is not None:
        node.grad = grad
        if grad is not None and has_history((<Tensor>grad).impl):
            from c10.autograd.cycles import expose_grad
            expose_grad(node)


cdef Node maker_of(Tensor tensor):
    cdef Node node = history_of(defined_impl(tensor, "grad_fn"))
    return None if node is None or node.rule is LEAF else node


def _grad_fn(Tensor tensor not None):
    """The step of the backward pass for the op that made this tensor, or None for a leaf."""
    if maker_of(tensor) is None:
        return None
    from c10.autograd.grad_fn import shown
    return shown(maker_of(tensor))


def node_for(Tensor tensor not None, str op):
    """The node that takes the gradient of a tensor, which must require one."""
    announce("graph", tensor)
    return required_node(tensor, op)


def increment_version(Tensor tensor not None) -> None:
    announce("graph", tensor)
    bump_version(defined_impl(tensor, "increment_version"))


def _output_nr(Tensor tensor not None) -> int:
    """Which of its op's results this tensor is."""
    return 0 if maker_of(tensor) is None else maker_of(tensor).describe()[1]


def _is_leaf(Tensor tensor not None) -> bool:
    """Whether no recorded op made this tensor."""
    return maker_of(tensor) is None


def _base(Tensor tensor not None):
    """The tensor that this one is a view of, or None."""
    base = defined_impl(tensor, "_base").base
    return None if base is None else wrap(base)


def _data(Tensor tensor not None) -> Tensor:
    """The same memory, outside autograd. Assigning gives this tensor another's memory."""
    return ops.variable_data(tensor)


def _set_data(Tensor tensor not None, data) -> None:
    if not isinstance(data, Tensor):
        raise TypeError(f"data: expected a Tensor, got {type(data).__name__}")
    cdef TensorImpl old = defined_impl(tensor, "data")
    cdef Node node = history_of(old)
    if node is not None and not data.dtype.is_differentiable:
        raise RuntimeError(
            f"data: expected a floating tensor as it requires grad, got {data.dtype}"
        )
    if (<Tensor>data).impl.storage is old.storage and same_elements((<Tensor>data).impl, old):
        return  # as in `p.data -= step`
    # A mode that follows tensors by their memory can't follow this.
    ops.expose(tensor)
    cdef TensorImpl new = same_window(defined_impl(data, "data"))
    check_not_held(old, "data")
    new.version_index, new.autograd = old.version_index, node
    tensor.impl = new


def detach_(Tensor tensor not None) -> Tensor:
    """Cut this tensor from the graph that made it."""
    cdef TensorImpl impl = defined_impl(tensor, "detach_")
    if maker_of(tensor) is None:
        requires_grad_(tensor, False)
        if impl.autograd is None and not _is_differentiated(tensor):
            return tensor
    announce("detach_", tensor)
    impl.autograd, impl.base = None, None
    return tensor


cdef Node required_node(Tensor tensor, str op):
    cdef Node node = history_of(defined_impl(tensor, op))
    if node is None:
        raise RuntimeError(f"{op}: expected a tensor that requires grad, got one that does not")
    return node


def retain_grad(Tensor tensor not None) -> None:
    """Have backward passes fill `.grad` although this is not a leaf."""
    announce("hook", tensor)
    required_node(tensor, "retain_grad").keeps_grad = True


def _retains_grad(Tensor tensor not None) -> bool:
    """Whether `retain_grad()` has been called on this tensor, which is not a leaf."""
    cdef Node node = maker_of(tensor)
    return node is not None and node.keeps_grad


cdef object add_hook(Tensor tensor, str kind, hook, str op):
    import c10.autograd.cycles  # no-cython-lint
    announce("hook", tensor)
    hooks = notes_of(required_node(tensor, op)).setdefault(kind, {})
    handle = RemovableHandle(hooks)
    hooks[handle.id] = hook
    track(tensor)
    return handle


def register_hook(Tensor tensor not None, hook):
    """Call `hook(grad)` with each gradient of this tensor. It may return a replacement."""
    return add_hook(tensor, "hooks", hook, "register_hook")


def register_post_accumulate_grad_hook(Tensor tensor not None, hook):
    """Call `hook(tensor)` whenever a backward pass has added to this leaf's `.grad`."""
    if maker_of(tensor) is not None:
        raise RuntimeError(
            "register_post_accumulate_grad_hook: expected a leaf, got another tensor"
        )
    handle = ref(tensor)

    def call():
        if (alive := handle()) is not None and hook(alive) is not None:
            raise RuntimeError("post-accumulate hook: expected None from it, got a value")

    return add_hook(tensor, "after_accumulating", call, "register_post_accumulate_grad_hook")


def is_inference(Tensor tensor not None) -> bool:
    """Whether this tensor was made in inference mode."""
    return defined_impl(tensor, "is_inference").inference != 0


install("requires_grad", property(_requires_grad, requires_grad_))
install("_is_differentiated", property(_is_differentiated))
install("grad", property(_get_grad, _set_grad, _set_grad))
install("grad_fn", property(_grad_fn))
install("output_nr", property(_output_nr))
install("is_leaf", property(_is_leaf))
install("_base", property(_base))
install("retains_grad", property(_retains_grad))
install("data", property(_data, _set_data))
for _method in (
    requires_grad_, detach_, retain_grad, register_hook, register_post_accumulate_grad_hook,
    is_inference,
):
    install(_method.__name__, _method)
