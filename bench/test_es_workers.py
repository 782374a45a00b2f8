"""How busy eight workers are when run times are log-normal, and how far they get. Evaluations sleep."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from bench.es_mixed import declare, made_surface
from bench.peers import import_peer
from fastevo import minimize

WORKERS = 8
EVALUATIONS = 600
MEDIAN_SECONDS = 0.06
ROOT = np.linalg.qr(np.random.default_rng(0).normal(size=(10, 10)))[0] * np.logspace(0, 1, 10)
BOX = [(-5, 5)] * 10
SURFACE = made_surface("valley", 0)


def simulator(objective, log):
    """It appends the times at which it began and ended to `log`, from whichever process."""

    def simulate(x):
        began = time.monotonic()
        time.sleep(MEDIAN_SECONDS * np.random.default_rng().lognormal(0, 1))
        value = objective(x)
        with open(log, "a") as file:
            file.write(f"{began} {time.monotonic()}\n")
        return value

    return simulate


def shares(log):
    """From the first evaluation's start: to the last one's end, and to its start, after which no work is left."""
    began, ended = np.loadtxt(log).T
    busy = {"busy": ended.max(), "busy until the last start": began.max()}
    figures = {
        name: float((np.minimum(ended, end) - began).sum() / (WORKERS * (end - began.min())))
        for name, end in busy.items()
    }
    return figures | {"seconds": float(ended.max() - began.min())}


def quadratic(root):
    """A closure travels by value, so a worker need not import this module."""
    return lambda x: float((((x - 1) @ root) ** 2).sum())


ellipsoid = quadratic(ROOT)


CASES = {
    "synchronous": (ellipsoid, {"bounds": BOX}),
    "asynchronous": (ellipsoid, {"bounds": BOX, "asynchronous": True}),
    "asynchronous, expensive": (ellipsoid, {"bounds": BOX, "asynchronous": True, "expensive": True}),
    "asynchronous, expensive, mixed": (
        SURFACE.objective,
        {"bounds": declare(SURFACE.space), "asynchronous": True, "expensive": True},
    ),
}


@pytest.mark.parametrize(("case", "kind"), [*((case, "processes") for case in CASES), ("asynchronous", "threads")])
def test_fastevo(record, tmp_path, case, kind):
    objective, options = CASES[case]
    minimize(objective, max_evals=EVALUATIONS, rng=0, **options)  # compiles
    with ThreadPoolExecutor(WORKERS) as threads:
        options = options | {"workers": threads if kind == "threads" else WORKERS}
        result = minimize(simulator(objective, tmp_path / "log"), max_evals=EVALUATIONS, rng=0, **options)
    assert result.nfev == EVALUATIONS
    record("Eight workers", f"fastevo, {case}, on {kind}", **shares(tmp_path / "log"), value=result.fun)


@pytest.mark.filterwarnings("ignore")
def test_nevergrad(record, tmp_path):
    nevergrad = import_peer("nevergrad")
    space = nevergrad.p.Array(shape=(10,), lower=-5, upper=5)
    optimiser = nevergrad.optimizers.CMA(space, EVALUATIONS, WORKERS)
    with ThreadPoolExecutor(WORKERS) as executor:
        best = optimiser.minimize(simulator(ellipsoid, tmp_path / "log"), executor, batch_mode=False)
    record("Eight workers", "nevergrad's CMA, on threads", **shares(tmp_path / "log"), value=ellipsoid(best.value))
