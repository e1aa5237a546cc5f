"""Whole layers, optimisers and schedulers pass between c10 and PyTorch."""

import io
import subprocess
import sys
from pathlib import Path

import pytest

import c10

SCRIPT = Path(__file__).with_name("whole_objects.py")


def complaints(library, *arguments):
    command = [sys.executable, *(["-m", "c10.as_torch"] if library == "c10" else []), SCRIPT]
    return subprocess.run([*command, *arguments], capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize(("writer", "reader"), [("c10", "torch"), ("torch", "c10")])
def test_one_library_uses_what_the_other_saved(writer, reader, tmp_path):
    pytest.importorskip("torch")
    assert complaints(writer, "save", tmp_path / "all") == ""
    assert complaints(reader, "check", tmp_path / "all") == ""


@pytest.mark.filterwarnings("ignore")
def test_import_c10_reads_wrapped_modules_and_optimisers():
    torch = pytest.importorskip("torch")
    wraps = torch.nn.DataParallel, torch.nn.utils.weight_norm, torch.nn.utils.spectral_norm
    model = torch.nn.Sequential(*(wrap(torch.nn.Linear(2, 2)) for wrap in wraps))
    optimizer = torch.optim.AdamW(model.parameters())
    torch.save([model, optimizer], file := io.BytesIO(), _use_new_zipfile_serialization=False)
    theirs, ours = (model, optimizer), c10.load(io.BytesIO(file.getvalue()), weights_only=False)
    outputs = []
    for library, (model, optimizer) in (torch, theirs), (c10, ours):
        model(library.ones(2)).sum().backward()
        optimizer.step()
        outputs.append(model(library.ones(2)).tolist())
    assert outputs[0] == pytest.approx(outputs[1], abs=1e-5)
