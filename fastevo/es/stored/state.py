"""An optimiser as nested dictionaries of numbers, strings, None, lists and arrays. It continues bit for bit."""

import numpy as np

from fastevo._stored import Schema, State, check_fields, stamped, upgraded
from fastevo.es.core.optimiser import Optimiser
from fastevo.es.core.progress import Progress
from fastevo.es.core.restarts import Restarts
from fastevo.es.core.search import RunSettings, Search
from fastevo.es.core.tickets import Candidate, Evaluation, Round
from fastevo.es.engine.covariance import MODELS
from fastevo.es.engine.parameters import Rates
from fastevo.es.parts import part_class
from fastevo.es.problem.constraints import ConstraintValues
from fastevo.es.problem.space import Space
from fastevo.es.stopping import Tolerances
from fastevo.es.stored import format1

_OPTIMISER = ("search", "parts", "next_ticket", "round", "outside", "late", "spares", "injected")
_SEARCH = (
    "settings",
    "model",
    "space",
    "progress",
    "run",
    "best_run",
    "restarts",
    "constraints",
    "polytope",
    "numbers",
)
_ROUND = ("first", "points", "rows", "prober", "unserved", "results")
_NUMBERS = Schema("first_popsize run_began")
_SETTINGS = Schema("seed popsize model tolerances rates")
_TOLERANCES = Schema("""
    maxiter tolx tolxrel tolfun tolfunhist tolfunrel tolfundigits tolrival tolflatfitness tolstagnation tolconditioncov
    tolfacupx tolupsigma
""")
_RATES = Schema("""
    weights sigma_path_rate sigma_damping path_rate rank_one_rate rank_mu_rate diagonal_decoding scale_factor repulsion
    active two_point
""")


def dump(optimiser: Optimiser) -> State:
    """Everything that the optimiser's future depends on."""
    dump_candidate = Candidate.schema.dump
    return {
        "search": _dump_search(optimiser.search),
        "parts": [[part.name, part.state()] for part in optimiser.parts],
        "next_ticket": optimiser.next_ticket,
        "round": optimiser.round and _dump_round(optimiser.round),
        "outside": [[ticket, dump_candidate(candidate)] for ticket, candidate in optimiser.outside.items()],
        "late": [[dump_candidate(candidate), *evaluation] for candidate, evaluation in optimiser.late],
        "spares": [dump_candidate(candidate) for candidate in optimiser.spares],
        "injected": list(optimiser.injected),
    }


def load(state: State) -> Optimiser:
    """The inverse of `dump`."""
    check_fields(state, _OPTIMISER, "optimiser")
    search = _load_search(state["search"])
    parts = [part_class(name).from_state(own, search) for name, own in state["parts"]]
    optimiser = Optimiser(search, parts, is_new=False)
    optimiser.next_ticket = state["next_ticket"]
    optimiser.round = state["round"] and _load_round(state["round"], search)
    optimiser.outside = {ticket: _load_candidate(saved, search) for ticket, saved in state["outside"]}
    optimiser.late = [(_load_candidate(saved, search), Evaluation(value, g)) for saved, value, g in state["late"]]
    optimiser.spares = [_load_candidate(saved, search) for saved in state["spares"]]
    optimiser.injected = [point.reshape(search.space.width) for point in state["injected"]]
    optimiser.check_probe()
    return optimiser


def dump_pickled(optimiser: Optimiser) -> State:
    """The state of a pickled object that is nothing but an optimiser."""
    return stamped(dump(optimiser))


def load_pickled(state: State) -> Optimiser:
    """The inverse of `dump_pickled`, for any format."""
    return load(upgraded(format1.with_format_number(state), "optimiser", {1: format1.pickled_optimiser}))


def _dump_search(search: Search) -> State:
    settings, constraints = search.settings, search.constraints
    nested = {"tolerances": _TOLERANCES.dump(settings.tolerances), "rates": _RATES.dump(settings.rates)}
    return {
        "settings": _SETTINGS.dump(settings) | nested,
        "model": search.run.name,
        "space": search.space.state(),
        "progress": search.progress.state(),
        "run": search.run.state(),
        "best_run": search.best_run and search.best_run.state(),
        "restarts": Restarts.schema.dump(search.restarts),
        "constraints": constraints and [constraints.g.copy(), constraints.equality.tolist()],
        "polytope": search.polytope and search.polytope.state(),
        "numbers": _NUMBERS.dump(search),
    }


def _load_search(state: State) -> Search:
    check_fields(state, _SEARCH, "search")
    settings = _SETTINGS.read(state["settings"], "search")
    settings["tolerances"] = Tolerances(**_TOLERANCES.read(settings["tolerances"], "search"))
    settings["rates"] = Rates(**_RATES.read(settings["rates"], "search"))
    model = MODELS[state["model"]]
    search = Search.__new__(Search)
    vars(search).update(_NUMBERS.read(state["numbers"], "search"))
    search.settings = RunSettings(**settings)
    search.space = space = Space.from_state(state["space"])
    search.progress = Progress.from_state(state["progress"])
    search.best_run = state["best_run"] and model.from_state(state["best_run"])
    search.restarts = Restarts(**Restarts.schema.read(state["restarts"], "search"))
    search.constraints = None
    if state["constraints"]:
        g, equality = state["constraints"]
        search.constraints = ConstraintValues(g.copy(), np.array(equality, bool))
    if state["polytope"]:
        from fastevo.es.problem.polytope import Polytope

        search.polytope = Polytope.from_state(state["polytope"])
    run = model.from_state(state["run"])
    if (run.n, run.width, search.progress.width) != (space.n, space.width, space.width):
        raise ValueError("This stored search is damaged: its records differ in their numbers of variables.")
    search.set_run(run)
    return search


def _dump_round(round_: Round) -> State:
    return {
        "first": round_.tickets.start,
        "points": None if round_.prober is None else round_.points.copy(),
        "rows": round_.rows,
        "prober": round_.prober,
        "unserved": list(round_.unserved),
        "results": [[ticket, *evaluation] for ticket, evaluation in round_.results.items()],
    }


def _load_round(state: State, search: Search) -> Round:
    check_fields(state, _ROUND, "round")
    points, rows = state["points"], state["rows"]
    if points is None:
        points = search.run.points if rows is None else search.run.points[rows]
    round_ = Round(state["first"], points, rows, state["prober"])
    round_.unserved = list(state["unserved"])
    round_.results = {ticket: Evaluation(value, g) for ticket, value, g in state["results"]}
    return round_


def _load_candidate(state: State, search: Search) -> Candidate:
    candidate = Candidate(**Candidate.schema.read(state, "candidate"))
    if candidate.position is not None and candidate.position.shape != (search.space.n,):
        raise ValueError("This stored candidate is damaged: its position has the wrong shape.")
    return candidate
