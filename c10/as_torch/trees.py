"""In PyTorch's pytrees a Size is a node. Code that recurses into every tuple relies on that."""

import c10
from c10.utils import _pytree

_pytree.register_pytree_node(
    c10.Size,
    lambda size: (list(size), None),
    lambda sizes, _: tuple(sizes),
    serialized_type_name="torch.Size",
    flatten_with_keys_fn=lambda size: (
        [(_pytree.SequenceKey(place), n) for place, n in enumerate(size)],
        None,
    ),
)
