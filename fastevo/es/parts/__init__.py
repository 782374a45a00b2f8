"""What a search can have beside plain CMA-ES. Each part is imported, and so compiled, only on request."""

from importlib import import_module

from fastevo.es.core.part import Part

# By the name under which each is stored.
_PARTS = {
    "elitism": "selection.Elitism",
    "mirrors": "selection.Mirrors",
    "convergence check": "convergence.check.ConvergenceCheck",
    "start guard": "start_guard.StartGuard",
    "best feasible point": "constrained.feasibility.BestFeasiblePoint",
    "lagrangian": "constrained.lagrangian.Lagrangian",
    "constrained portfolio": "constrained.portfolio.ConstrainedPortfolio",
    "constrained surrogate": "constrained.screen.ConstrainedScreen",
    "noisy lagrangian": "constrained.noisy_lagrangian.NoisyLagrangian",
    "feasible mean": "constrained.feasible_mean.FeasibleMean",
    "contradiction": "constrained.linear.Contradiction",
    "portfolio": "portfolio.Portfolio",
    "surrogate": "surrogate_screen.SurrogateScreen",
    "estimated mean": "estimated_mean.EstimatedMean",
    "categories": "mixed.discrete.Categories",
    "log integers": "mixed.discrete.LogIntegers",
    "bayesian optimisation": "mixed.bayesian.BayesianOptimisation",
}


def part_class(name: str) -> type[Part]:
    if name not in _PARTS:
        raise ValueError(f"This stored optimiser has the unknown part {name!r}.")
    module, _, attribute = _PARTS[name].rpartition(".")
    return getattr(import_module(f"{__name__}.{module}"), attribute)
