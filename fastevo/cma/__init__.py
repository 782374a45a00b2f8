"""pycma's interface on fastevo's engine: `import fastevo.cma as cma`."""

from fastevo.cma import ff
from fastevo.cma.display import Logger, plot
from fastevo.cma.functions import fmin, fmin2
from fastevo.cma.options import CMAOptions
from fastevo.cma.strategy import BestSolution, CMAEvolutionStrategy, CMAEvolutionStrategyResult

CMA = CMAEvolutionStrategy

__all__ = [
    "CMA",
    "BestSolution",
    "CMAEvolutionStrategy",
    "CMAEvolutionStrategyResult",
    "CMAOptions",
    "Logger",
    "ff",
    "fmin",
    "fmin2",
    "plot",
]
