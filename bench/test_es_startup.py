"""What a fresh process pays for its first `minimize`."""

import os
import subprocess
import sys
import time

import pytest

IMPORTS = "import numba, scipy.optimize"
SCRIPT = "import fastevo; assert fastevo.minimize(lambda x: x @ x, bounds=[(-1, 2)] * 5).success"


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
