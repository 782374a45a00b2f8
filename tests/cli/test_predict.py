import csv
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file, load_iris
from sklearn.metrics import mean_absolute_error, r2_score

from fastevo.cli import main, saved_model
from fastevo.datasets import matrices, parts
from fastevo.svm import SVC
from tests.stored.samples import TABLE_QUERIES, answers, read

pytest.importorskip("duckdb")

X, y = load_iris(return_X_y=True)
FRAME = pd.DataFrame(X, columns=list("abcd")).assign(
    size=np.where(X[:, 0] > 6, "tall", "short"), kind=np.array(["setosa", "versicolor", "virginica"])[y]
)
FRAME.insert(0, "id", range(1, 151))
FRAME.loc[::7, "b"] = np.nan


@pytest.fixture(autouse=True)
def run(tmp_path, monkeypatch, capsys):
    """Runs commands, with files read in several parts, and returns the last one's JSON."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(parts, "PART_CELLS", 400)
    monkeypatch.setattr(saved_model, "PART_CELLS", 100)
    monkeypatch.setattr(matrices, "_LINES", 64)
    FRAME.to_csv("iris.csv", index=False)

    def run(*lines):
        for line in lines:
            assert main([*line.split(), "--json"]) == 0
            printed = capsys.readouterr().out
        return json.loads(printed)

    return run


def stored():
    return pickle.loads(Path("model").read_bytes())


def written():
    return pd.read_csv("out.csv", float_precision="round_trip")


def test_the_output_is_the_saved_models(run):
    report = run(
        "profile iris.csv --target kind --standardize --probability --save model",
        "predict model iris.csv --output out.csv --probabilities --decision-values --copy id",
    )
    out, model = written(), stored()
    assert list(out.columns[:3]) == ["id", "prediction", "probability_setosa"]
    assert (out.id.tolist(), out.prediction.tolist()) == (FRAME.id.tolist(), model.predict(FRAME).tolist())
    np.testing.assert_allclose(out.filter(like="probability"), model.predict_proba(FRAME))
    np.testing.assert_allclose(out.filter(like="decision"), model.decision_function(FRAME))
    assert report["score"] == model.score(FRAME, FRAME.kind) > 0.9


@pytest.mark.parametrize("header", [True, False])
def test_new_files_in_other_forms(run, header):
    FRAME.to_csv("train.csv", index=False, header=header)
    run("profile train.csv --target -1 --ignore 1 --save model", "predict model train.csv -o out.csv")
    expected, unlabelled = written(), FRAME.drop(columns="kind")
    assert run("predict model train.csv -o out.csv --ignore 1")["score"] > 0.9 and written().equals(expected)
    forms = [(unlabelled, {"header": False}), (unlabelled, {"sep": ";", "decimal": ","}), (FRAME.iloc[:, 1:-1], {})]
    for frame, options in forms + [(unlabelled.iloc[:, ::-1].assign(extra="x"), {})] * header:
        frame.to_csv("new.txt", index=False, **options)
        assert run("predict model new.txt -o out.csv")["scores"] is None
        assert written().equals(expected)


def test_parquet(run):
    pytest.importorskip("duckdb").read_csv("iris.csv").write_parquet("iris.parquet")
    run("profile iris.csv --target kind --save model", "predict model iris.parquet -o out.csv --copy id")
    assert written().values.tolist() == list(map(list, zip(FRAME.id, stored().predict(FRAME), strict=True)))


def test_regression_scores_the_rows_that_have_a_target(run):
    FRAME.assign(b=1000 * FRAME.b).to_csv("iris.csv", index=False)
    report = run(
        "profile iris.csv --target b --estimator SVR --standardize --save model", "predict model iris.csv -o out.csv"
    )
    target, predicted = 1000 * FRAME.b.dropna(), written().prediction[FRAME.b.notna()]
    assert (len(written()), report["scores"]["rows"]) == (150, len(target))
    assert report["score"] == pytest.approx(r2_score(target, predicted)) and report["score"] > 0.6
    assert report["scores"]["mae"] == pytest.approx(mean_absolute_error(target, predicted))


@pytest.mark.parametrize("columns", [3, 30])
def test_a_standardized_table_of_categories_alone(run, columns):
    cells = np.random.default_rng(0).choice(list("abcdefgh"), (300, columns))
    pd.DataFrame(cells).assign(kind=cells[:, 0] < "e").to_csv("words", index=False, header=False)
    assert run("profile words --target -1 --standardize --save model", "predict model words -o out.csv")["score"] == 1


def test_one_feature(run):
    FRAME[["b"]].to_csv("new.csv", index=False, sep=";", decimal=",")
    FRAME[["b", "kind"]].to_csv("iris.csv", index=False)
    run("profile iris.csv --target kind --save model", "predict model new.csv -o out.csv")
    assert written().prediction.tolist() == stored().predict(FRAME).tolist()


def test_copied_cells_and_labels_stay_text(run):
    cells = ["=1+1", "@SUM(A1)", "-2+3", " +A1", "-2.5e3", "-", "007", 'a "b",\nc']
    FRAME[:8].assign(**{"=note": cells}, kind=["=A1", "+"] * 4).to_csv("odd.csv", index=False)
    run(
        "profile odd.csv --target kind --keep =note -C 100 --save model",
        "predict model odd.csv -o out.csv --copy =note",
    )
    with open("out.csv", newline="", encoding="utf-8") as file:
        copied, labels = zip(*csv.reader(file), strict=True)
    assert copied == ("'=note", *(f"'{cell}" for cell in cells[:4]), *cells[4:])
    assert set(labels[1:]) == {"'=A1", "+"}


@pytest.mark.parametrize("zero_based", [True, False])
@pytest.mark.parametrize("saving", ["--save", "--standardize --save", "--save-libsvm"])
def test_libsvm_rows_keep_the_training_files_count(run, zero_based, saving):
    dump_svmlight_file(X, y, "train", zero_based=zero_based)
    dump_svmlight_file(X * [0, 1, 1, 1], y, "new", zero_based=zero_based)
    np.save("new.npy", X * [0, 1, 1, 1])
    run(f"profile train {saving} model", "predict model new.npy -o out.csv --decision-values")
    expected = written()
    run("predict model new -o out.csv --decision-values")
    np.testing.assert_allclose(written(), expected)
    Path("new").write_text("".join(line[2:] for line in Path("new").read_text().splitlines(keepends=True)))
    assert run("predict model new -o out.csv")["scores"] is None
    assert Path("out.csv").read_text().split()[1:] == list(map(str, expected.prediction))


def test_a_model_of_arrays_takes_each_kind_of_file(run):
    np.save("rows.npy", X.astype("f4"))
    np.save("labels.npy", y)
    np.savez("all.npz", X=X, y=y)
    dump_svmlight_file(X, y, "text", zero_based=False)
    pd.DataFrame(X, columns=list("abcd")).assign(y=y).to_csv("table.csv", index=False)
    run("profile rows.npy --labels labels.npy --standardize --save model")
    for data in ("rows.npy --labels labels.npy", "all.npz", "text", "table.csv --target y"):
        assert run(f"predict model {data} -o out.csv")["score"] == stored().score(X, y)


def test_a_model_fitted_to_a_data_frame_takes_columns_by_name(run):
    Path("model").write_bytes(pickle.dumps(model := SVC().fit(FRAME[["d", "a"]], FRAME.kind)))
    assert run("predict model iris.csv -o out.csv --target kind")["score"] == model.score(FRAME[["d", "a"]], FRAME.kind)


def test_outliers(run):
    report = run("profile iris.csv --estimator OneClassSVM --nu 0.2 --save model", "predict model iris.csv -o out.csv")
    assert report["score"] == np.mean(written().prediction == 1) == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize(("number", "name", "expected"), answers("tables"))
def test_a_model_in_each_format(number, run, name, expected):
    Path("model").write_bytes(read(f"{name}-{number}.pickle"))
    pd.DataFrame(TABLE_QUERIES, columns=stored()[0].names).iloc[:, ::-1].to_csv("new.csv", index=False)
    run("predict model new.csv -o out.csv")
    assert written().prediction.tolist() == pytest.approx(expected["predict"], abs=1e-5)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("model late.csv -o out.csv", "data row 151, column 'a': 'five' is not"),
        ("model short.csv -o out.csv", "has no column 'a'"),
        ("model iris.csv -o iris.csv", "would destroy"),
        ("model iris.csv -o model", "would destroy"),
        ("model iris.csv -o out.csv --probabilities", "--probability"),
        ("model iris.csv -o out.csv --copy nothing", "no column 'nothing'"),
        ("iris.csv late.csv -o out.csv", "cannot be read as a LIBSVM model"),
        ("cut iris.csv -o out.csv", "cannot be read as a pickled model"),
    ],
)
def test_a_mistake_takes_one_line_and_leaves_the_earlier_output(run, capsys, line, message):
    run("profile iris.csv --target kind --save model")
    Path("late.csv").write_text(Path("iris.csv").read_text() + "151,five,1,1,1,tall,setosa\n")
    Path("cut").write_bytes(Path("model").read_bytes()[:500])
    Path("out.csv").write_text("earlier")
    FRAME.drop(columns="a").to_csv("short.csv")
    assert main(["predict", *line.split()]) == 1
    (error,) = capsys.readouterr().err.splitlines()
    assert message in error and Path("out.csv").read_text() == "earlier"


def test_the_help_says_that_a_pickle_runs_code(capsys):
    with pytest.raises(SystemExit):
        main(["predict", "--help"])
    assert "pickle runs code" in " ".join(capsys.readouterr().out.split())
