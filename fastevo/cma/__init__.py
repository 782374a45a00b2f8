"""pycma's interface on fastevo's engine: `import fastevo.cma as cma`, or `fastevo.cma.install()` for libraries."""

from pprint import pprint as _pprint

from fastevo.cma import ff
from fastevo.cma.display import Logger, plot
from fastevo.cma.functions import fmin, fmin2, fmin_con2, fmin_lq_surr2
from fastevo.cma.installing import add_submodules, install, uninstall
from fastevo.cma.options import BoundTransform, CMAAdaptSigmaCSA, CMAAdaptSigmaNone, CMAAdaptSigmaTPA, CMAOptions
from fastevo.cma.results import BestFeasibleSolution, BestSolution, CMAEvolutionStrategyResult
from fastevo.cma.strategy import CMAEvolutionStrategy
from fastevo.cma.tools import utilities as _utilities
from fastevo.cma.tools.constraints import ConstrainedFitnessAL
from fastevo.cma.tools.noise import NoiseHandler
from fastevo.cma.tools.parallel import EvalParallel2
from fastevo.cma.tools.scaling import ScaleCoordinates

__version__ = "4.6.0"  # of the pycma whose interface this is, for libraries that check it

CMA = CMAEvolutionStrategy

__all__ = [
    "CMA",
    "BestFeasibleSolution",
    "BestSolution",
    "BoundTransform",
    "CMAAdaptSigmaCSA",
    "CMAAdaptSigmaNone",
    "CMAAdaptSigmaTPA",
    "CMAEvolutionStrategy",
    "CMAEvolutionStrategyResult",
    "CMAOptions",
    "ConstrainedFitnessAL",
    "EvalParallel2",
    "Logger",
    "NoiseHandler",
    "ScaleCoordinates",
    "ff",
    "fmin",
    "fmin2",
    "fmin_con2",
    "fmin_lq_surr2",
    "install",
    "plot",
    "uninstall",
]

add_submodules(vars(_utilities) | globals() | {"elli": ff.elli, "pprint": _pprint, "cma_default_options": CMAOptions()})
