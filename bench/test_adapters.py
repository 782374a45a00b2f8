"""The adapters beside what they replace: the same programs, with only the import or the sampler changed."""

import math

import cma as pycma
import numpy as np
import pytest
import scipy.optimize

import fastevo

pytestmark = pytest.mark.filterwarnings("ignore")

LIBRARIES = {"pycma": pycma, "fastevo": fastevo.cma}


def sphere(x):
    return x.dot(x)


def by_fmin2(cma, x0, options):
    return cma.fmin2(sphere, x0, 1, options)[1]


def by_ask_and_tell(cma, x0, options):
    es = cma.CMAEvolutionStrategy(x0, 1, options)
    while not es.stop():
        X = es.ask()
        es.tell(X, [sphere(x) for x in X])
    return es


def with_bounds(cma, x0, options):
    return by_fmin2(cma, x0, options | {"bounds": [-3, 5]})


def with_callback(cma, x0, options):
    return cma.fmin2(sphere, x0, 1, options, callback=lambda es: es.sigma)[1]


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("n", [2, 10, 40, 100])
@pytest.mark.parametrize("program", [by_fmin2, by_ask_and_tell, with_bounds, with_callback])
def test_pycma_programs(measure, program, n, library):
    """A fixed number of generations, with pycma's display and files off."""
    cma, generations = LIBRARIES[library], min(20 * n, 150)
    options = {"verbose": -9, "seed": 1, "maxiter": generations, "tolfun": 0, "tolfunhist": 0, "tolx": 0}
    es = measure(
        "pycma programs, an evaluation",
        f"{program.__name__}, n={n}",
        library,
        lambda: program(cma, np.full(n, 2.0), options),
        per=generations * (4 + int(3 * math.log(n))),
        warm_up=lambda: program(cma, np.full(n, 2.0), options | {"maxiter": 2}),
    )
    assert es.countiter == generations and es.best.f < n


@pytest.mark.parametrize("contender", ["minimize", "fastevo"])
def test_scipy_method(measure, contender):
    """What going through SciPy adds to a short run."""
    minimize, options = (
        (fastevo.minimize, {"rng": 0})
        if contender == "minimize"
        else (scipy.optimize.minimize, {"method": fastevo.scipy_method, "options": {"rng": 0}})
    )
    assert measure("SciPy method", "sphere, n=10", contender, lambda: minimize(sphere, np.ones(10), **options)).success
