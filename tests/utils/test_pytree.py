"""Pytrees, and registered containers in transforms and traces."""

import pickle
from collections import OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass
from enum import Enum

import pytest

import c10
from c10.utils import _pytree as pytree

Point = namedtuple("Point", "x y")


class Colour(Enum):
    RED = 1


@dataclass
class Output(OrderedDict):
    """Like a transformers output: its fields are items too."""

    logits: object = None
    loss: object = None

    def __post_init__(self):
        self.update({name: x for name, x in vars(self).items() if x is not None})


@dataclass(slots=True)
class Pair:
    first: object
    second: object = None


class Scaled:
    """Its flatten function leaves `scale` out."""

    def __init__(self, tensor, scale=1):
        self.tensor, self.scale = tensor, scale


pytree.register_pytree_node(
    Output,
    pytree._dict_flatten,
    lambda values, keys: Output(**pytree._dict_unflatten(values, keys)),
    flatten_with_keys_fn=pytree._dict_flatten_with_keys,
    serialized_type_name="tests.Output",
)
pytree.register_dataclass(Pair)
pytree.register_pytree_node(Scaled, lambda s: ([s.tensor], None), lambda xs, _: Scaled(*xs))

TREES = [
    3,
    [],
    (1, [2, None], {"a": 3, Colour.RED: ()}),
    OrderedDict(b=1, a=deque([2, 3], 5)),
    defaultdict(list, a=[1], b=2),
]


@pytest.mark.parametrize("tree", [*TREES, Point(1, [2]), Output(1, [2]), Pair(1), Pair([1], 2)])
def test_a_tree_comes_back_whole(tree):
    leaves, spec = pytree.tree_flatten(tree)
    again = pytree.tree_unflatten(leaves, spec)
    assert type(again) is type(tree) and again == tree
    assert spec.num_leaves == len(leaves) and leaves == pytree.tree_leaves(tree)
    assert {spec} == {pytree.tree_structure(again)} == {pickle.loads(pickle.dumps(spec))}
    with_paths = pytree.tree_leaves_with_path(tree)
    assert [pytree.key_get(tree, path) for path, _ in with_paths] == leaves


@pytest.mark.parametrize("tree", TREES)
def test_specs_print_and_dump_as_pytorchs_do(tree):
    theirs = pytest.importorskip("torch.utils._pytree")
    spec, their_spec = pytree.tree_structure(tree), theirs.tree_structure(tree)
    assert repr(spec) == repr(their_spec)
    assert pytree.treespec_pprint(spec) == theirs.treespec_pprint(their_spec)
    assert pytree.treespec_dumps(spec) == theirs.treespec_dumps(their_spec)
    assert pytree.treespec_loads(theirs.treespec_dumps(their_spec)) == spec


def test_maps():
    tree = {"a": [1, "x"], "b": Point(2, 3)}
    assert pytree.tree_map_only(int, abs, tree) == tree
    assert pytree.tree_map(lambda x, y: y, tree, {"b": Point(4, [5]), "a": [6, 7]})["b"] == (4, [5])
    assert pytree.tree_leaves(tree, is_leaf=pytree.is_namedtuple) == [1, "x", (2, 3)]
    paths = pytree.tree_map_with_path(lambda path, _: pytree.keystr(path), tree)
    assert paths == {"a": ["['a'][0]", "['a'][1]"], "b": ("['b'].x", "['b'].y")}
    assert pytree._broadcast_to_and_flatten((0, 1), pytree.tree_structure(([5, 5], 5))) == [0, 0, 1]


def test_refusals():
    with pytest.raises(ValueError, match="expected the structure"):
        pytree.tree_map(max, [1, 2], (1, 2))
    with pytest.raises(ValueError, match="expected 2 leaves, got 1"):
        pytree.tree_unflatten([1], pytree.tree_structure([1, 2]))
    with pytest.raises(ValueError, match="already registered"):
        pytree.register_pytree_node(list, None, None)
    with pytest.raises(NotImplementedError, match="serialized_type_name"):
        pytree.treespec_dumps(pytree.tree_structure(Point(1, 2)))


def test_transforms_take_and_give_registered_containers():
    x, y = c10.arange(3.0), c10.ones(2)
    grads = c10.func.grad(lambda p: p.first.square().sum() + p.second["y"].sum())(Pair(x, {"y": y}))
    assert grads.first.tolist() == [0, 2, 4] and grads.second["y"].tolist() == [1, 1]
    mapped = c10.vmap(lambda p: Output(p.first + p.second), (Pair(0, -1),))(Pair(x, x))
    assert type(mapped) is Output and mapped.logits.tolist() == [0, 2, 4]
    _, tangent = c10.func.jvp(lambda d: Pair(d["x"] * 3), *[(defaultdict(list, x=x),)] * 2)
    assert tangent.first.tolist() == [0, 3, 6]


def test_a_trace_replays_calls_with_registered_containers():
    traced = c10.jit.trace(lambda pair: Output(Pair(pair.first * 2), pair.first.sum()))
    for value in (1.0, 2.0, 3.0):
        out = traced(Pair(c10.full((2,), value)))
        assert type(out) is Output and list(out) == ["logits", "loss"] and out.loss is out["loss"]
        assert out.logits.first.tolist() == [2 * value] * 2 and out.logits.second is None
    assert traced.stats["hits"] == 2


def test_a_trace_sees_what_flatten_leaves_out():
    traced = c10.jit.trace(lambda s: Scaled(s.tensor * s.scale, s.scale + 1))
    for scale in (2, 2, 3, 3):
        out = traced(Scaled(c10.ones(1), scale))
        assert (out.tensor.item(), out.scale) == (scale, scale + 1)
    assert traced.stats["hits"] == 2


def test_a_trace_that_changes_a_registered_argument_is_not_replayed():
    def change(pair):
        pair.second = pair.first + 1

    traced = c10.jit.trace(change)
    for _ in range(3):
        traced(pair := Pair(c10.ones(1)))
        assert pair.second.item() == 2
