"""Draws the README's two charts from the tables in docs/: `python -m bench.charts`."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from bench.svm_cases import CASES

DOCS = Path(__file__).parents[1] / "docs"
TICKS = [1, 2, 5, 10, 20, 50, 100]


def rows(page, names):
    """The cells of the first table row that begins with each of these names."""
    found = {}
    for line in (DOCS / page).read_text(encoding="utf-8").splitlines():
        name, *cells = (cell.strip() for cell in line.strip("|").split("|"))
        if name in names:
            found.setdefault(name, cells)
    return found


def ratios(cells):
    return [float(cell[:-1]) for cell in cells if cell.endswith("x")]


def draw(speed_ups, labels, caption, height, name):
    """A pair of bars for each case."""
    figure, places = Figure(figsize=(7, height), layout="constrained"), np.arange(len(speed_ups))
    axes = figure.subplots()
    values = np.transpose(list(speed_ups.values()))
    for series, label, shift in zip(values, labels, (0.2, -0.2), strict=True):
        axes.barh(places + shift, series - 1, 0.4, left=1, label=label)
    axes.set(xscale="log", xlabel=caption, yticks=places, yticklabels=list(speed_ups))
    ticks = [tick for tick in TICKS if tick < 1.5 * values.max()]
    axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    axes.minorticks_off()
    axes.grid(axis="x", alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(DOCS / name, dpi=90)


def main():
    workloads = {name: ratios(cells)[:2] for name, cells in rows("benchmarks.md", CASES).items()}
    by_speed = dict(sorted(workloads.items(), key=lambda item: item[1]))
    draw(by_speed, ("fit", "predict"), "SVM: speed-up over the fastest peer", 6, "svm-speed.png")
    table = rows("optimiser-benchmarks.md", ("objective", "jitted", "plain"))
    sizes = [f"{cell} variables" for cell in table["objective"] if cell.isdigit()]
    pairs = zip(ratios(table["jitted"]), ratios(table["plain"]), strict=True)
    labels = "jitted objective", "Python objective"
    draw(dict(zip(sizes, pairs, strict=False)), labels, "minimize: speed-up over modcma", 2.6, "optimiser-speed.png")


if __name__ == "__main__":
    main()
