"""CMA-ES: `minimize` for a whole search in one call, and `CMAES` to ask and tell."""

from fastevo.es.ask_tell import CMAES
from fastevo.es.optimize import minimize

__all__ = ["CMAES", "minimize"]
