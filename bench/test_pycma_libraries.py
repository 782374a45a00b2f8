"""Libraries that are built on pycma, with and without `fastevo.cma.install()`."""

import json
import statistics
import subprocess
import sys

import pytest

from bench import pycma_libraries
from bench.peers import import_peer

# Each library's module, and as many seeds as fit in half a minute.
PACKAGES = {
    "pymoo": ("pymoo", 11),
    "nevergrad": ("nevergrad", 5),
    "PINTS": ("pints", 21),
    "pyribs": ("ribs", 11),
    "PyCma": ("optuna_integration", 5),
}


@pytest.mark.parametrize("package", PACKAGES)
def test_library(package, record, tmp_path):
    """Medians over the seeds. The times are the processor's, for the whole program."""
    module, seeds = PACKAGES[package]
    import_peer(module)
    names = [name for name in pycma_libraries.PROGRAMS if name.startswith(package)]
    for library in "pycma", "fastevo":
        command = [sys.executable, pycma_libraries.__file__, library, str(seeds), *names]
        output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
        for name, result in json.loads(output.splitlines()[-1]).items():
            loss, seconds = (float(statistics.median(result[key])) for key in ("losses", "seconds"))
            record("libraries on pycma", name, **{f"loss, {library}": f"{loss:.4g}", f"seconds, {library}": seconds})
