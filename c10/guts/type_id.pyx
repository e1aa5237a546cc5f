"""The small integers that kernels are looked up by."""

from c10.guts.checks import check

type_ids = []


class TypeId(int):
    """A tensor's kind, given out at run time. It inherits the kernels of its `parent`."""

    def __new__(cls, name: str, parent=None):
        if not (parent is None or isinstance(parent, TypeId)):
            raise TypeError(f"TypeId: expected a TypeId as parent, got {type(parent).__name__}")
        check(len(type_ids) < MAX_TYPE_IDS, "TypeId: all {} ids are taken", MAX_TYPE_IDS)
        self = int.__new__(cls, len(type_ids))
        self.name, self.parent = name, parent
        strided_ids[len(type_ids)] = self
        type_ids.append(self)
        if not hasattr(cls, name):
            setattr(cls, name, self)
        return self

    def add_strided_variant(self, name: str):
        """Give tensors of this id a child id to carry while they are not dense."""
        variant = TypeId(name, self)
        strided_ids[<int>self] = variant
        return variant

    def __repr__(self):
        return f"TypeId.{self.name}"

    def __reduce__(self):
        return getattr, (TypeId, self.name)


TypeId("Undefined")
