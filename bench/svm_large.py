"""One large fit in a process of its own, so that its peak memory can be read. Linux only.

usage: python -m bench.svm_large ROWS|ROWS-noisy|fashion CONTENDER
"""

import json
import re
import sys
import time
from pathlib import Path

import numpy as np

from bench.svm_cases import read
from bench.svm_peers import CONTENDERS

TEST_ROWS = 10_000


def generated(rows):
    """Two classes, each a mixture of eight overlapping Gaussian clusters in 20 features."""
    rng = np.random.default_rng(0)
    centers = rng.normal(size=(16, 20))
    clusters = rng.integers(16, size=rows)
    return centers[clusters] + rng.normal(size=(rows, 20)), clusters % 2


def megabytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def main(size, contender):
    X, y = read("fashion", None) if size == "fashion" else generated(int(size.removesuffix("-noisy")) + TEST_ROWS)
    if size.endswith("-noisy"):  # A tenth of the labels are flipped, which makes a third of the rows support vectors.
        y = y ^ (np.random.default_rng(1).random(len(y)) < 0.1)
    X = X.astype(CONTENDERS[contender].dtype, copy=False)
    model = CONTENDERS[contender].build("SVC", {"C": 10} if size == "fashion" else {})
    model.fit(X[:2000], y[:2000])
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, started = megabytes("VmRSS"), time.perf_counter()
    model.fit(X[:-TEST_ROWS], y[:-TEST_ROWS])
    figures = {"seconds": time.perf_counter() - started, "peak MB": round(megabytes("VmHWM") - before)}
    figures |= {
        "data MB": round(X[:-TEST_ROWS].nbytes / 2**20),
        "model MB": round(model.support_vectors_.nbytes / 2**20),
    }
    figures |= {
        "support vectors": len(model.support_),
        "accuracy": f"{model.score(X[-TEST_ROWS:], y[-TEST_ROWS:]):.2%}",
    }
    if report := getattr(model, "fit_report_", None):
        shared = (report.seconds["kernel values"] + report.seconds["gradient updates"]) * report.threads
        serial = sum(report.seconds[phase] for phase in ("preparation", "selection", "SMO steps"))
        figures["serial share"] = f"{serial / (serial + shared):.1%}"
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
