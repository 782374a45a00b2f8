"""Time and peak memory of large fits, beside the peers as far as they finish."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from bench.peers import import_peer
from bench.svm_cases import FASHION_FOLDER

PEER_SECONDS = 60
pytestmark = [pytest.mark.full, pytest.mark.skipif(sys.platform != "linux", reason="reads memory from /proc")]


@pytest.mark.parametrize("contender", ["scikit-learn", "intelex float32", "fastevo"])
@pytest.mark.parametrize("size", ["10000", "100000", "1000000", "300000-noisy", "fashion"])
def test_large_fit(record, size, contender):
    if size == "fashion" and not FASHION_FOLDER.exists():
        pytest.skip("Fashion-MNIST is not installed")
    if "intelex" in contender:
        import_peer("sklearnex")
    command, limit = (
        [sys.executable, "-m", "bench.svm_large", size, contender],
        None if contender == "fastevo" else PEER_SECONDS,
    )
    try:
        figures = json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[1], timeout=limit))
    except subprocess.TimeoutExpired:
        figures = {"seconds": f"over {PEER_SECONDS}"}
    record("Large SVM fits", f"{size}, {contender}", **figures)
    if contender == "fastevo":
        rows = 60_000 if size == "fashion" else int(size.removesuffix("-noisy"))
        assert figures["peak MB"] - figures["model MB"] < figures["data MB"] + 200 + 200 * rows / 2**20 + 100
