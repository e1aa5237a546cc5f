"""Ops and training steps on the device "cuda". Each timing is a batch of calls and one read."""

import numpy as np
import pytest

from benchmarks.workloads.training import WORKLOADS

pytestmark = pytest.mark.peers("torch")

STATEMENTS = [
    "x + y",
    "x * 0.3",
    "x - row",
    "x + z.T",
    "x.sigmoid()",
    "F.silu(x)",
    "lib.where(x > 0, x, y)",
    "x.sum()",
    "x.mean(0)",
    "x.amax(1)",
    "x.argmax(1)",
    "x.log_softmax(1)",
    "F.layer_norm(x, row.shape, row, row)",
    "F.cross_entropy(x, labels)",
    "F.embedding(picks, x)",
    "lib.cat([x, y], 1)",
    "x.cumsum(1)",
    "x.sort(1)[0]",
    "x.bfloat16()",
    "x @ z",
]


@pytest.fixture
def on_gpu(library):
    if not library.cuda.is_available():
        pytest.skip(f"{library.__name__} has no GPU")
    return library


def batch_of(calls, work):
    def run():
        for _ in range(calls):
            result = work()
        return result.flatten()[:64].cpu()

    return run


@pytest.mark.parametrize("statement", STATEMENTS)
@pytest.mark.parametrize(("size", "side", "calls"), [("small", 8, 500), ("16M", 4000, 20)])
def test_op(race, on_gpu, seed, statement, size, side, calls):
    random = np.random.default_rng(seed)
    m, n = (int(side * random.uniform(0.9, 1.1)) for _ in range(2))
    shapes = {"x": (m, n), "y": (m, n), "z": (n, m), "row": n}
    arrays = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    arrays |= {"labels": random.integers(n, size=m), "picks": random.integers(m, size=m)}
    names = {name: on_gpu.from_numpy(array).cuda() for name, array in arrays.items()}
    work = eval(f"lambda: {statement}", {"lib": on_gpu, "F": on_gpu.nn.functional, **names})
    case = f"{calls} x {statement}"
    race(f"GPU, {size} ops", case, batch_of(calls, work), tolerance=1e-3)


def captured(torch, step):
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        loss = step()
    return lambda: (graph.replay(), loss)[1]


@pytest.mark.parametrize("name", WORKLOADS)
@pytest.mark.parametrize("way", ["eager", "traced"])
def test_step(race, on_gpu, name, way):
    """PyTorch has its fused Adam, and for a traced step a captured CUDA graph."""
    step = WORKLOADS[name](on_gpu, "cuda", fused=True, capturable=way == "traced")
    if way == "traced" and on_gpu.__name__ == "torch":
        step = captured(on_gpu, step)
    else:
        step = on_gpu.jit.trace(step) if way == "traced" else step
        batch_of(3, step)()
    race(f"GPU, {way} steps", f"20 x {name}", batch_of(20, step), tolerance=1e-2)
