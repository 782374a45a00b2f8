"""Libraries that are built on pycma, with and without `fastevo.cma.install()`."""

import json
import statistics
import subprocess
import sys

import pytest

from bench import pycma_libraries
from bench.peers import import_peer

PACKAGES = {
    "pymoo": "pymoo",
    "nevergrad": "nevergrad",
    "PINTS": "pints",
    "pyribs": "ribs",
    "PyCma": "optuna_integration",
}


@pytest.mark.parametrize("package", PACKAGES)
def test_library(package, record, request, tmp_path):
    """Medians over the seeds. The times are the processor's, for the whole program."""
    import_peer(PACKAGES[package])
    names = [name for name in pycma_libraries.PROGRAMS if name.startswith(package)]
    seeds = 21 if request.config.getoption("--full") else 5
    for library in "pycma", "fastevo":
        command = [sys.executable, pycma_libraries.__file__, library, str(seeds), *names]
        output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
        for name, result in json.loads(output.splitlines()[-1]).items():
            loss, seconds = (float(statistics.median(result[key])) for key in ("losses", "seconds"))
            record("libraries on pycma", name, **{f"loss, {library}": f"{loss:.4g}", f"seconds, {library}": seconds})
