"""Contenders for constrained problems, and their scores on the designs and on COCO's bbob-constrained suite.

An evaluation is one distinct point, at which the objective and every constraint are computed. No contender is told
which constraints are linear. The peers search the unit cube, and restart from random points until the budget is spent.
"""

import contextlib
import warnings
from functools import partial

import numpy as np
import scipy.optimize

from bench.es_designs import DESIGNS
from bench.peers import import_peer
from fastevo import minimize

SOLVED_WITHIN = 1e-3  # of the optimum's size
FEASIBLE_WITHIN = 1e-6  # the peers end on either side of a constraint
TARGETS = np.logspace(2, -6, 41)  # COCO's, for the error plus the sum of violations
CALLS_A_POINT = 2  # COCO counts the objective's call and the constraints'


class Finished(Exception):
    """Ends a search that is solved or has spent its budget."""


class Trial:
    """One search of one problem. `errors` has an entry for each distinct point."""

    def __init__(self, simulate, bounds, start, budget, error_of, goal):
        self.simulate, self.start, self.budget, self.error_of, self.goal = simulate, start, budget, error_of, goal
        self.lower, self.upper = np.array(bounds, dtype=float).T
        self.errors, self.seen = [], {}
        self.has_inequalities, self.has_equalities = (len(part) > 0 for part in simulate(start)[1:])

    def __call__(self, x):
        key = x.tobytes()
        if key not in self.seen:
            value, inequalities, equalities = self.simulate(x)
            self.seen[key] = value, np.array(inequalities), np.array(equalities)
            violations = np.concatenate([np.maximum(inequalities, 0), np.abs(equalities)])
            self.errors.append(np.nan_to_num(self.error_of(value, violations), nan=np.inf))
            if self.errors[-1] <= self.goal or len(self.errors) == self.budget:
                raise Finished
        return self.seen[key]

    def in_unit_cube(self, unit):
        return self(self.lower + np.clip(unit, 0, 1) * (self.upper - self.lower))

    def constraints(self, simulate):
        inequalities = scipy.optimize.NonlinearConstraint(lambda x: simulate(x)[1], -np.inf, 0)
        equalities = scipy.optimize.NonlinearConstraint(lambda x: simulate(x)[2], 0, 0)
        return [inequalities] * self.has_inequalities + [equalities] * self.has_equalities

    def unit_starts(self, seed):
        rng = np.random.default_rng([seed, 1])
        yield (self.start - self.lower) / (self.upper - self.lower)
        for _ in range(self.budget):
            yield rng.uniform(size=len(self.start))

    def run(self, solve, seed):
        with contextlib.suppress(Finished), warnings.catch_warnings(action="ignore"):
            solve(self, seed)
        return np.array(self.errors)


def fastevo(trial, seed, **options):
    bounds = np.column_stack([trial.lower, trial.upper])
    constraints = trial.constraints(trial)
    minimize(
        lambda x: trial(x)[0],
        trial.start,
        bounds=bounds,
        constraints=constraints,
        max_evals=trial.budget,
        rng=seed,
        **options,
    )


def scipy_method(trial, seed, method, **options):
    """These methods depend on units, so each function is divided by its size at the start, if that is above one."""
    for start in trial.unit_starts(seed):
        sizes = [np.fmax(abs(part), 1) for part in trial.in_unit_cube(start)]

        def scaled(unit, sizes=sizes):
            return [part / size for part, size in zip(trial.in_unit_cube(unit), sizes, strict=True)]

        scipy.optimize.minimize(
            lambda unit, scaled=scaled: scaled(unit)[0],
            start,
            method=method,
            bounds=[(0, 1)] * len(start),
            constraints=trial.constraints(scaled),
            options=options,
        )


def pycma(trial, seed):
    def inequalities(unit):
        _, below, equal = trial.in_unit_cube(unit)
        return [*below, *(equal - FEASIBLE_WITHIN), *(-equal - FEASIBLE_WITHIN)]

    cma = import_peer("cma")
    for restart, start in enumerate(trial.unit_starts(seed)):
        popsize = int(4 + 3 * np.log(len(start))) * 2**restart
        options = {"bounds": [0, 1], "verbose": -9, "seed": 1 + 100 * seed + restart, "popsize": popsize}
        cma.fmin_con2(lambda unit: trial.in_unit_cube(unit)[0], start, 0.2, inequalities, options=options)


CONTENDERS = {
    "fastevo": fastevo,
    "fastevo, expensive": partial(fastevo, expensive=True),
    "pycma": pycma,
    "SLSQP": partial(scipy_method, method="SLSQP", ftol=1e-14, maxiter=300),
    "COBYLA": partial(scipy_method, method="COBYLA", rhobeg=0.2, tol=1e-10, maxiter=10**5),
    "COBYQA": partial(scipy_method, method="COBYQA", initial_tr_radius=0.2, final_tr_radius=1e-10, maxfev=10**5),
}


def evaluations_to_solve(solve, design, seed, budget):
    """Until a feasible point is within 0.1% of the optimum, from a random start. Infinite if never."""

    def error_of(value, violations):
        return (value - design.optimum) / abs(design.optimum) if violations.max() <= FEASIBLE_WITHIN else np.inf

    start = np.random.default_rng(seed).uniform(*np.transpose(design.bounds))
    errors = Trial(design.simulate, design.bounds, start, budget, error_of, SOLVED_WITHIN).run(solve, seed)
    return len(errors) if errors[-1] <= SOLVED_WITHIN else np.inf


def design_table(solve, budget, seeds=range(3)):
    """The evaluations to solve, with a row for each design and a column for each seed."""
    return np.array([[evaluations_to_solve(solve, each, seed, budget) for seed in seeds] for each in DESIGNS.values()])


def coco_errors(solve, function, n, instance, calls):
    """The error of each point, within `calls * n` calls from the suite's feasible start."""
    cocoex = import_peer("cocoex")
    suite = cocoex.Suite("bbob-constrained", f"instances:{instance}", f"dimensions:{n} function_indices:{function}")
    problem = suite[0]
    optimum = problem._best_value

    def simulate(x):
        return problem(x), problem.constraint(x), []

    def error_of(value, violations):
        return max(value - optimum, 0) + violations.sum()

    start = np.clip(problem.initial_solution, -5, 5)
    trial = Trial(simulate, [(-5, 5)] * n, start, calls * n // CALLS_A_POINT, error_of, TARGETS[-1])
    return trial.run(solve, 100 * instance + function)


def coco_scores(solve, budgets, n=10, instances=(1,)):
    """Percentages of the targets reached, with a row for each function and a column for each budget."""
    table = np.zeros((54, len(budgets)))
    for function in range(1, 55):
        for instance in instances:
            errors = coco_errors(solve, function, n, instance, max(budgets))
            table[function - 1] += [(errors[: calls * n // CALLS_A_POINT].min() <= TARGETS).mean() for calls in budgets]
    return 100 * table / len(instances)
