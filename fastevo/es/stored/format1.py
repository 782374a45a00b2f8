"""Migrations from format 1. They are pure functions on plain values, and know nothing of today's classes."""

import math
import zlib
from collections.abc import Collection
from typing import Any

import numpy as np

from fastevo._stored import FORMAT_KEY, State

_RUN_RENAMED = {
    "guess": "x0",
    "pending": "is_sampled",
    "foreign": "is_injected",
    "varied": "has_varied",
    "drifting": "keys_drift",
    "unfinished": "convergence_vetoed",
    "rival": "earlier_best",
    "lesson_size": "pending_capacity",
    "probe_count": "guess_count",
    "learned": "pending_count",
    "lessons": "pending_steps",
    "weighted_lessons": "weighted_pending_steps",
    "probes": "axis_guesses",
    "next_probe": "next_estimate",
}
_RUN_SCRATCH = {"shares", "mean_normal", "scale_change", "argument", "overlaps", "amounts", "probe"}
_CONVERGED = 0b11111  # the bits of a run's `stop`
_NEW_RATES = {"scale_factor": None, "repulsion": True, "active": True, "two_point": None}
_INJECTED = -1  # in place of a candidate's generation


def with_format_number(state: State) -> State:
    """Format 1 kept the number of an optimiser's pickle in `version`, which for `CMAES` was within `search`."""
    if FORMAT_KEY in state:
        return state
    return state | {FORMAT_KEY: state.get("search", state).get("version")}


def pickled_optimiser(old: State) -> State:
    """A `CMAES`, or the bare search that pycma's logger held."""
    if "search" not in old:
        return _optimiser(old)
    new = _optimiser(old["search"])
    run = new["search"]["run"]
    new["injected"] = list(old["injected"])
    new["late"] = [[_candidate(row[:-1], None, _INJECTED), float(row[-1]), None] for row in old["waiting"]]
    if run["is_sampled"] and not run["evaluated"]:
        _open_round(new, run["popsize"], served=old["served"])
        for drawn in old["earlier"]:
            for point, step, is_injected in zip(drawn["points"], drawn["steps"], drawn["foreign"], strict=True):
                position = run["mean"] + run["sampled_stds"] * step
                candidate = _candidate(point, position, _INJECTED if is_injected else run["generation"])
                new["outside"].append([new["next_ticket"], candidate])
                new["next_ticket"] += 1
    return new


def ask_and_tell(old: State) -> State:
    """A `CMAES`. It made one run, and did not check its convergence."""
    own = {"carries_on": False, "fills_population": True, "told_in_vain": 0, "lateness": 0.0, "reminders": 0}
    return own | {"optimiser": pickled_optimiser(old), "variables": None}


def pycma_strategy(old: State) -> State:
    """Format 1 did not count the evaluations of `verb_append`."""
    new = {"constraints": None, "uncounted": 0, "best": (None, math.inf, None), "best_g": None}
    return _without(old, {"version"}) | new | {"options": old["options"] | {"verb_append": 0}}


def checkpoint(old: State) -> State:
    search, own, problem = old["search"], old["tactic"], dict(old["problem"])
    mode = problem.pop("expensive or noisy")
    problem |= {"expensive": mode == "expensive", "noisy": mode == "noisy"}
    problem |= {"variables": None, "constraints' limits": None}
    new, uncounted = _optimiser(search), list(old["early"])
    if search["guards_start"]:
        new["parts"].append(["start guard", {"has_returned": not search["may_return"]}])
    if problem["constraints"]:
        uncounted = _add_constraints(new, search) + uncounted
    if mode == "expensive":
        _add_portfolio(new, own)
    if mode == "noisy":
        trial = {"on_trial": own["trial"]["is_on"], "next_trial": own["trial"]["next"]}
        samples = {"samples": own["samples"].tolist(), "is_sampling": False, "confirmed": own["trial"]["confirmed"]}
        rates = own["learning"] | {"first_level": 0.0, "first_error": 0.0, "is_evident": 0}
        new["parts"].append(["estimated mean", trial | samples | {"rates": rates}])
    log: State = {"failures": 0, "first_failure": None, "recalled": 0, "held": [], "record": None}
    fingerprint = _fingerprint(old["witnesses"])
    return {"problem": problem, "optimiser": new, "fingerprint": fingerprint, "log": log, "uncounted": uncounted}


def _fingerprint(old: State) -> State:
    samples = {name: old[name] and old[name] | {"outputs": np.zeros(0)} for name in ("early", "lowest")}
    return samples | {"best": None, "recent": [], "limits": old["limits"]}


def _without(state: State, keys: Collection[str]) -> State:
    return {key: value for key, value in state.items() if key not in keys}


