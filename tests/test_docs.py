"""Every Python block in the README and the docs runs, a page's blocks as one program.

A block that names a file is quoted from it, and so runs wherever that file does.
"""

import os
import re
import runpy
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import c10

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
BLOCK = re.compile(r"^ *```python\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
QUOTATION = re.compile(r"^ *```\w+ (\S+)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=lambda p: p.name
)
def test_the_code_runs(page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text("\n".join(map(textwrap.dedent, BLOCK.findall(page.read_text()))))
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    run = subprocess.run(
        [sys.executable, script], cwd=tmp_path, env=environment, capture_output=True
    )
    assert run.returncode == 0, run.stderr.decode()


@pytest.mark.parametrize(
    ("file", "quoted"),
    [found for page in PAGES for found in QUOTATION.findall(page.read_text())],
    ids=lambda text: text.split()[0],
)
def test_quotations_are_current(file, quoted):
    lines = {line.strip() for line in (ROOT / file).read_text().splitlines()}
    assert [line for line in quoted.splitlines() if line.strip() not in lines] == []


def test_the_commands_exist():
    text = "".join(page.read_text() for page in PAGES)
    targets = set(re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE))
    assert set(re.findall(r"(?:`|^)make ([\w-]+)[ `\n]", text, re.MULTILINE)) <= targets
    paths = re.findall(
        r"[` ]((?:benchmarks|c10|examples|tests|tools)/[\w./]+\.(?:py|pyx|pxd))\b", text
    )
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_links_lead_somewhere():
    links = [
        page.parent / target
        for page in PAGES
        for target in re.findall(r"\]\((?!https?:)([\w./-]+)[)#]", page.read_text())
    ]
    assert [str(link) for link in links if not link.exists()] == []


def test_the_api_reference_has_every_public_op_and_module():
    reference = runpy.run_path(str(ROOT / "tools/manual/reference.py"))
    text = "".join(reference["pages"]().values())
    listed = set(re.findall(r"^[\w.]*\.(\w+)\(", text, re.MULTILINE))
    ops = [op for op in c10.op.declared() if op.is_built_in and reference["is_public_op"](op)]
    wanted = {op.name.removeprefix("linalg_") for op in ops}
    wanted |= {name for name in dir(c10.nn) if name[0].isupper()} | {"save", "vmap", "backward"}
    assert wanted - listed == set()
