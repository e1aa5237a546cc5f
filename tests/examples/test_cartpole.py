import re
import runpy
import shutil
import sys
from pathlib import Path

import pytest

SCRIPT = str(Path(__file__).parents[2] / "examples" / "cartpole.py")


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_c_program_balances_the_pole(tmp_path, monkeypatch, capfd):
    pytest.importorskip("matplotlib")
    monkeypatch.setattr(sys, "argv", [SCRIPT, "--folder", str(tmp_path)])
    runpy.run_path(SCRIPT, run_name="__main__")
    assert float(re.findall(r"Balanced for 60 s, ending (\S+)", capfd.readouterr().out)[0]) < 0.5
    assert (tmp_path / "cartpole.png").read_bytes().startswith(b"\x89PNG")
