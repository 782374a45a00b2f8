"""Fast kernel SVMs and CMA-ES, compiled with Numba."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fastevo.classic.strategies import cma_es, simple_gaussian_es, simple_gussian_es
    from fastevo.classic.svm import SVM
    from fastevo.es.ask_tell import CMAES
    from fastevo.es.optimize import minimize
    from fastevo.es.problem.variables import Categorical, Integer, Real
    from fastevo.scipy_adapter import scipy_method

__version__ = "0.2.0"
__all__ = [
    "CMAES",
    "SVM",
    "Categorical",
    "Integer",
    "Real",
    "cma_es",
    "minimize",
    "scipy_method",
    "simple_gaussian_es",
    "simple_gussian_es",
]

# Names load on first use, so that the optimiser never pays for importing scikit-learn.
_HOMES = {
    "CMAES": "fastevo.es.ask_tell",
    "Categorical": "fastevo.es.problem.variables",
    "Integer": "fastevo.es.problem.variables",
    "Real": "fastevo.es.problem.variables",
    "SVM": "fastevo.classic.svm",
    "cma_es": "fastevo.classic.strategies",
    "minimize": "fastevo.es.optimize",
    "scipy_method": "fastevo.scipy_adapter",
    "simple_gaussian_es": "fastevo.classic.strategies",
    "simple_gussian_es": "fastevo.classic.strategies",
}
_SUBMODULES = ("cma", "datasets", "optuna", "plot", "profiling", "svm")


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"fastevo.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'fastevo' has no attribute {name!r}")
    globals()[name] = getattr(import_module(_HOMES[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
