"""What a fresh process pays for its first `minimize` and its first SVM."""

import os
import statistics
import subprocess
import sys
import time

import pytest

REPEATS = 3
POOL_SIZE = 4
IMPORTS = "import numba, scipy.optimize"
MINIMIZE = "import fastevo; assert fastevo.minimize(lambda x: x @ x, bounds=[(-1, 2)] * 5).success"
DIGITS = """
from sklearn.datasets import load_digits
from {}.svm import SVC
X, y = load_digits(return_X_y=True)
assert SVC().fit(X, y).score(X, y) > 0.99
"""


def seconds(script, cache, processes=1, **variables):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)} | variables
    start = time.perf_counter()
    running = [subprocess.Popen([sys.executable, "-c", script], env=environment) for _ in range(processes)]
    assert [process.wait() for process in running] == [0] * processes
    return time.perf_counter() - start


@pytest.mark.full
@pytest.mark.parametrize(
    ("case", "script", "peer", "peer_script"),
    [
        ("minimize, 5 bounded variables", MINIMIZE, "imports alone", IMPORTS),
        ("SVC on digits", DIGITS.format("fastevo"), "scikit-learn", DIGITS.format("sklearn")),
    ],
    ids=["minimize", "svm"],
)
def test_whole_script(record, tmp_path, case, script, peer, peer_script):
    cold = [seconds(script, tmp_path / str(repeat)) for repeat in range(REPEATS)]
    # Alternating keeps the ratio fair if the machine's speed drifts.
    pairs = [(seconds(script, tmp_path / "0"), seconds(peer_script, tmp_path / "0")) for _ in range(REPEATS)]
    warm, peers = zip(*pairs, strict=True)
    figures = {
        "cold": statistics.median(cold),
        "cold, one core": seconds(script, tmp_path / "serial", NUMBA_NUM_THREADS="1"),
        f"{POOL_SIZE} cold workers": seconds(script, tmp_path / "pool", POOL_SIZE, OMP_NUM_THREADS="1"),
        "warm": statistics.median(warm),
        peer: statistics.median(peers),
    }
    record("A whole script (seconds)", case, **figures)
    assert max(warm) < min(cold)
