"""The base class of every layer and model."""

from __future__ import annotations

import operator
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Self

import c10
from c10 import Tensor
from c10.nn.hooks import ForwardHook, Hookable, call_with_hooks, registration_hooks
from c10.nn.hooks import register_module_forward_hook as register_module_forward_hook
from c10.nn.hooks import register_module_forward_pre_hook as register_module_forward_pre_hook
from c10.nn.members import Members
from c10.nn.parameter import Buffer, Parameter
from c10.nn.state import Stateful, _WrappedHook

_MEMBER_TABLES = ("_parameters", "_buffers", "_modules")
_HOOK_TABLES = [
    name for part in (Hookable, Stateful) for name in part.__annotations__ if "_hooks" in name
]


class Module(Hookable, Stateful):
    """A callable that owns parameters, buffers and other modules.

    Subclass it, assign those as attributes in `__init__`, and define `forward`.
    """

    # See Note [Members are plain attributes]. Private methods have two underscores, so that no
    # attribute of a subclass can hide them.

    training: bool
    call_super_init = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "_call_impl" in vars(cls) and cls.__call__ is Module.__call__:
            cls.__call__ = Module._wrapped_call_impl  # type: ignore[method-assign]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if self.call_super_init:
            super().__init__(*args, **kwargs)
        elif args or kwargs:
            raise TypeError(f"Module.__init__: expected no arguments, got {[*args, *kwargs]}")
        self.__start_empty()

    def __start_empty(self) -> None:
        attributes = vars(self)
        if "_modules" in attributes:  # With several bases, `__init__` may run more than once.
            for table in attributes.keys() & _MEMBER_TABLES:
                for name in attributes[table]:
                    attributes.pop(name, None)
        attributes.update(training=True, _non_persistent_buffers_set=set())
        attributes.update({table: Members(self) for table in _MEMBER_TABLES})
        attributes.update({table: OrderedDict() for table in _HOOK_TABLES})

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._forward_hooks or self._forward_pre_hooks or self._may_have_hooks:
            return call_with_hooks(self, args, kwargs)
        return self.forward(*args, **kwargs) if kwargs else self.forward(*args)  # copies no dict

    # In PyTorch, `__call__` is the second of these. Some packages override or call the first.
    _call_impl = __call__

    def _wrapped_call_impl(self, *args: Any, **kwargs: Any) -> Any:
        return self._call_impl(*args, **kwargs)

    def compile(self, *, min_elements: int | None = None, disable: bool = False, **_: Any) -> None:
        """Run `forward` under `c10.compile` from now on. Copies and pickles are not compiled.

        PyTorch's other options choose among its compilers, so they have no effect.
        """
        if not disable:
            self._compiled_call = c10.compile(operator.call, min_elements=min_elements)
            self._may_have_hooks = True

    if TYPE_CHECKING:
        forward: Callable[..., Any]

        def __getattr__(self, name: str) -> Any: ...

    else:

        def forward(self, *args: Any, **kwargs: Any) -> Any:
            """What the module computes. Call the module itself, so that hooks run."""
            raise NotImplementedError(f"{type(self).__name__} does not define forward")

    # Members

    def __setattr__(self, name: str, value: Any) -> None:
        attributes = vars(self)
        if isinstance(value, (Tensor, Module)) and isinstance(value, (Module, Parameter, Buffer)):
            self.__adopt(name, value)
        elif name in attributes.get("_parameters", ()):
            self.register_parameter(name, value)
        elif name in attributes.get("_modules", ()):
            self.__register("_modules", name, value, Module)
        elif name in attributes.get("_buffers", ()):
            self.__set_buffer(name, value, name not in self._non_persistent_buffers_set)
        elif name in _MEMBER_TABLES and name in attributes:
            members = dict(value)
            self.__table(name).clear()
            attributes[name].update(members)
        elif name in ("_backward_hooks", "_backward_pre_hooks"):  # perhaps another module's
            attributes.update({name: value, "_may_have_hooks": True})
        elif name == "__class__":
            object.__setattr__(self, name, value)
            for table in attributes.keys() & _MEMBER_TABLES:
                self.__table(table).show_again()
        elif hasattr(type(self), name):  # perhaps a property
            object.__setattr__(self, name, value)
        else:
            attributes[name] = value

    def __adopt(self, name: str, value: Any) -> None:
        """Register `value` by its type, in place of whatever else had that name."""
        if isinstance(value, Parameter):
            table = self.__table("_parameters")
        else:
            table = self.__table("_modules" if isinstance(value, Module) else "_buffers")
        if name in self._parameters and table is not self._parameters:
            self.register_parameter(name, value)  # raises, as only a Parameter may replace one
        is_taken = name in vars(self) or name in self._modules or name in self._buffers
        if is_taken and name not in table:
            Module.__delattr__(self, name)
        if isinstance(value, Buffer):
            self.__set_buffer(name, value, value.persistent)
        elif isinstance(value, Parameter):
            self.register_parameter(name, value)
        else:
            table[name] = self.__hooked("_modules", name, value)

    def __set_buffer(self, name: str, value: Any, persistent: bool) -> None:
        if persistent:  # older overrides of register_buffer take two arguments
            self.register_buffer(name, value)
        else:
            self.register_buffer(name, value, False)

    def __delattr__(self, name: str) -> None:
        for table in _MEMBER_TABLES:
            if name in vars(self).get(table, ()):
                del self.__table(table)[name]
                self._non_persistent_buffers_set.discard(name)
                return
        object.__delattr__(self, name)

    def __table(self, table: str) -> Members:
        if table not in vars(self):
            raise AttributeError(
                f"{type(self).__name__}: call super().__init__() before assigning "
                "parameters, buffers or modules"
            )
        members = vars(self)[table]
        if not (isinstance(members, Members) and members.belongs_to(self)):
            # A subclass has copied or restored `__dict__` in its own way.
            vars(self)[table] = Members(self)
            vars(self)[table].update(members)
        return vars(self)[table]

    def __register(self, table: str, name: str, value: Any, kind: type) -> None:
        members = self.__table(table)
        owner = type(self).__name__
        if not isinstance(name, str):
            raise TypeError(f"{owner}: expected a str as name, got {type(name).__name__}")
        if value is not None and not isinstance(value, kind):
            raise TypeError(
                f"{owner}: expected a {kind.__name__} or None for {name!r}, "
                f"got {type(value).__name__}"
            )
        if not name or "." in name:
            raise KeyError(f"{owner}: expected a name that is not empty and has no '.': {name!r}")
        if name not in members and hasattr(self, name):
            raise KeyError(f"{owner}: attribute {name!r} already exists")
        members[name] = self.__hooked(table, name, value) if registration_hooks[table] else value

    def __hooked(self, table: str, name: str, value: Any) -> Any:
        for hook in list(registration_hooks[table].values()):
            if value is not None and (changed := hook(self, name, value)) is not None:
                value = changed
        return value

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        self.__register("_parameters", name, param, Parameter)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Keep a tensor that is not trained. Only a persistent one is in the state dict."""
        self.__register("_buffers", name, tensor, Tensor)
        if persistent:
            self._non_persistent_buffers_set.discard(name)
        else:
            self._non_persistent_buffers_set.add(name)

    def add_module(self, name: str, module: Module | None) -> None:
        self.__register("_modules", name, module, Module)

    def register_module(self, name: str, module: Module | None) -> None:
        self.add_module(name, module)

    def __member(self, table: str, target: str) -> Any:
        path, _, name = target.rpartition(".")
        members = vars(self.get_submodule(path))[table]
        if name not in members or (members[name] is None and table == "_parameters"):
            raise AttributeError(f"{type(self).__name__}: {target!r} is not among its {table[1:]}")
        return members[name]

    def get_submodule(self, target: str) -> Module:
        module = self
        for name in target.split(".") if target else ():
            if not isinstance(module := getattr(module, name, None), Module):  # type: ignore[assignment]
                raise AttributeError(f"{type(self).__name__}: {target!r} is not among its modules")
        return module

    def get_parameter(self, target: str) -> Parameter:
        return self.__member("_parameters", target)

    def get_buffer(self, target: str) -> Tensor:
        return self.__member("_buffers", target)

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        if not target or not isinstance(module, Module):
            raise ValueError(
                f"set_submodule: expected a name and a Module, got {target!r} and "
                f"{type(module).__name__}"
            )
        path, _, name = target.rpartition(".")
        parent = self.get_submodule(path) if path else self
        if (strict or hasattr(parent, name)) and not isinstance(getattr(parent, name), Module):
            raise AttributeError(f"set_submodule: {target!r} is not a module")
        setattr(parent, name, module)

    # Walking the tree. A member that is reached twice (tied weights) is given once.

    def named_children(self) -> Iterator[tuple[str, Module]]:
        seen = {id(None)}
        for name, child in self._modules.items():
            if id(child) not in seen:
                seen.add(id(child))
                yield name, child

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        seen = set() if memo is None else memo
        stack = [(prefix, self)]
        while stack:
            path, module = stack.pop()
            if module is None or module in seen:
                continue
            if module is not self and type(module).named_modules is not Module.named_modules:
                yield from module.named_modules(seen, path, remove_duplicate)
                continue
            if remove_duplicate:
                seen.add(module)
            yield path, module
            for name, child in reversed(module._modules.items()):
                stack.append((f"{path}.{name}" if path else name, child))

    def _named_members(
        self,
        get_members_fn: Callable[[Module], Iterable[tuple[str, Any]]],
        prefix: str = "",
        recurse: bool = True,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, Any]]:
        seen = {id(None)}
        modules: Iterable[tuple[str, Module]] = [(prefix, self)]
        if recurse:
            modules = self.named_modules(prefix=prefix, remove_duplicate=remove_duplicate)
        for path, module in modules:
            for name, tensor in get_members_fn(module):
                if id(tensor) not in seen:
                    if remove_duplicate:
                        seen.add(id(tensor))
                    yield f"{path}.{name}" if path else name, tensor

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        return self._named_members(
            lambda m: m._parameters.items(), prefix, recurse, remove_duplicate
        )

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self._named_members(lambda m: m._buffers.items(), prefix, recurse, remove_duplicate)

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        return (module for _, module in self.named_modules(remove_duplicate=remove_duplicate))

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        if recurse and type(self).named_parameters is Module.named_parameters:
            return self.__all_parameters()
        return (param for _, param in self.named_parameters(recurse=recurse))

    def __all_parameters(self) -> Iterator[Parameter]:
        """Training loops ask at every step, so this walk builds no names."""
        seen, stack, usual = {id(None)}, [self], Module.named_modules
        while stack:
            if (module := stack.pop()) is None:
                continue
            params: Iterable[Any] = ()
            if type(module).named_modules is not usual:
                params = (p for _, m in module.named_modules() for p in m._parameters.values())
            else:
                if module._parameters:
                    params = module._parameters.values()
                if module._modules and (key := id(module)) not in seen:
                    seen.add(key)
                    stack += reversed(module._modules.values())
            for param in params:
                if (key := id(param)) not in seen:
                    seen.add(key)
                    yield param

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` on every module of the tree, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # Modes and gradients

    def train(self, mode: bool = True) -> Self:
        if not isinstance(mode, bool):
            raise ValueError(f"train: expected a bool, got {type(mode).__name__}")
        if self.training is not mode:
            self.training = mode
        kind = type(self)
        children: Iterable[Module | None]
        if kind.children is not Module.children or kind.named_children is not Module.named_children:
            children = self.children()
        elif self._modules:
            children = self._modules.values()
        else:
            return self
        for child in children:
            if child is not None:
                child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for param in self.parameters():
            param.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        for param in self.parameters():
            if set_to_none:
                param.grad = None
            elif param.grad is not None:
                param.grad.detach_().zero_()

    # Conversion

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Convert every tensor. Parameters stay the same objects, which optimisers hold."""
        for child in self.children() if recurse else ():
            child._apply(fn)
        for param in self._parameters.values():
            if param is None:
                continue
            with c10.no_grad():
                converted, grad = fn(param), param.grad
                if converted is not param:
                    param.grad = None
                    param.data = converted
                if grad is not None:
                    param.grad = fn(grad)
        for name, buffer in self._buffers.items():
            if buffer is not None:
                self.__table("_buffers")[name] = fn(buffer)
        return self

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Move and cast in place, with the arguments of `Tensor.to`. Integers are not cast."""
        layout = kwargs.pop("memory_format", None)
        cast = c10.zeros((), device="cpu").to(*args, **kwargs)
        if not (cast.is_floating_point() or cast.is_complex()):
            raise TypeError(f"Module.to: expected a floating-point dtype, got {cast.dtype}")
        if "copy" in kwargs:
            raise RuntimeError("Module.to: expected no copy=, as it converts in place")

        def convert(tensor: Tensor) -> Tensor:
            if layout is not None and tensor.dim() in (4, 5):
                tensor = tensor.to(memory_format=layout)
            if tensor.is_floating_point() or tensor.is_complex():
                return tensor.to(*args, **kwargs)
            return tensor.to(tensor.new_zeros(()).to(*args, **kwargs).device)

        return self._apply(convert)

    def to_empty(self, *, device: Any, recurse: bool = True) -> Self:
        """Move to `device` without copying the values."""
        return self._apply(lambda tensor: c10.empty_like(tensor, device=device), recurse)

    def type(self, dst_type: Any) -> Self:
        return self._apply(lambda tensor: tensor.type(dst_type))

    # These name Module.to, because a subclass's `to` may have another meaning or call them.

    def cpu(self) -> Self:
        return Module.to(self, "cpu")

    def cuda(self, device: Any = None) -> Self:
        return Module.to(self, f"cuda:{device}" if isinstance(device, int) else device or "cuda")

    def __cast_floats(self, dtype: c10.dtype) -> Self:
        return self._apply(lambda x: x.to(dtype) if x.is_floating_point() else x)

    def float(self) -> Self:
        return self.__cast_floats(c10.float32)

    def double(self) -> Self:
        return self.__cast_floats(c10.float64)

    def half(self) -> Self:
        return self.__cast_floats(c10.float16)

    def bfloat16(self) -> Self:
        return self.__cast_floats(c10.bfloat16)

    # Copying and printing

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self) | {table: dict(vars(self)[table]) for table in _MEMBER_TABLES}
        state.pop("_compiled_call", None)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__start_empty()
        for name, value in state.items():
            if name in _MEMBER_TABLES:
                vars(self)[name].update(value)
            else:
                vars(self)[name] = value
        if self._backward_hooks or self._backward_pre_hooks:
            self._may_have_hooks = True
        if "_forward_hooks_with_kwargs" not in state:
            self.__upgrade_hooks()

    def __upgrade_hooks(self) -> None:
        """Bring the hooks that version 0.1 pickled into today's tables."""
        for name in _HOOK_TABLES:
            table = vars(self)[name]
            for key, hook in table.items():
                if isinstance(hook, ForwardHook):
                    table[key] = hook.hook
                    if hook.with_kwargs:
                        vars(self)[f"{name}_with_kwargs"][key] = True
                    if hook.always_call:
                        self._forward_hooks_always_called[key] = True
                elif name == "_state_dict_hooks":
                    table[key] = _WrappedHook(hook)
                elif name == "_load_state_dict_pre_hooks" and not isinstance(hook, _WrappedHook):
                    table[key] = _WrappedHook(hook, self)

    def __dir__(self) -> list[str]:
        members = (name for table in _MEMBER_TABLES for name in vars(self).get(table, ()))
        return sorted(name for name in {*super().__dir__(), *members} if not name[0].isdigit())

    def _get_name(self) -> str:
        return type(self).__name__

    def extra_repr(self) -> str:
        """The settings to print between the brackets of the module's repr."""
        return ""

    def __repr__(self) -> str:
        lines = self.extra_repr().splitlines()
        if not self._modules and len(lines) < 2:
            return f"{self._get_name()}({''.join(lines)})"
        for name, child in self._modules.items():
            lines += f"({name}): {child!r}".splitlines()
        return "\n  ".join([f"{self._get_name()}(", *lines]) + "\n)"
