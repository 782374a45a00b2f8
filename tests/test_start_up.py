"""What a new process pays for."""

import subprocess
import sys

PROGRAM = """
import sys
from numba.core import event
with event.install_recorder("numba:compile") as importing:
    from fastevo import SVM, minimize
    from fastevo.svm import SVC
from sklearn.datasets import load_digits
X, y = load_digits(return_X_y=True)
with event.install_recorder("numba:compile") as running:
    SVC().fit(X, y).predict(X)
    minimize(lambda x: x @ x, [1.0, 2.0], 1.0)
print(len(importing.buffer), len(running.buffer))
"""


def output(program):
    return subprocess.check_output([sys.executable, "-c", program], text=True, timeout=600).split()


def test_importing_compiles_nothing_and_nor_does_a_second_process():
    assert output(PROGRAM)[0] == "0"
    assert output(PROGRAM) == ["0", "0"]


def test_the_optimiser_does_not_import_scikit_learn():
    assert output("import sys; from fastevo import minimize, cma_es, cma; print('sklearn' in sys.modules)") == ["False"]
