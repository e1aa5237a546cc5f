"""Redraw the tutorial's plots in docs/, by running the tutorial: python tools/manual/plots.py"""

import contextlib
import re
import tempfile
from pathlib import Path

import matplotlib

DOCS = Path(__file__).resolve().parents[2] / "docs"


def main() -> None:
    # Text stays text, which keeps the files small, and their ids are the same in every run.
    matplotlib.rcParams.update({"backend": "svg", "svg.fonttype": "none", "svg.hashsalt": "c10"})
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / "tutorial.md").read_text(), re.DOTALL)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        exec("\n".join(blocks), {"__name__": "__main__"})
        for plot in Path().glob("*.svg"):
            undated = re.sub(r" <metadata>.*</metadata>\n", "", plot.read_text(), flags=re.DOTALL)
            (DOCS / plot.name).write_text(undated)


if __name__ == "__main__":
    main()
