"""`fastevo profile`: how well a quarter of the rows foretells the whole fit, and how fast files are read."""

import time

import numpy as np
import pytest
from sklearn.base import is_classifier
from sklearn.datasets import dump_svmlight_file

from bench.svm_cases import BUILT_IN, CASES, FASHION_FOLDER, load
from fastevo import datasets, svm
from fastevo.cli import main
from fastevo.datasets.dataset import Dataset, stratified_order
from fastevo.profiling.fits import Fit, fit_quietly, warm_up
from fastevo.profiling.forecast import predict_seconds, predict_support, solver_bytes

pytestmark = pytest.mark.full


def test_forecast_from_a_quarter_of_the_rows(data_folder, record):
    ratios = []
    for name, case in CASES.items():
        if case.data in BUILT_IN or (case.data == "fashion" and not FASHION_FOLDER.exists()):
            continue
        data, estimator = Dataset(*load(name, data_folder)[:2]), getattr(svm, case.estimator)(**case.parameters)
        rows = len(data.y)
        order = stratified_order(rows, data.y if is_classifier(estimator) else None, seed=1)
        warm_up(estimator, data, order)
        models = (fit_quietly(estimator, data.take(np.sort(order[: rows // part]))) for part in (16, 8, 4, 1))
        *fits, whole = (Fit(model.shape_fit_[0], len(model.support_), model.fit_report_) for model in models)
        seconds, support = predict_seconds(fits, rows), predict_support(fits, rows)
        ratios.append(seconds.expected / whole.seconds)
        columns = {
            "seconds": whole.seconds,
            "time": ratios[-1],
            "time in range": seconds.low <= whole.seconds <= seconds.high,
            "support": support.expected / whole.n_support,
            "support in range": support.low <= whole.n_support <= support.high,
            "solver memory": solver_bytes(estimator, data) / whole.report.memory_bytes,
        }
        record("Forecast over measurement", name, **columns)
    within = sum(0.5 <= ratio <= 2 for ratio in ratios)
    record("Forecast over measurement", "within a factor of 2", time=f"{within} of {len(ratios)}")


def test_reading_a_million_rows(record, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    duckdb, rng = pytest.importorskip("duckdb"), np.random.default_rng(0)
    X = rng.normal(size=(10**6, 10)).round(5)
    y = (np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] > 0).astype(int)
    columns = {f"x{k}": column.copy() for k, column in enumerate(X.T)} | {"y": y}  # noqa: F841
    duckdb.sql("FROM columns").write_csv(str(tmp_path / "data.csv"))
    duckdb.sql("FROM columns").write_parquet(str(tmp_path / "data.parquet"))
    np.savez(tmp_path / "data.npz", X=X, y=y)
    dump_svmlight_file(X, y, str(tmp_path / "data.libsvm"))
    for kind in ("csv", "parquet", "npz", "libsvm"):
        started = time.perf_counter()
        data = datasets.load(
            tmp_path / f"data.{kind}", None, datasets.Columns("y" if kind in ("csv", "parquet") else None)
        )
        record("A million rows of 10 features", f"reading {kind}", seconds=time.perf_counter() - started)
        assert abs(data.X - X).max() < 1e-12 and (data.y == y).all()
    np.savez("small.npz", X=X[:300], y=y[:300])
    for command in ("profile small.npz --save model", "predict model data.csv --target y -o out.csv"):
        started = time.perf_counter()
        assert main(command.split()) == 0
    seconds = time.perf_counter() - started
    record("A million rows of 10 features", "fastevo predict on the CSV, with a small model", seconds=seconds)


def test_reading_a_wide_table(record, tmp_path):
    X = np.random.default_rng(0).normal(size=(200, 20_000)).round(4)
    np.savetxt(tmp_path / "wide.csv", X, "%g", ",")
    started = time.perf_counter()
    data = datasets.load(tmp_path / "wide.csv", columns=datasets.Columns("-1"))
    record("200 rows of 20,000 columns", "reading csv", seconds=time.perf_counter() - started)
    np.testing.assert_array_equal(data.X, X[:, :-1])
