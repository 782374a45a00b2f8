"""Draws docs/svm-speed.png from the workloads table in docs/benchmarks.md: `python -m bench.svm_chart`."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from bench.svm_cases import CASES

DOCS = Path(__file__).parents[1] / "docs"


def speed_ups():
    """Each case's two ratios, fit and predict, from the first table that names it."""
    ratios = {}
    for line in (DOCS / "benchmarks.md").read_text(encoding="utf-8").splitlines():
        name, *cells = (cell.strip() for cell in line.strip("|").split("|"))
        if name in CASES:
            ratios.setdefault(name, [float(cell[:-1]) for cell in cells if cell.endswith("x")][:2])
    return dict(sorted(ratios.items(), key=lambda item: item[1]))


def main():
    ratios = speed_ups()
    figure, places = Figure(figsize=(7, 6), layout="constrained"), np.arange(len(ratios))
    axes = figure.subplots()
    for values, label, shift in zip(np.transpose(list(ratios.values())), ("fit", "predict"), (0.2, -0.2), strict=True):
        axes.barh(places + shift, values - 1, 0.4, left=1, label=label)
    ticks = [1, 2, 5, 10, 20, 50, 100]
    axes.set(xscale="log", xlabel="speed-up over the fastest peer", yticks=places, yticklabels=list(ratios))
    axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    axes.grid(axis="x", alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(DOCS / "svm-speed.png", dpi=90)


if __name__ == "__main__":
    main()
