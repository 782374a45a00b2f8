import subprocess
import sys

from fastevo.cli import main

LATER_PROCESS = """
import numba.core.event, numpy as np, scipy.sparse as sp
from sklearn.datasets import load_digits
from fastevo import CMAES, minimize
from fastevo.svm import SVC, SVCCV, SVR

X, y = load_digits(return_X_y=True)
with numba.core.event.install_recorder("numba:run_pass") as compiled:
    SVC(probability=True).fit(X[:500].astype("f4"), y[:500]).predict_proba(X)
    SVC(kernel="poly").fit(sp.csr_array(X * (X > 14)), y > 4).predict(X)
    SVR().fit(np.asfortranarray(X * (X > 14)), y).predict(X[:1])
    SVCCV(Cs=[1, 10], gammas=[0.001], cv=2).fit(X[:200], y[:200])
    minimize(lambda x: x @ x, np.ones(12), bounds=[(-2, 2)] * 12, max_evals=5000)
    minimize(lambda x: x @ x, np.ones(2000), max_evals=200)
    minimize(lambda x: x @ x, np.ones(4), expensive=True, max_evals=100)
    minimize(lambda x: x @ x + np.random.normal(), np.ones(4), noisy=True, max_evals=3000)
    minimize(lambda rows: (rows**2).sum(axis=1), np.ones(4), batched=True)
print(sorted({event.data["qualname"] for _, event in compiled.buffer}))
"""


def test_a_later_process_compiles_nothing():
    assert main(["compile"]) == 0
    done = subprocess.run([sys.executable, "-c", LATER_PROCESS], capture_output=True, text=True, timeout=600)
    assert done.stdout.strip() == "[]", done.stderr
