"""Draw the ratios of a run: `python -m benchmarks.chart ratios.json... docs/performance.svg`."""

import json
import random
import sys
from pathlib import Path
from statistics import geometric_mean

import matplotlib.pyplot as plt

from benchmarks.report import ratio

MOST_POINTS = 150  # in one row; a sweep has thousands


def main(*sources, target):
    groups = {}
    for row in [row for source in sources for row in json.loads(Path(source).read_text())]:
        group, _ = row.pop("group"), row.pop("case")
        if "c10" in row and len(row) > 1:
            groups.setdefault(group, []).append(ratio(row))
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "c10"}
    figure, axes = plt.subplots(figsize=(8, 0.38 * len(groups) + 1), layout="constrained")
    scatter = random.Random(0)
    for height, ratios in enumerate(groups.values()):
        ratios.sort()
        shown = ratios[:: -(-len(ratios) // MOST_POINTS)]
        heights = [height + scatter.uniform(-0.25, 0.25) for _ in shown]
        axes.plot(
            shown, heights, "o", color="#3b75af", alpha=0.45, markersize=3.5, markeredgewidth=0
        )
        axes.plot(
            geometric_mean(ratios), height, "|", color="black", markersize=18, markeredgewidth=2
        )
    axes.axvline(1, color="#c0392b", linewidth=1)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel(
        "the faster peer's time over c10's: a dot is a case, the bar their geometric mean"
    )
    axes.set_yticks(range(len(groups)), groups)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(target, metadata={"Date": None})


if __name__ == "__main__":
    main(*sys.argv[1:-1], target=sys.argv[-1])
