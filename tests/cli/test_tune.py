import json
import pickle

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file, load_wine, make_friedman1
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.svm import SVC

from fastevo.cli import main
from fastevo.plot.tuning import plot_search
from fastevo.svm import SVCCV, SVRCV

X, y = load_wine(return_X_y=True)


@pytest.fixture(autouse=True)
def wine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("wine.npz", X=X, y=y)


def tune(capsys, line):
    assert main(["tune", *line.split(), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_a_grid_agrees_with_scikit_learn(capsys):
    report = tune(capsys, "wine.npz --Cs 1 100 --gammas scale 1e-4 --folds 3 --seed 4 --scoring f1_macro --tol 1e-6")
    grid, folds = {"C": [1, 100], "gamma": ["scale", 1e-4]}, StratifiedKFold(3, shuffle=True, random_state=4)
    expected = GridSearchCV(SVC(tol=1e-6), grid, cv=folds, scoring="f1_macro").fit(X, y)
    assert report["best_params"] == expected.best_params_
    scores = [candidate["score"] for candidate in report["candidates"]]
    assert scores == pytest.approx(sorted(expected.cv_results_["mean_test_score"], reverse=True))


def test_the_saved_model_takes_raw_rows(capsys, tmp_path):
    dump_svmlight_file(X[::2], y[::2], "train.txt", zero_based=False)
    dump_svmlight_file(X[1::2], y[1::2], "test.txt", zero_based=False)
    report = tune(capsys, "train.txt --test test.txt --standardize --candidates 12 --save model.pkl --plot map.png")
    model = pickle.loads((tmp_path / "model.pkl").read_bytes())
    assert len(report["candidates"]) == 12
    assert model.score(X[1::2], y[1::2]) == report["test_score"] > 0.9
    assert report["best_params"]["C"] == model[-1].C
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")


def test_a_table_with_text_is_saved_with_its_encoder(capsys, tmp_path):
    rows = [f"{row[0]},{'dark' if row[9] > 4 else 'pale'},{'abc'[label]}" for row, label in zip(X, y, strict=True)]
    (tmp_path / "wine.csv").write_text("\n".join(["alcohol,colour,grower", *rows]))
    tune(capsys, "wine.csv --target grower --standardize --Cs 1 10 --save model.pkl")
    model = pickle.loads((tmp_path / "model.pkl").read_bytes())
    assert model.predict(np.array([[14.0, "dark"], [12.0, "pale"]], object)).tolist() == ["a", "b"]


def test_regression_prints_the_best(capsys):
    np.savez("hills.npz", **dict(zip("Xy", make_friedman1(150, 5, random_state=0), strict=True)))
    assert main(["tune", "hills.npz", "--estimator", "svr", "--holdout", "0.2", "--candidates", "16"]) == 0
    *_, best, validated, held_out = capsys.readouterr().out.splitlines()
    assert [part.partition("=")[0] for part in best.split()[2:]] == ["C", "epsilon", "gamma"]
    assert float(validated.removeprefix("cross-validated r2:")) > 0.85
    assert float(held_out.removeprefix("held-out r2:")) > 0.85


def test_a_whole_number_alone_is_a_count_as_in_python(capsys):
    def tried(line):
        return sorted((each["C"], each["gamma"]) for each in tune(capsys, f"wine.npz {line}")["candidates"])

    expected = SVCCV(Cs=3, gammas=2).fit(X, y).cv_results_["params"]
    assert tried("--Cs 3 --gammas 2") == [(each["C"], each["gamma"]) for each in expected]
    assert tried("-C 3 --gamma 2") == tried("--Cs 3.0 --gammas 2.0") == [(3, 2)]


def test_advice_on_the_data_comes_before_the_search(capsys):
    assert "--standardize" in tune(capsys, "wine.npz -C 1")["advice"][0]
    assert tune(capsys, "wine.npz -C 1 --standardize")["advice"] == []
    np.savez("prices.npz", X=X, y=np.arange(len(X)) // 2)
    assert main(["tune", "prices.npz"]) == 1  # No class has a row for each fold.
    printed = capsys.readouterr().err
    assert "--standardize" in printed and "--estimator SVR" in printed


@pytest.mark.parametrize(
    ("target", "line", "message"),
    [
        (X[:, 0], "", "Use --estimator SVR"),
        (np.where(y, "yes", "no"), "--estimator SVR", "needs --estimator SVC"),
        (np.where(y, "yes", "no"), "--scoring f1", "'no', 'yes': score by 'f1_macro'"),
    ],
)
def test_a_target_of_the_wrong_kind_names_the_remedy(capsys, target, line, message):
    np.savez("other.npz", X=X, y=target)
    assert main(["tune", "other.npz", "--standardize", *line.split()]) == 1
    (error,) = capsys.readouterr().err.splitlines()
    assert message in error


def test_a_time_alone_sets_no_count(capsys):
    assert tune(capsys, "wine.npz --standardize --max-time 0.5")["seconds"] >= 0.5


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--epsilons 0.1", "--epsilons does not apply to SVC"),
        ("--Cs 1 --candidates 5", "without a grid"),
        ("-C 0", "'C' parameter"),
        ("--Cs 0", "a count"),
        ("--scoring neg_log_loss", "--probability"),
        ("--scoring f1", "'f1_macro'"),
        ("--candidates 0", "above 0"),
        ("--folds 1", "--folds"),
        ("--scoring nice", "'nice'"),
        ("--save wine.npz", "named twice"),
        ("--plot map.txt", "Cannot draw"),
    ],
)
def test_mistakes_take_one_line(capsys, line, message):
    assert main(["tune", "wine.npz", "--standardize", *line.split()]) == 1
    (error,) = capsys.readouterr().err.splitlines()
    assert message in error


def test_the_heat_map_shows_each_cells_best_epsilon():
    search = SVRCV(Cs=[10, 1], gammas=["scale", 1e-4, 1e-3], epsilons=[0.5, 0.1]).fit(X, X[:, 0])
    axes = plot_search(search).axes[0]
    expected = search.cv_results_["mean_test_score"].reshape(2, 2, 3).max(axis=1)[::-1, [1, 2, 0]]
    np.testing.assert_array_equal(axes.images[0].get_array(), expected.T)
    assert [label.get_text() for label in axes.get_yticklabels()] == ["0.0001", "0.001", "scale"]


@pytest.mark.parametrize(("parameters", "name"), [({"Cs": [1]}, "C"), ({"Cs": [1], "gammas": [1e-4, 1e-3]}, "gamma")])
def test_one_parameter_is_a_curve(parameters, name):
    search = SVCCV(**parameters).fit(X, y)
    axes = plot_search(search).axes[0]
    assert axes.get_xlabel() == name
    np.testing.assert_array_equal(axes.lines[0].get_ydata(), search.cv_results_["mean_test_score"])


@pytest.mark.parametrize("grid", ["--Cs 0.1 10", "--Cs 0.1 10 --gammas 2 --epsilons 0.01 0.3", "--candidates 6"])
def test_a_standardized_search_does_not_depend_on_the_targets_unit(capsys, tmp_path, grid):
    rows, target = make_friedman1(100, 5, random_state=0)
    reports = []
    for unit in (1, 1024):
        np.savez("hills.npz", X=rows, y=unit * target)
        options = "--estimator SVR --standardize --scoring neg_mean_absolute_error --save model.pkl"
        reports.append(tune(capsys, f"hills.npz {options} {grid}"))
        assert pickle.loads((tmp_path / "model.pkl").read_bytes()).score(rows, unit * target) > 0.5
    assert reports[1]["best_params"] == pytest.approx(reports[0]["best_params"], rel=1e-3)  # It keeps four digits.
    assert reports[1]["best_score"] == pytest.approx(1024 * reports[0]["best_score"], rel=1e-2)
    assert grid.startswith("--candidates") or reports[1]["best_params"]["C"] == 10


@pytest.mark.parametrize("options", ["--Cs 0.01 1 --loss hinge", "--candidates 6 --penalty l1"])
def test_a_linear_classifier(capsys, tmp_path, options):
    report = tune(capsys, f"wine.npz --estimator LinearSVC --standardize {options} --save model.pkl --plot a.png")
    model = pickle.loads((tmp_path / "model.pkl").read_bytes())
    assert report["best_params"] == {"C": model[-1].C} and model.score(X, y) >= report["best_score"] > 0.95


@pytest.mark.parametrize("options", ["--Cs 0.1 1", "--candidates 8 --loss squared_epsilon_insensitive"])
def test_a_linear_regression_far_from_zero(capsys, options):
    np.savez("prices.npz", X=X, y=1e7 + 1e4 * X[:, 0] - 30 * X[:, 12])
    report = tune(capsys, f"prices.npz --estimator LinearSVR --standardize --holdout 0.2 {options} --plot a.png")
    assert report["test_score"] == pytest.approx(report["scores"]["r2"]) and report["test_score"] > 0.99
