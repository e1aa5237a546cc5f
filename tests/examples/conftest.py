"""Installs the packages under examples/, as a user would."""

import importlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

import c10

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="session")
def install(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Callable[[str], Path]]:
    """A function that installs an example, puts it on the path and returns where it lies."""
    with pytest.MonkeyPatch.context() as patch:

        def install(name: str) -> Path:
            folder = tmp_path_factory.mktemp(name)
            source, target = folder / "source", folder / "site"
            shutil.copytree(EXAMPLES / name, source, ignore=shutil.ignore_patterns("build"))
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-deps"]
            settings = {"PYTHONPATH": str(Path(c10.__file__).parents[1]), "CFLAGS": "-O0"}
            subprocess.run(
                [*pip, "--no-build-isolation", "--target", str(target), str(source)],
                env=os.environ | settings,
                check=True,
            )
            patch.syspath_prepend(target)
            importlib.invalidate_caches()
            return target

        yield install
