"""The order of the layers, and what `import c10` costs."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import c10

ROOT = Path(c10.__file__).parent
# A module imports only from its own row and those above it.
LAYERS = [
    ["guts"],
    ["_tensor"],
    ["op"],
    ["backend"],
    ["cpu"],
    ["op.cpu"],
    ["autograd"],
    ["nn", "optim", "distributions", "func", "linalg", "_linalg", "utils", "random", "special"],
    ["return_types"],
    ["interop", "serialization"],
    ["ir"],
    ["jit"],
    ["lazy"],
    ["library", "profiler", "testing", "as_torch", "__main__"],
]
RANKS = {name: rank for rank, row in enumerate(LAYERS) for name in row}
IMPORT = re.compile(r"^\s*(?:from c10\.([\w.]+) c?import|c?import c10\.([\w.]+))", re.MULTILINE)
SOURCES = sorted(
    path
    for path in ROOT.rglob("*")
    if path.suffix in (".py", ".pyx", ".pxd") and path != ROOT / "__init__.py"
)


def rank(module):
    parts = module.split(".")
    return RANKS.get(".".join(parts[:2])) or RANKS[parts[0]]


def test_no_module_imports_from_a_later_layer():
    wrong = []
    for path in SOURCES:
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        for match in IMPORT.finditer(path.read_text()):
            if rank(match[1] or match[2]) > rank(module):
                wrong.append(f"{module} imports {match[1] or match[2]}")
    assert not wrong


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
