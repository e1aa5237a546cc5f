"""The order of the layers, and what `import c10` costs."""

import re
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

import c10
from c10.op.table import TOPICS

ROOT = Path(c10.__file__).parent
# A module imports only from its own row and those above it.
LAYERS = [
    ["guts"],
    ["_tensor"],
    ["op"],
    ["backend", "accelerator", "cuda"],
    ["cpu"],
    ["op.cpu"],
    ["autograd"],
    ["nn", "optim", "distributions", "func", "linalg", "_linalg", "utils", "random", "special"],
    ["array_api", "overrides", "return_types"],
    ["interop", "serialization"],
    ["ir"],
    ["codegen"],
    ["gpu"],
    ["jit"],
    ["lazy"],
    ["export", "onnx"],
    ["library", "ops", "profiler", "testing", "as_torch", "__main__"],
]
RANKS = {name: rank for rank, row in enumerate(LAYERS) for name in row}
FROM = re.compile(r"^ *from (c10[\w.]*|\.[\w.]*) c?import (\([^)]*|.*)", re.MULTILINE)
PLAIN = re.compile(r"^ *c?import (c10[\w.]*)", re.MULTILINE)
SOURCES = sorted(
    path
    for path in ROOT.rglob("*")
    if path.suffix in (".py", ".pyx", ".pxd") and path != ROOT / "__init__.py"
)


def rank(name):
    """A name that only the top of the package has is public, and so for `nn` and what follows."""
    parts = name.split(".")
    return RANKS.get(".".join(parts[:2]), RANKS.get(parts[0], RANKS["nn"]))


def imports_from_later_layers(module, source):
    names = PLAIN.findall(source)
    for origin, listed in FROM.findall(source):
        origin = resolve_name(origin, f"c10.{module}".rpartition(".")[0])
        names += [f"{origin}.{name}" for name in re.findall(r"(?:^\(?|,)\s*([\w*]+)", listed)]
    names = [name.removeprefix("c10.") for name in names]
    return [n for n in names if rank(n) > rank(module)]


def test_no_module_imports_from_a_later_layer():
    wrong = []
    for path in SOURCES:
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        wrong += [(module, name) for name in imports_from_later_layers(module, path.read_text())]
    assert wrong == []


@pytest.mark.parametrize(
    "line",
    [
        "import c10",
        "import c10.jit",
        "cimport c10.cpu.pool",
        "from c10 import Tensor",
        "from c10.op import (\n    ops,\n    cpu,\n)",
        "    from c10.op.cpu.driver cimport run",
        "from ..autograd import grad",
    ],
)
def test_each_way_to_import_is_seen(line):
    assert len(imports_from_later_layers("op.views", line)) == 1


@pytest.mark.parametrize("layer", ["guts", "op", "autograd"])
def test_generic_code_names_no_backend(layer):
    paths = [p for p in SOURCES if p.relative_to(ROOT).parts[0] == layer and "cpu" not in p.parts]
    naming = re.compile(r"""["']cpu["']|\bis_cpu\b|\.cpu\(|CPUTensor""")
    assert [path.name for path in paths if naming.search(path.read_text())] == []


def test_import_and_small_ops_load_neither_numpy_nor_openblas():
    program = (
        "import sys, c10; a = c10.ones(4, 4); print((a @ a + a.exp()).sum().item() > 0, "
        "{'numpy', 'ctypes'} & set(sys.modules))"
    )
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, cwd=ROOT.parent)
    assert run.stdout.decode().strip() == "True set()", run.stderr.decode()


@pytest.mark.parametrize("before", ["pass", "gc.disable()", "gc.freeze()"])
def test_import_leaves_the_cycle_collector_as_it_was(before):
    state = "(gc.isenabled(), gc.get_freeze_count() > 1000)"
    program = f"import gc; {before}; was = {state}; import c10; c10.ones(1); assert was == {state}"
    subprocess.run([sys.executable, "-c", program], check=True, cwd=ROOT.parent)


def test_each_kernel_file_is_named_after_the_file_that_declares_its_ops():
    def names(folder):
        files = [path for topic in TOPICS for path in (folder / topic).glob("[!_]*.p*")]
        return {(path.parent.name, path.stem.removesuffix("_loops")) for path in files}

    kernels = names(ROOT / "op" / "cpu")
    assert kernels and kernels <= names(ROOT / "op")
