import itertools

import pytest

import c10
from c10.ir.passes.buffer_reuse import share_memory


def planned(function, *inputs):
    """The names in each node that runs, having checked the results against eager's."""
    traced = c10.jit.trace(function, tuple(tensor.clone() for tensor in inputs))
    results = []
    for way in (traced, function):
        c10.manual_seed(0)
        copies = [tensor.clone() for tensor in inputs]
        results.append((way(*copies), copies))
    c10.testing.assert_close(*results, rtol=1e-6, atol=1e-6)
    assert traced.stats["hits"] == 1
    graph = traced.graph_for(*inputs)
    return [" ".join(part.name for part in node.parts or [node]) for node in graph.nodes]


@pytest.fixture
def x():
    c10.manual_seed(0)
    return c10.randn(6, 8)


def test_dead_code_goes_but_draws_and_writes_stay(x):
    def function(x):
        x.exp().mul_(2)
        c10.rand(3)
        x[0].zero_()
        return c10.rand(2)

    assert sorted(planned(function, x)) == ["copy_", "draw", "draw"]


def test_common_subexpressions(x):
    assert planned(lambda x: x.exp() + x.exp(), x) == ["exp add"]
    assert planned(lambda x: c10.rand(3) - c10.rand(3), x) == ["draw", "draw", "sub"]
    assert planned(lambda x: x.exp() + x.add_(1).exp(), x) == ["exp add_ exp add"]
    assert planned(lambda x: 1 / (x * 0.0) + 1 / (x * -0.0).abs(), x.abs())[0].count("mul") == 2


def test_results_keep_memory_of_their_own(x):
    traced = c10.jit.trace(lambda x: (x.exp(), x.exp(), x * 1, c10.ones(2), x.clone()), (x,))
    results = [*traced(x), *traced(x), x]
    assert len({tensor.data_ptr() for tensor in results}) == len(results)


def test_constants_fold(x):
    assert planned(lambda x: x + c10.arange(8).float().exp() * c10.tensor([2.0]), x) == ["add"]


def test_peepholes(x):
    assert planned(lambda x: ((x * 1).neg().neg() / 1 - 0).clone().exp(), x) == ["exp"]
    assert planned(lambda x: (x + 0).exp(), x) == ["add exp"]  # -0.0 + 0 is 0.0
    assert planned(lambda x: x.clone() * x.add_(1), x) == ["clone add_ mul"]


def test_chains_fuse_with_broadcasts_and_several_results(x):
    def function(x, row):
        shifted = x + row
        return shifted, (shifted * x[:, :1]).tanh()

    assert planned(function, x, x[0]) == ["add mul tanh"]


def test_row_reductions_fuse_with_what_surrounds_them(x):
    def function(x):
        weights = (x - x.amax(-1, keepdim=True)).exp()
        return (weights / weights.sum(-1, keepdim=True).sqrt()).mean()

    assert planned(function, x) == ["amax sub exp sum sqrt div mean"]
    assert planned(lambda x: (x * 2).sum(0) + 1, x) == ["mul", "sum", "add"]


def test_pieces_are_computed_where_they_are_joined(x):
    steps = planned(lambda x: c10.cat([x.exp(), x.sin()], 1), x)
    assert steps == ["empty", "exp copy_", "sin copy_"]


def test_a_transposed_use_is_not_fused(x):
    assert planned(lambda x: (y := x.exp()) + y.t(), x[:, :6]) == ["exp", "add"]


def test_memory_is_shared_only_after_the_last_use():
    spans = {"a": (0, 1), "b": (1, 2), "c": (2, 3), "d": (3, 3)}
    offsets, total = share_memory(spans.items(), lambda _: 100)
    assert offsets == {"a": 0, "b": 128, "c": 0, "d": 128}
    assert total == 256


def test_large_values_are_dropped_at_their_last_use():
    def function(x):
        for _ in range(20):
            x = x.cumsum(0) * 0.001
        return x

    x = c10.ones(1 << 17)
    for optimize in (True, False):
        traced = c10.jit.trace(function, (x,), optimize=optimize)
        c10.cpu.reset_peak_memory_stats()
        before = c10.cpu.memory_stats()["live_bytes"]
        traced(x)
        assert c10.cpu.memory_stats()["peak_bytes"] - before <= 2.1 * x.nbytes


def test_printing(x):
    graph = c10.jit.trace(lambda x: x.sort(0)[0][1:] * 2 if x.sum() < 99 else x, (x,)).graph
    text = str(graph)
    assert text.startswith("graph(%0: float32[6, 8]):")
    assert "guard is_nonzero(%2) == True" in text
    assert "%3: float32[6, 8], %4: int64[6, 8] = sort(%0" in text
    dot = graph.to_dot()
    assert dot.startswith("digraph {") and "input0 -> node0;" in dot and "node0 -> node1;" in dot


@pytest.mark.parametrize("shape", [(5,), (9, 300), (3, 2500), (700, 3), (270, 1000)])
@pytest.mark.parametrize("dtype", [c10.float32, c10.float64, c10.float16, c10.int32])
def test_fused_arithmetic_has_eagers_bits(shape, dtype):
    c10.manual_seed(0)
    shapes = shape, shape, shape[-1:], (*shape[:-1], 1)
    inputs = [(c10.randn(sizes) * 4).to(dtype) for sizes in shapes]
    for first, second, third in itertools.product((c10.add, c10.sub, c10.mul), repeat=3):

        def function(a, b, row, column, first=first, second=second, third=third):
            return third(column, second(first(a, row), b)), third(second(3, first(b, a)), a)

        found = c10.jit.trace(function, inputs)(*inputs)
        assert all(map(c10.equal, found, function(*inputs)))
