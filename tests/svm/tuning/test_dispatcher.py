"""Workers: threads, processes, a Dask cluster, their memory, and stopping them."""

import _thread
import os
import threading
import tracemalloc

import numpy as np
import pytest
from joblib import parallel_config
from sklearn.datasets import load_digits

from fastevo.svm import SVCCV

X, y = load_digits(return_X_y=True)
X, y = np.tile(X[:400], 8), y[:400]  # wide enough for the kernel to be stored
GRID = {"Cs": [0.5, 5], "gammas": [3e-5, 3e-4]}
NOISE = np.random.default_rng(0).normal(size=(3000, 4)), np.arange(3000) % 2


def scores(search):
    return np.array([search.cv_results_[f"split{split}_test_score"] for split in range(5)])


def spread_search():
    scoring = {"score": "accuracy", "process": lambda model, X, y: os.getpid()}
    search = SVCCV(**GRID, scoring=scoring, refit="score").fit(X, y)
    return scores(search), {pid for split in range(5) for pid in search.cv_results_[f"split{split}_test_process"]}


def test_a_dask_cluster_does_the_work():
    distributed = pytest.importorskip("distributed")
    expected, here = spread_search()
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        distributed.LocalCluster(**options) as cluster,
        distributed.Client(cluster) as client,
        parallel_config(backend="dask"),
    ):
        found, processes = spread_search()
        assert processes == set(client.run(os.getpid).values())
        evolved = SVCCV(n_candidates=10).fit(X, y)
    assert here == {os.getpid()}
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(scores(evolved), scores(SVCCV(n_candidates=10).fit(X, y)))


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_n_jobs_bounds_the_threads(n_jobs):
    seen = set()
    SVCCV(**GRID, n_jobs=n_jobs, scoring=lambda model, X, y: seen.add(threading.get_ident()) or 0).fit(X, y)
    assert len(seen) <= n_jobs
    assert (threading.get_ident() in seen) == (n_jobs == 1)


@pytest.mark.parametrize("cache_size", [2, 12])
def test_memory_stays_within_cache_size(cache_size):
    rows, labels = np.random.default_rng(0).normal(size=(1000, 120)), np.arange(1000) % 5
    search = SVCCV(Cs=[1, 2], gammas=[0.01, 0.02, 0.03], cache_size=cache_size, n_jobs=1, refit=False).fit(rows, labels)
    tracemalloc.start()
    search.fit(rows, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < cache_size * 2**20 + 3 * rows.nbytes


def test_max_time_cuts_a_long_fit_short():
    with pytest.warns(UserWarning, match="after 1 candidates"):
        search = SVCCV(Cs=[1, 1e9], gammas=[0.3], cv=2, n_jobs=2, max_time=1).fit(*NOISE)
    assert search.cv_results_["params"] == [{"C": 1, "gamma": 0.3}]


def test_ctrl_c_ends_the_workers():
    search = SVCCV(Cs=[1], gammas=[0.3], n_jobs=2).fit(*NOISE)
    before = set(threading.enumerate())
    threading.Timer(0.3, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        search.set_params(Cs=[1e9]).fit(*NOISE)
    for thread in set(threading.enumerate()) - before:
        thread.join(5)
        assert not thread.is_alive()
    assert search.best_params_["C"] == 1


def test_the_progress_bar_counts_fits(capsys):
    SVCCV(**GRID).fit(X, y)
    assert capsys.readouterr() == ("", "")
    SVCCV(**GRID, verbose=True).fit(X, y)
    assert "20/20" in capsys.readouterr().err
