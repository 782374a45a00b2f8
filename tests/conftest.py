import os
import signal
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets, which are not part of the repository."""
    return Path(os.environ.get("FASTEVO_DATA") or pytest.skip("set FASTEVO_DATA to a folder of data sets"))


def pytest_sessionstart():
    """A shell's background job ignores Ctrl-C, and the tests that send one would never end."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
