import pytest

from c10.ir import GraphLoopError, Node, compute_post_order, graph_size


def diamond():
    top = Node("top")
    left, right = Node("left", [top]), Node("right", [top, top])
    return top, left, right, Node("bottom", [left, right])


def test_each_node_comes_once_after_its_operands():
    top, left, right, bottom = diamond()
    assert compute_post_order([bottom, left, bottom]) == [top, left, right, bottom]
    assert graph_size(bottom) == 4
    assert graph_size([left, right]) == 3
    assert compute_post_order([]) == []


def test_continues_from_an_earlier_call():
    top, left, right, bottom = diamond()
    emitted = {}
    assert compute_post_order([left], emitted) == [top, left]
    assert compute_post_order([bottom], emitted) == [right, bottom]
    assert compute_post_order([bottom], emitted) == []
    assert set(emitted) == {top, left, right, bottom}


def test_a_loop_is_named_and_changes_nothing():
    top, _, _, bottom = diamond()
    top.operands.append(bottom)
    emitted = {}
    with pytest.raises(GraphLoopError, match="bottom") as caught:
        compute_post_order([Node("fine"), bottom], emitted)
    assert caught.value.node is bottom
    assert not emitted


def test_sharing_takes_linear_time():
    node = Node("start")
    for _ in range(200):
        node = Node("twice", [node, node])
    assert graph_size(node) == 201


def test_a_million_nodes_are_ordered_and_freed_on_a_small_stack(on_a_small_stack):
    def work():
        node = Node("start")
        for _ in range(999_999):
            node = Node("next", [node])
        return graph_size(node)

    assert on_a_small_stack(work) == 1_000_000
