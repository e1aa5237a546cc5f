"""Run small jobs on other people's packages, on c10 and on PyTorch, and compare their numbers.

The environment needs PyTorch and the packages of requirements.txt. The output is a Markdown table.
"""

import argparse
import ast
import json
import os
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
TOLERANCE = 2e-3  # of a tensor's largest element; float32's rounding grows over training steps
ON_C10, ON_TORCH = ["-m", "c10.as_torch"], []


def functions(file: Path) -> dict[str, str]:
    """The public functions of a file, with their docstrings. Importing it would import torch."""
    found = (node for node in ast.parse(file.read_text()).body if isinstance(node, ast.FunctionDef))
    return {node.name: ast.get_docstring(node) or "" for node in found if node.name[0] != "_"}


def output(library: list[str], script: str, *arguments: str) -> str:
    """The last line that a script prints, in an empty folder."""
    command = [sys.executable, *library, str(HERE / script), *arguments]
    environment = os.environ | {"PYTHONWARNINGS": "ignore", "MPLBACKEND": "Agg"}
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(command, capture_output=True, text=True, cwd=folder, env=environment)
    if done.returncode:
        print(done.stderr[-3000:], file=sys.stderr)
        raise ChildProcessError(f"fails on {'c10' if library else 'PyTorch'}")
    return done.stdout.splitlines()[-1]


def difference(got: list[list[float]], wanted: list[list[float]]) -> float:
    if list(map(len, got)) != list(map(len, wanted)):
        return np.inf
    worst = 0.0
    for ours, theirs in zip(map(np.array, got), map(np.array, wanted), strict=True):
        finite = np.isfinite(theirs)
        if not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True):
            return np.inf
        errors = abs(ours - theirs)[finite] / (abs(theirs[finite]).max(initial=0) + 1e-4)
        worst = np.nan_to_num(errors, nan=np.inf).max(initial=worst)
    return float(worst)


def check(names: list[str]) -> bool:
    """A job has the name of its package."""
    files = sorted(HERE.glob("jobs_*.py"))
    jobs = {name: (file.stem, what) for file in files for name, what in functions(file).items()}
    print("| Package | Version | Job | Largest difference |\n|---|---|---|---|")
    agreeing = 0
    for name in names or sorted(jobs):
        module, what = jobs[name]
        try:
            runs = [json.loads(output(on, "job.py", module, name)) for on in (ON_C10, ON_TORCH)]
            error = difference(*runs)
            verdict = f"{error:.0e}{', too large' * (error > TOLERANCE)}" if error else "0"
            agreeing += error <= TOLERANCE
        except ChildProcessError as failure:
            verdict = str(failure)
        print(f"| {name.replace('_', '-')} | {version(name)} | {what} | {verdict} |", flush=True)
    print(f"\n{agreeing} of {len(names or jobs)} jobs agree")
    return agreeing == len(names or jobs)


def cold_start(library: list[str]) -> tuple[float, float]:
    """The best of three times, and the peak memory. The first run may download the model."""
    runs = []
    for _ in range(3):
        start = time.perf_counter()
        megabytes = float(output(library, "workloads.py", "cold_start"))
        runs.append((time.perf_counter() - start, megabytes))
    return min(runs)


def time_workloads(names: list[str]) -> None:
    def show(what: str, ours: float, theirs: float) -> float:
        print(f"| {what} | {ours:.3g} | {theirs:.3g} | {theirs / ours:.2f} |", flush=True)
        return theirs / ours

    workloads, ratios = functions(HERE / "workloads.py"), []
    print("| Workload | c10 | PyTorch | Ratio |\n|---|---|---|---|")
    for name in names or [*workloads, "cold_start"]:
        if name == "cold_start":
            seconds, megabytes = zip(cold_start(ON_C10), cold_start(ON_TORCH), strict=True)
            show("From a cold process to the first embedding, s", *seconds)
            show("Its peak memory, MB", *megabytes)
        else:
            times = (float(output(on, "workloads.py", name)) for on in (ON_C10, ON_TORCH))
            ratios.append(show(f"{workloads[name]}, s", *times))
    if ratios:
        print(f"\nGeometric mean over {len(ratios)} workloads: {np.exp(np.log(ratios).mean()):.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the jobs or workloads to run; by default all")
    parser.add_argument("--time", action="store_true", help="time the workloads instead")
    options = parser.parse_args()
    sys.exit(time_workloads(options.names) if options.time else not check(options.names))
