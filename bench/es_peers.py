"""Each library as `solve(fun, x0, seed, target, budget) -> (best value, evaluations)`, for a single run."""

from functools import partial

import cma
import cmaes
import numpy as np

from bench.es_problems import SIGMA
from bench.peers import import_peer
from fastevo import minimize


def fastevo(fun, x0, seed, target, budget):
    result = minimize(fun, x0, SIGMA, target=target, max_evals=budget, restarts=0, rng=seed)
    return result.fun, result.nfev


def pycma(fun, x0, seed, target, budget):
    options = {"seed": seed + 1, "ftarget": target, "maxfevals": budget, "verbose": -9, "maxiter": np.inf}
    result = cma.CMAEvolutionStrategy(x0, SIGMA, options).optimize(fun).result
    return result.fbest, result.evaluations


def cyberagent(fun, x0, seed, target, budget):
    optimiser, best, count = cmaes.CMA(x0.copy(), SIGMA, seed=seed), np.inf, 0
    while best > target and count < budget and not (optimiser.generation % 50 == 49 and optimiser.should_stop()):
        told = [(x := optimiser.ask(), fun(x)) for _ in range(optimiser.population_size)]
        optimiser.tell(told)
        best, count = min(best, *(value for _, value in told)), count + len(told)
    return best, count


def fcmaes(fun, x0, seed, target, budget):
    limits = {"stop_fitness": target, "max_evaluations": budget, "popsize": 4 + int(3 * np.log(len(x0)))}
    result = import_peer("fcmaes.cmaescpp").minimize(fun, None, x0, SIGMA, rg=np.random.default_rng(seed), **limits)
    return result.fun, result.nfev


def modcma(mode, fun, x0, seed, target, budget):
    c_maes = import_peer("modcma.c_maes")
    c_maes.utils.set_seed(seed)
    modules = c_maes.parameters.Modules()
    modules.active = True
    modules.matrix_adaptation = getattr(c_maes.options.MatrixAdaptationType, mode)
    modules.restart_strategy = c_maes.options.RestartStrategy.STOP
    settings = c_maes.parameters.Settings(len(x0), modules, target, budget=budget, sigma0=SIGMA, x0=x0)
    optimiser = c_maes.ModularCMAES(c_maes.Parameters(settings))
    optimiser.run(fun)
    return optimiser.p.stats.global_best.y, optimiser.p.stats.evaluations


SOLVERS = {
    "fastevo": fastevo,
    "pycma": pycma,
    "cmaes": cyberagent,
    "fcmaes": fcmaes,
    "modcma matrix": partial(modcma, "MATRIX"),
    "modcma cholesky": partial(modcma, "CHOLESKY"),
}
