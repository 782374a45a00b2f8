import _thread
import errno
import io
import json
import os
import pickle
import re
import sys
import threading

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file, load_iris

from fastevo.cli import main
from fastevo.cli.options import KERNELS
from fastevo.profiling import peers
from fastevo.svm import SVC
from fastevo.svm.dual import solver
from fastevo.svm.kernel.functions import FUNCTIONS

X, y = load_iris(return_X_y=True)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dump_svmlight_file(X, y, "iris", zero_based=False)


def test_json_is_all_that_is_printed(capsys, monkeypatch):
    monkeypatch.setattr(peers, "PEERS", {"scikit-learn": peers.PEERS["scikit-learn"]})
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
    assert all(
        part in printed
        for part in ("120 rows, 3 features", "test accuracy", "Confusion matrix", "SMO steps", "One-hot")
    )
    assert "Learning curve" in (tmp_path / "a.svg").read_text()
    assert pickle.loads((tmp_path / "a.pkl").read_bytes()).predict([["tall", 2.0]])[0].startswith("kind")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("options", ["profile", "profile --standardize --ignore size", "tune -C 1 --ignore size"])
def test_a_saved_model_takes_columns_by_name(tmp_path, options):
    pytest.importorskip("duckdb")
    frame = pd.DataFrame(X, columns=list("abcd")).assign(size=np.where(X[:, 0] > 6, "tall", "short"))
    frame.insert(0, "id", range(150))
    frame.insert(2, "kind", y)
    frame.to_csv("iris.csv", index=False)
    command, *rest = options.split()
    assert main([command, "iris.csv", "--target", "kind", "--ignore", "id", "--save", "a.pkl", *rest]) == 0
    stored = (tmp_path / "a.pkl").read_bytes()
    model, features = pickle.loads(stored), frame.drop(columns=["id", "kind", *["size"] * ("size" in rest)])
    predicted = model.predict(features.to_numpy())
    assert np.mean(predicted == y) > 0.9
    for columns in (features, features.iloc[:, ::-1], frame, frame.iloc[:, ::-1]):
        np.testing.assert_array_equal(model.predict(columns), predicted)
    with pytest.raises(ValueError, match=r"missing.*'b'"):
        model.predict(frame.drop(columns="b"))
    assert set(re.findall(rb"fastevo[.a-z_]*", stored)) == {b"fastevo.svm", b"fastevo.datasets"}


def test_columns_of_one_name_are_not_saved(capsys, tmp_path):
    pytest.importorskip("duckdb")
    (tmp_path / "twins.csv").write_text("a,a,kind\n1,2,x\n3,4,y\n")
    assert main(["profile", "twins.csv", "--target", "kind"]) == 0
    assert main(["profile", "twins.csv", "--target", "kind", "--save", "a.pkl"]) == 1
    assert "2 columns are named 'a'" in capsys.readouterr().err


def test_ctrl_c_prints_the_report_so_far(capsys, monkeypatch, tmp_path):
    rng, solve = np.random.default_rng(0), solver.Solver.solve
    np.savez("noise.npz", X=rng.normal(size=(200_000, 4)), y=rng.integers(2, size=200_000))

    def interrupted_when_large(solver, programs):
        if solver.matrix.n_rows == 200_000:
            threading.Timer(0.3, _thread.interrupt_main).start()
        solve(solver, programs)

    monkeypatch.setattr(solver.Solver, "solve", interrupted_when_large)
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


def test_json_of_sparse_rows(capsys):
    dump_svmlight_file(np.eye(150)[:, ::2], y, "sparse")
    assert main(["profile", "sparse", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["fit_report"]["memory_bytes"] > 0


@pytest.mark.parametrize("command", ["profile", "tune -C 1"])
@pytest.mark.parametrize("option", ["--save", "--save-libsvm", "--plot"])
def test_a_full_disk_leaves_the_earlier_file_and_the_report(capsys, monkeypatch, tmp_path, command, option):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "earlier.svg").write_text("earlier")
    monkeypatch.setattr(os, "fsync", full)
    assert main([*command.split(), "iris", option, "earlier.svg"]) == 1
    printed = capsys.readouterr()
    assert "No space" in printed.err and "150 rows" in printed.out
    assert (tmp_path / "earlier.svg").read_text() == "earlier"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["earlier.svg", "iris"]


def test_a_subsamples_model_is_not_saved(capsys, tmp_path):
    rng = np.random.default_rng(0)
    np.savez("noise.npz", X=rng.normal(size=(300_000, 4)), y=rng.integers(2, size=300_000))
    (tmp_path / "a.pkl").write_text("earlier")
    assert main(["profile", "noise.npz", "--budget", "1", "--save", "a.pkl"]) == 1
    printed = capsys.readouterr()
    assert "Predicted for all" in printed.out and "a.pkl was not written" in printed.err
    assert (tmp_path / "a.pkl").read_text() == "earlier"


def test_a_name_beyond_the_outputs_encoding(monkeypatch, tmp_path):
    pytest.importorskip("duckdb")
    (tmp_path / "a.csv").write_text("色,kind\nred,x\nblue,y\n", encoding="utf-8")
    monkeypatch.setattr(sys, "stdout", output := io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    assert main(["profile", "a.csv", "--target", "kind"]) == 0
    assert rb"'\u8272' (2)" in output.buffer.getvalue()


def test_the_kernels_are_the_librarys():
    assert {*KERNELS, "precomputed"} == set(FUNCTIONS)


@pytest.mark.parametrize(
    "options",
    ["--kernel laplacian", "--kernel chi2", "--kernel tanimoto -C 10", "--estimator LinearSVC --loss hinge --budget 9"],
)
def test_other_models_are_fitted_saved_and_used(capsys, options):
    assert main(f"profile iris --standardize --test iris --save model --plot a.png --json {options}".split()) == 0
    score = json.loads(capsys.readouterr().out)["score"]
    assert main(["predict", "model", "iris", "-o", "out.csv", "--decision-values", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["score"] == score > 0.9
