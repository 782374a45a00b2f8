import json
import statistics
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import cma as pycma
import pytest

import fastevo.cma as ours

PROGRAMS = Path(__file__).parents[2] / "bench" / "pycma_libraries.py"
# pycma's median losses, from `pytest bench/test_pycma_libraries.py`, with room for chance.
LIMITS = {
    "pymoo CMAES": 1.2 * 1640,
    "pymoo CMAES with restarts": 3 * 4440,
    "pymoo SimpleCMAES": 1.2 * 1440,
    "nevergrad CMA": 1.2 * 1380,
    "nevergrad CMAbounded": 1.2 * 760,
    "PINTS CMAES": 1.2 * 1380,
    "pyribs pycma_es": 1.1 * 0.4,
    "PyCmaSampler": 5 * 0.0067,
}


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def installed():
    with pytest.warns(RuntimeWarning, match=r"pycma was imported before fastevo.cma.install\(\)"):
        ours.install()
    yield
    ours.uninstall()


def test_it_needs_no_pycma_and_can_be_undone():
    program = """
import sys, warnings, fastevo.cma
warnings.simplefilter("error")
fastevo.cma.uninstall()
fastevo.cma.install()
fastevo.cma.install()
import cma.utilities.utils
from cma.evolution_strategy import CMAEvolutionStrategy
print(cma is fastevo.cma, CMAEvolutionStrategy is cma.CMA, cma.utilities.utils.is_nan(float("nan")))
fastevo.cma.uninstall()
print([name for name in sys.modules if name.split(".")[0] == "cma"])
"""
    assert python("-c", program).splitlines() == ["True True True", "[]"]


def test_undoing_it_brings_pycmas_modules_back(installed):
    assert import_module("cma") is ours
    ours.uninstall()
    assert import_module("cma") is pycma and import_module("cma.utilities.math") is pycma.utilities.math


def test_no_part_of_pycma_is_mixed_in(installed):
    with pytest.raises(ModuleNotFoundError, match=r"cma\.sampler"):
        import_module("cma.sampler")


def test_each_submodule_has_only_names_that_pycmas_has():
    paths = [name for name, module in sys.modules.items() if name.startswith("fastevo.cma.") and not module.__spec__]
    assert "fastevo.cma.optimization_tools" in paths
    for path in paths:
        names = {name for name in vars(sys.modules[path]) if not name.startswith("_")}
        assert names and names <= vars(import_module(path.removeprefix("fastevo."))).keys()


def test_libraries_do_as_well_as_on_pycma():
    results = json.loads(python(PROGRAMS, "fastevo", "3", *LIMITS).splitlines()[-1])
    losses = {name: statistics.median(result["losses"]) for name, result in results.items()}
    assert {name: loss for name, loss in losses.items() if not loss <= LIMITS[name]} == {}