def _run(old: State) -> State:
    """Format 1 ranked by the values themselves, and had no two-point adaptation."""
    new = {_RUN_RENAMED.get(key, key): value for key, value in _without(old, _RUN_SCRATCH).items()}
    two_point = {"two_point_generations": 0, "pair_is_due": 0, "rank_gap": 0.0}
    return new | two_point | {"keys": old["values"], "next_review": 0}


def _optimiser(old: State) -> State:
    violation = {"violation": old["least_violation"], "infeasible_value": old["infeasible_value"]}
    search = {
        "settings": old["settings"] | {"rates": old["settings"]["rates"] | _NEW_RATES},
        "model": old["model"],
        "space": old["space"],
        "progress": old["ledger"] | violation,
        "run": _run(old["run"]),
        "best_run": old["best_run"] and _run(old["best_run"]),
        "restarts": old["restarts"],
        "constraints": None,
        "polytope": None,
        "numbers": {"first_popsize": old["first_popsize"], "run_began": old["run_began"]},
    }
    empty: State = {"parts": [], "outside": [], "late": [], "spares": [], "injected": []}
    return empty | {"search": search, "next_ticket": 0, "round": None}


def _candidate(point: np.ndarray, position: np.ndarray | None, generation: int) -> State:
    return {"point": point, "position": position, "generation": generation}


def _open_round(new: State, size: int, served: int, rows: np.ndarray | None = None, values: Any = ()) -> None:
    """The first `values` of the round are known."""
    results = [[ticket, float(value), None] for ticket, value in enumerate(values)]
    unserved = list(range(served, size))
    new["round"] = {"first": 0, "points": None, "rows": rows, "prober": None, "unserved": unserved, "results": results}
    new["next_ticket"] = size


def _add_constraints(new: State, old: State) -> list[list[Any]]:
    """Returns the evaluations of an unfinished generation. They are told again, since their constraints are lacking."""
    run, coefficients = new["search"]["run"], old["lagrangian"]
    if coefficients is None:  # it adjusted the run at its first generation
        coefficients = {"multipliers": np.zeros(0), "penalties": np.zeros(0), "last_g": np.zeros(0)}
        run |= {"keys_drift": 1, "earlier_best": math.inf}
        run |= {"tolstagnation": 3 * run["tolstagnation"], "tolfundigits": 1e-3 * run["tolfundigits"]}
    # A run that held the best point was trusted to have converged there.
    leading = run if old["best_run"] is None or old["ledger"]["best_evaluation"] > old["run_began"] else old["best_run"]
    converged = old["ledger"]["best_value"] if leading["stop"] & _CONVERGED else math.inf
    incumbent = {"magnitudes": np.zeros(0), "most_violated": "a constraint", "converged_down_to": converged}
    incumbent |= {"closest_g": np.zeros(0), "closest_number": 0, "has_met_all": False}
    new["parts"] = [
        ["best feasible point", incumbent],
        ["lagrangian", _without(coefficients, {"last_value"})],
        *new["parts"],
    ]
    if not run["is_sampled"]:
        return []
    count = run["evaluated"]
    run["evaluated"] = 0
    new["search"]["progress"]["evaluations"] -= count
    return [[zlib.crc32(run["points"][row].tobytes()), float(run["values"][row])] for row in range(count)]


def _add_portfolio(new: State, old: State) -> None:
    model, descent, search = old["model"], old["descent"], new["search"]
    was = old["schedule"]
    kind = "first" if was["wide_runs"] == 1 else "large independent"
    if was["is_local"]:
        kind = "descent" if descent or not was["wide_runs"] else "polish"
    schedule = {name: was[name] for name in ("rough_descents", "local_evaluations", "best_is_local")} | {
        "is_expensive": True,
        "descents": was["descents"] - bool(descent),  # format 1 counted one under way
        "local_runs": was["descents"],
        "wide_runs": was["wide_runs"],
        "wide_evaluations": was["began"] - was["local_evaluations"],
        "has_scanned": was["descents"] > 0,
    }
    portfolio = {name: was[name] for name in ("began", "is_bowl", "unpolished")} | {
        "kind": kind,
        "schedule": schedule,
        "earlier_best": search["run"]["earlier_best"],
        "reviewed_best": math.inf,
        "is_shrinking": False,
        "last_stop": 0,
        "integers": None,
        "origins": descent and descent["origin"][None],
        "method": descent and {"values": descent["values"].tolist(), "checksum": descent["sum"]},
    }
    new["parts"] += [["surrogate", _without(model, {"answered"})], ["portfolio", portfolio]]
    if search["run"]["is_sampled"]:
        rows = model["rows"][: model["wanted"]]
        _open_round(new, len(rows), model["answered"], rows, search["run"]["values"][rows[: model["answered"]]])
