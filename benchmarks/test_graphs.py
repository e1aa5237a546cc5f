"""Traced functions against PyTorch (eager, traced and compiled) and JAX; and `c10.compile`.

torch.compile takes many seconds a case, so `-k "not inductor"` is the quick run.
"""

import warnings

import pytest

from benchmarks.workloads import graphs

WAYS = {"c10": ["trace"], "torch": ["eager", "trace", "inductor"], "jax": ["jit"]}
pytestmark = pytest.mark.peers("torch", "jax")


@pytest.fixture(params=["trace", "eager", "inductor", "jit"])
def way(request, library):
    if request.param not in WAYS[library.__name__]:
        pytest.skip("not one of this library's ways")
    return request.param


def staged(library, way, function, inputs):
    if way == "jit":
        compiled = library.jit(function)
        return lambda *inputs: compiled(*inputs).block_until_ready()
    if way == "inductor":
        library.compiler.reset()
        return library.compile(function, dynamic=False)
    if way == "trace":
        with warnings.catch_warnings(action="ignore"):
            return library.jit.trace(function, inputs, check_trace=False)
    return function


def run(race, group, case, function, inputs, contestant, tolerance=1e-3):
    namespace = {f"x{i}": value for i, value in enumerate(inputs)}
    statement = f"function({', '.join(namespace)})"
    for _ in range(3):
        function(*inputs)
    namespace["function"] = function
    race(group, case, statement, namespace, tolerance=tolerance, contestant=contestant)


def name_of(library, way):
    name = library.__name__
    return name if name == "c10" or way == "eager" else f"{name}.{way}"


@pytest.mark.parametrize("size", graphs.SIZES)
@pytest.mark.parametrize("chain", graphs.CHAINS)
def test_chain(race, chain, size, seed, library, way):
    function, inputs = graphs.chain(chain, size, library, seed)
    function = staged(library, way, function, inputs)
    run(race, "traced", f"{chain}, {size}", function, inputs, name_of(library, way))


@pytest.mark.parametrize("model", graphs.MODELS)
def test_forward(race, model, library, way):
    function, inputs = graphs.forward(model, library)
    function = staged(library, way, function, inputs)
    run(race, "traced", f"{model}, forward", function, inputs, name_of(library, way))


@pytest.mark.parametrize("model", ["small_mlp", "rollout"])
def test_training_step(race, model, library, way):
    if library.__name__ == "jax":
        step, inputs = graphs.jax_step(model, library)
    elif library.__name__ == "c10":
        step, inputs = graphs.step(model, library, lambda loss, inputs: loss)
        step = library.jit.trace(step)
    else:
        # PyTorch's tracer can't take a backward pass, so only the loss is staged.
        step, inputs = graphs.step(model, library, lambda f, given: staged(library, way, f, given))
    run(race, "traced", f"{model}, step", step, inputs, name_of(library, way), tolerance=1e-2)


@pytest.mark.peers()
@pytest.mark.parametrize("size", graphs.SIZES)
@pytest.mark.parametrize("chain", graphs.CHAINS)
def test_compile(race, chain, size, seed, library):
    function, inputs = graphs.chain(chain, size, library, seed)
    run(race, "c10.compile", f"{chain}, {size}", library.compile(function), inputs, "c10")


@pytest.mark.peers()
@pytest.mark.parametrize("size", graphs.SIZES)
@pytest.mark.parametrize("chain", graphs.CHAINS)
def test_without_compile(race, chain, size, seed, library):
    function, inputs = graphs.chain(chain, size, library, seed)
    run(race, "c10.compile", f"{chain}, {size}", function, inputs, "eager", tolerance=None)
