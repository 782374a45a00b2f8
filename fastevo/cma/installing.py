"""pycma's submodules, and `install`, which puts all of it under the name `cma`."""

import sys
import warnings
from collections.abc import Mapping
from types import ModuleType
from typing import Any

_PACKAGE = "fastevo.cma"
# Where pycma keeps each name. A package comes before its modules.
_SUBMODULES = {
    "boundary_handler": "BoundTransform",
    "constraints_handler": "ConstrainedFitnessAL",
    "evolution_strategy": """
        CMAEvolutionStrategy CMAEvolutionStrategyResult CMAOptions cma_default_options fmin fmin2 fmin_con2
        fmin_lq_surr2
    """,
    "fitness_functions": "ff elli",
    "fitness_transformations": "ScaleCoordinates",
    "optimization_tools": "BestFeasibleSolution BestSolution EvalParallel2 NoiseHandler",
    "options_parameters": "CMAOptions cma_default_options",
    "s": "figsave figshow pprint",
    "sigma_adaptation": "CMAAdaptSigmaCSA CMAAdaptSigmaNone CMAAdaptSigmaTPA",
    "utilities": "",
    "utilities.math": "Mh",
    "utilities.utils": "is_nan print_message print_warning",
}

_displaced: dict[str, ModuleType] = {}  # pycma's own modules, while fastevo's stand in their place


def add_submodules(names: Mapping[str, Any]) -> None:
    """Make pycma's submodules importable from `fastevo.cma`, given the objects by name."""
    for path, contents in _SUBMODULES.items():
        module = ModuleType(f"{_PACKAGE}.{path}", f"What fastevo has of pycma's `cma.{path}`.")
        vars(module).update({name: names[name] for name in contents.split()})
        parent, _, attribute = module.__name__.rpartition(".")
        setattr(sys.modules[parent], attribute, module)
        sys.modules[module.__name__] = module


def _remove_imported() -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == "cma"}


def _is_installed() -> bool:
    return sys.modules.get("cma") is sys.modules[_PACKAGE]


def install() -> None:
    """Make later imports of `cma` and its usual submodules give fastevo's, in this process.

    Call it before importing a library that uses pycma. If pycma has been imported already it warns, since whatever
    imported it keeps it. pycma need not be present. A second call does nothing.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(action="ignore"):  # in case pycma has been imported
    ...     install()
    >>> import cma
    >>> cma.__name__
    'fastevo.cma'
    >>> uninstall()
    """
    if _is_installed():
        return
    if sys.modules.get("cma") is not None:
        warnings.warn(
            "pycma was imported before fastevo.cma.install(), and whatever has imported it goes on using it. "
            "Call install() first.",
            RuntimeWarning,
            stacklevel=2,
        )
    _displaced.update(_remove_imported())
    sys.modules["cma"] = sys.modules[_PACKAGE]
    sys.modules.update({f"cma.{path}": sys.modules[f"{_PACKAGE}.{path}"] for path in _SUBMODULES})


def uninstall() -> None:
    """Make later imports of `cma` give pycma again. Whatever has imported fastevo's keeps it."""
    if _is_installed():
        _remove_imported()
        sys.modules.update(_displaced)
        _displaced.clear()
