"""What programs write, in shapes that one sample for each op can't cover. `--sweep` turns it on.

A statement under "backward" is timed together with its gradient with respect to `x`.
"""

import pytest

from benchmarks.inputs import names, uniform

ALONG = """
    x.index_select(d, picks); x.index_add(d, picks, x); x.gather(d, order)
    x.scatter(d, order, x); x.scatter_add(d, order, x); x.topk(2, d)[0]
"""
VECTORS = """
    classes.sort()[0]; classes.unique(); classes.bincount(); classes.cumsum(0); x.topk(10)[0]
    x.median(); x.histc(50); x[x > 1]; x[picks]; x.index_put((picks,), x, True)
    T.isin(classes, picks[:10]); T.searchsorted(x[:100].sort()[0], x)
    x.multinomial(10); x.multinomial(len(x), True); T.randperm(len(x))
"""
SCORES = """
    F.cross_entropy(x, classes); F.cross_entropy(x, classes, label_smoothing=0.1)
    F.nll_loss(x, classes); x[T.arange(len(x)), classes]; F.dropout(x, 0.1)
    F.embedding(picks, x); F.layer_norm(x, x.shape[1:], w, w)
    F.batch_norm(x, None, None, w, w, True)
"""
IMAGES = """
    F.pad(x, (1, 1, 1, 1)); F.pad(x, (2, 2, 2, 2), "reflect"); F.interpolate(x, scale_factor=2)
    F.interpolate(x, scale_factor=2, mode="bilinear"); F.interpolate(x, (17, 19), mode="bicubic")
    F.batch_norm(x, None, None, w, w, True); F.batch_norm(x, w, w, w, w); F.group_norm(x, 3, w, w)
"""
FAMILIES = [
    (ALONG, [(9, 7), (90_001, 3), (9_001, 31), (301, 997)], (0, 1), ("forward", "backward")),
    (VECTORS, [(21,), (50_001,), (999_999,)], (0,), ("forward",)),
    (SCORES, [(33, 10), (50_001, 2), (4_001, 10), (129, 997), (65, 30_001)], (0,), ("backward",)),
    (IMAGES, [(1, 3, 9, 7), (15, 33, 28, 28), (1, 3, 301, 399)], (0,), ("forward", "backward")),
]
CASES = {
    f"{statement} {shape}{f' d={d}' * (len(dims) > 1)} {way}": (statement, shape, d, way)
    for text, shapes, dims, ways in FAMILIES
    for line in text.strip().splitlines()
    for statement in line.strip().split("; ")
    for shape in shapes
    for d in dims
    for way in ways
}


def pytest_generate_tests(metafunc):
    metafunc.parametrize("case", CASES if metafunc.config.getoption("sweep") else ())


@pytest.mark.peers("torch")
def test_idiom(race, case, library, seed):
    statement, shape, d, way = CASES[case]
    x, width = uniform(seed, shape), shape[1] if len(shape) > 1 else 1000
    arrays = {
        "x": x,
        "w": uniform(seed + 1, (width,)),
        "order": x.argsort(d),
        "picks": (uniform(seed, (shape[d],)) * 1e7).astype("int64") % shape[d],
        "classes": (uniform(seed, shape[:1]) * 1e7).astype("int64") % width,
    }
    namespace = names(library, **arrays) | {"d": d}
    if way == "backward":
        namespace["x"].requires_grad_()
        result = eval(statement, namespace)
        namespace["seed"] = library.tensor(uniform(seed + 2, tuple(result.shape)))
        statement = f"T.autograd.grad({statement}, x, seed)"
    is_random = any(name in statement for name in ("multinomial", "randperm", "dropout"))
    race("idioms", case, statement, namespace, tolerance=None if is_random else 1e-3)
