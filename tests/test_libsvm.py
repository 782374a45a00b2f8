"""Model files in both directions, against LIBSVM itself."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import dump_svmlight_file, make_classification

from fastevo import libsvm, svm
from fastevo.cli import main

official = pytest.importorskip("libsvm.svmutil")

X, y = make_classification(240, 6, n_informative=4, n_classes=4, random_state=0)
X = np.maximum(X + 1, 0)  # About the origin, a linear one-class model would be all rounding noise.
TARGETS = {
    "falling": np.where(y % 2 == y[0] % 2, 1, -1),  # LIBSVM lists classes as it meets them, except that +1 precedes -1.
    "rising": np.where(y % 2 == y[0] % 2, 2, 5),
    "many": np.array([9, -3, 4, 0])[y],
    "values": X[:, 0] ** 2 + X[:, 1],
}
CASES = [
    *(("SVC", 0, target) for target in ("falling", "rising", "many")),
    *(("NuSVC", 1, target) for target in ("falling", "many")),
    ("OneClassSVM", 2, "values"),
    ("SVR", 3, "values"),
    ("NuSVR", 4, "values"),
]
KERNELS = ["linear", "poly", "rbf", "sigmoid"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_same_answers(ours, theirs, rows):
    def predict(function, width):
        """The C function itself: for a NuSVC of several classes, svm_predict overruns its buffer."""
        buffers = np.zeros((len(rows), width))
        nodes = (official.gen_svm_nodearray(row)[0] for row in rows)
        return [
            function(theirs, row, np.ctypeslib.as_ctypes(out)) for row, out in zip(nodes, buffers, strict=True)
        ], buffers

    labels, values = predict(official.libsvm.svm_predict_values, math.comb(theirs.get_nr_class(), 2))
    np.testing.assert_allclose(ours.predict(rows), labels, atol=1e-9)
    if hasattr(ours, "classes_"):
        order = [theirs.get_labels().index(label) for label in ours.classes_]
        ours.set_params(decision_function_shape="ovo")
        values = -values if order == [0, 1] else values
        shares = predict(official.libsvm.svm_predict_probability, len(order))[1]
        # LIBSVM ends its coupling of the pairs at a tolerance of 0.005 over the classes.
        np.testing.assert_allclose(ours.predict_proba(rows), shares[:, order], atol=5e-3)
    if hasattr(ours, "decision_function"):
        np.testing.assert_allclose(ours.decision_function(rows).reshape(values.shape), values, atol=1e-9)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("name", "number", "target"), CASES)
def test_libsvm_reads_our_models(name, number, target, kernel):
    model = getattr(svm, name)(kernel=kernel, gamma=0.05, coef0=0.5, degree=2)
    model.set_params(**{key: value for key, value in {"probability": True, "nu": 0.7}.items() if hasattr(model, key)})
    libsvm.save_model(model.fit(X[:160], TARGETS[target][:160]), "model")
    theirs = official.svm_load_model("model")
    assert theirs.get_svm_type() == number
    assert_same_answers(model, theirs, X[160:])


@pytest.mark.parametrize("kernel", range(4))
@pytest.mark.parametrize(("name", "number", "target"), CASES)
def test_we_read_libsvms_models(name, number, target, kernel):
    options = f"-q -s {number} -t {kernel} -g 0.05 -r 0.5 -d 2 -n 0.7 -b 1"
    official.svm_save_model("model", official.svm_train(TARGETS[target][:160], sp.csr_matrix(X[:160]), options))
    model = libsvm.load_model("model")
    assert (type(model).__name__, model.kernel) == (name, KERNELS[kernel])
    assert_same_answers(model, official.svm_load_model("model"), X[160:])


@pytest.mark.parametrize("first_index", [0, 1])
def test_a_round_trip_keeps_features_that_no_support_vector_has(first_index):
    rows = sp.csr_matrix(np.pad(X, ((0, 0), (1, 2))))
    libsvm.save_model(model := svm.SVC().fit(rows, y), "model", first_index)
    np.testing.assert_allclose(libsvm.load_model("model").decision_function(rows), model.decision_function(rows))


def test_predict_counts_features_that_the_model_lacks_as_libsvm_does(capsys):
    official.svm_save_model("model", theirs := official.svm_train(y, sp.csr_matrix(X[:, :4]), "-q"))
    dump_svmlight_file(X, y, "rows", zero_based=False)
    assert main(["predict", "model", "rows", "-o", "out.csv", "--json"]) == 0
    labels, (percent, *_), _ = official.svm_predict(y, sp.csr_matrix(X), theirs, "-q")
    assert np.loadtxt("out.csv", skiprows=1).tolist() == labels
    assert json.loads(capsys.readouterr().out)["score"] == pytest.approx(percent / 100)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("kernel_type rbf", "kernel_type precomputed", "kernel_type is 'precomputed'"),
        ("svm_type c_svc", "solver_type L2R_LR", "no line 'svm_type'"),
        ("rho ", "rho 1 ", "'rho' must have 6"),
        ("gamma", "gama", "no line 'gamma'"),
        ("total_sv ", "total_sv 1", "support vectors"),
        ("nr_sv ", "nr_sv 1", "damaged"),
        (" 3:", " 3:x", "line"),
    ],
)
def test_a_damaged_file_is_refused(old, new, message):
    libsvm.save_model(svm.SVC().fit(X, y), "model")
    Path("model").write_text(Path("model").read_text().replace(old, new))
    with pytest.raises(ValueError, match=message):
        libsvm.load_model("model")


@pytest.mark.parametrize("command", ["profile", "tune"])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--target n --ignore word --standardize", "the scaling"),
        ("--target n", "the encoding of 'word'"),
        ("--target n --ignore word", "the fill for gaps in 'x'"),
        ("--target word", "the label 'a'"),
    ],
)
def test_what_the_format_cannot_hold_is_refused_before_the_fit(capsys, monkeypatch, command, options, message):
    pytest.importorskip("duckdb")
    monkeypatch.setattr(svm.SVC, "fit", None)
    Path("a.csv").write_text("x,word,n\n" + "1.5,a,1\n,b,2\n" * 9)
    assert main([command, "a.csv", *options.split(), "--save-libsvm", "model"]) == 1
    assert message in capsys.readouterr().err
