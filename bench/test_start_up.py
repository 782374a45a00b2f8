"""What a fresh process pays for its first `minimize` and its first SVM."""

import os
import subprocess
import sys
import time

import pytest

IMPORTS = "import numba, scipy.optimize"
SCRIPT = "import fastevo; assert fastevo.minimize(lambda x: x @ x, bounds=[(-1, 2)] * 5).success"


DIGITS = """
from sklearn.datasets import load_digits
from {}.svm import SVC
X, y = load_digits(return_X_y=True)
assert SVC().fit(X, y).score(X, y) > 0.99
"""


def seconds(script, cache):
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"NUMBA_CACHE_DIR": str(cache)}, check=True)
    return time.perf_counter() - start


@pytest.mark.full
def test_first_minimize(record, tmp_path):
    cold = seconds(SCRIPT, tmp_path)
    warm, imports = (min(seconds(script, tmp_path) for _ in range(3)) for script in (SCRIPT, IMPORTS))
    record("A whole minimize script (seconds)", "5 bounded variables", cold=cold, warm=warm, imports=imports)
    assert warm < cold


@pytest.mark.full
def test_first_svm(record, tmp_path):
    cold = seconds(DIGITS.format("fastevo"), tmp_path)
    warm, peer = (min(seconds(DIGITS.format(name), tmp_path) for _ in range(5)) for name in ("fastevo", "sklearn"))
    record("A whole script that fits digits (seconds)", "SVC", cold=cold, warm=warm, **{"scikit-learn": peer})
    assert warm < cold
