import runpy
import sys
from pathlib import Path

import pytest

SCRIPT = str(Path(__file__).parents[2] / "examples" / "digits.py")


def test_it_reaches_95_percent_and_plots(tmp_path, monkeypatch, capsys):
    for package in "matplotlib", "sklearn", "tqdm":
        pytest.importorskip(package)
    monkeypatch.setattr(sys, "argv", [SCRIPT, "--plot", str(tmp_path / "plot.png")])
    runpy.run_path(SCRIPT, run_name="__main__")
    assert float(capsys.readouterr().out.partition("%")[0]) >= 95
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
