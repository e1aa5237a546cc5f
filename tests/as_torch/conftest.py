"""Each test runs in a process of its own, since the test process may hold the real PyTorch."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import c10

ROOT = str(Path(c10.__file__).parent.parent)


def _python(*arguments, path=()):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([*map(str, path), ROOT])}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.fixture
def python():
    return _python


@pytest.fixture
def run(tmp_path):
    def run(source, *arguments):
        (tmp_path / "program.py").write_text(textwrap.dedent(source))
        return _python("-m", "c10.as_torch", tmp_path / "program.py", *arguments)

    return run
