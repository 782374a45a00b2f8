import _thread
import json
import pickle
import threading

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file, load_iris

from fastevo.cli import main
from fastevo.profiling import peers
from fastevo.svm import SVC, driver

X, y = load_iris(return_X_y=True)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dump_svmlight_file(X, y, "iris", zero_based=False)


def test_json_is_all_that_is_printed(capsys, monkeypatch):
    monkeypatch.setattr(peers, "PEERS", {"scikit-learn": "sklearn"})
    assert main(["profile", "iris", "--test", "iris", "-C", "10", "--gamma", "0.5", "--compare", "--json"]) == 0
    report, model = json.loads(capsys.readouterr().out), SVC(C=10, gamma=0.5).fit(X, y)
    assert (report["n_samples"], report["n_features"], report["n_support"]) == (150, 4, len(model.support_))
    assert report["score"] == model.score(X, y)
    assert report["comparisons"][0]["agrees"]


def test_a_table_gives_a_report_a_picture_and_a_model_of_its_columns(capsys, tmp_path):
    pytest.importorskip("duckdb")
    pytest.importorskip("matplotlib")
    rows = [[("short", "tall")[int(row[0] > 6)], row[3]] for row in X.tolist()]
    lines = (f"{size},{width},kind {label}\n" for (size, width), label in zip(rows, "abc" * 50, strict=True))
    (tmp_path / "iris.csv").write_text("size,width,kind\n" + "".join(lines))
    command = "profile iris.csv --target kind --standardize --holdout 0.2 --budget 60 --plot a.svg --save a.pkl"
    assert main(command.split()) == 0
    printed = capsys.readouterr().out
    assert all(part in printed for part in ("120 rows, 3 features", "test accuracy", "SMO steps", "one-hot"))
    assert "Learning curve" in (tmp_path / "a.svg").read_text()
    assert pickle.loads((tmp_path / "a.pkl").read_bytes()).predict([["tall", 2.0]])[0].startswith("kind")


def test_ctrl_c_prints_the_report_so_far(capsys, monkeypatch, tmp_path):
    rng, solve = np.random.default_rng(0), driver.Solver.solve
    np.savez("noise.npz", X=rng.normal(size=(200_000, 4)), y=rng.integers(2, size=200_000))

    def interrupted_when_large(solver, programs):
        if len(solver.matrix.norms) == 200_000:
            threading.Timer(0.3, _thread.interrupt_main).start()
        solve(solver, programs)

    monkeypatch.setattr(driver.Solver, "solve", interrupted_when_large)
    assert main(["profile", "noise.npz", "--json", "--save", "a.pkl"]) == 130
    report = json.loads(capsys.readouterr().out)
    assert report["interrupted"] and report["fit_report"]["total_seconds"] > 0.1
    assert not (tmp_path / "a.pkl").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("nowhere", "does not exist"),
        ("iris --nu 0.1", "--nu does not apply to SVC"),
        ("iris -C 0", "'C' parameter"),
        ("iris --holdout 20", "between 0 and 1"),
        ("iris --seed -1", "--seed"),
        ("iris --holdout 0.2 --test iris", "not allowed with"),
        ("iris --save iris", "would destroy"),
        ("iris --save nowhere/a.pkl", "Cannot write"),
        ("iris --estimator nusvc --nu 2", "'nu' parameter"),
    ],
)
def test_a_mistake_takes_one_line(capsys, options, message):
    try:
        status = main(["profile", *options.split()])
    except SystemExit as exit:
        status = exit.code
    printed = capsys.readouterr()
    assert status in (1, 2) and not printed.out
    assert message in printed.err and printed.err.count("\n") == 1
