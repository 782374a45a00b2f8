"""`CMAES`: the optimiser for callers who own the loop."""

import math
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import OptimizeResult

from fastevo._stored import Schema, State, check_fields, stamped, upgraded
from fastevo._validation import real_array, whole_number
from fastevo.es.assembly import add_constraints, assemble, new_search
from fastevo.es.core.optimiser import Optimiser
from fastevo.es.core.progress import NO_LIMIT
from fastevo.es.core.search import RunSettings
from fastevo.es.core.tickets import Batch, Round
from fastevo.es.engine.covariance import Full
from fastevo.es.engine.random import seed_from
from fastevo.es.problem.constraints import ConstraintValues
from fastevo.es.problem.reading import read_variables
from fastevo.es.problem.variables import Variables
from fastevo.es.running.job import as_values
from fastevo.es.stopping import read_tolerances
from fastevo.es.stored import format1
from fastevo.es.stored.state import dump, load

# Points that are remembered as asked for, in populations. A forgotten one can still be told, as from elsewhere.
_REMEMBERED_POPULATIONS = 64
# A told point is one that was asked for if it is within this many standard deviations, or single precision, of it.
_NEAR = 1e-4
_SINGLE_PRECISION = 2.0**-23
# A point that the search cannot do without is asked for again once it is this many times later than any recent result.
_PATIENCE = 2
_LATENESS_MEMORY = 0.99  # for each `tell`
_MOST_REMINDERS = 8  # in a row, after which a stop no longer waits for the check of its convergence
_SCHEMA = Schema(
    carries_on="_carries_on",
    fills_population="_fills_population",
    told_in_vain="_told_in_vain",
    lateness="_lateness",
    reminders="_reminders",
)


class CMAES:
    """CMA-ES as `ask` and `tell`. It can be pickled at any moment.

    Parameters
    ----------
    x0, sigma0, bounds, integrality, max_evals, target, popsize, rng, model, tolerances, expensive, noisy
        As for `minimize`. `max_evals` and `target` only make `stop` report them. With declared variables,
        points are dicts, and `ask` returns a list of them.
    restarts : int or None
        How many times to start again once a run has stopped. None leaves that to the budget, as `minimize` does.
    cov : array of shape (n, n), optional
        Start with the covariance `sigma0 ** 2 * cov`, where `sigma0` then defaults to 1.

    Attributes
    ----------
    search : fastevo.es.core.search.Search
        The engine's state, for adapters.
    optimiser : fastevo.es.core.optimiser.Optimiser
        The core that works on it.

    Examples
    --------
    >>> optimiser = CMAES([3.0, 3.0], 1.0, rng=0)
    >>> while not optimiser.stop():
    ...     X = optimiser.ask()
    ...     optimiser.tell(X, ((X - 1) ** 2).sum(axis=1))
    >>> optimiser.result.x.round(6).tolist()
    [1.0, 1.0]
    """

    __module__ = "fastevo"  # pickles name the public class, wherever it is defined

    def __init__(
        self,
        x0: ArrayLike | Mapping[str, Any] | None = None,
        sigma0: ArrayLike | Mapping[str, float] | None = None,
        *,
        bounds: Any = None,
        integrality: ArrayLike | None = None,
        cov: ArrayLike | None = None,
        max_evals: float | None = None,
        target: float | None = None,
        popsize: int | None = None,
        restarts: int | None = 0,
        rng: Any = None,
        model: str = "auto",
        tolerances: Mapping[str, float] | None = None,
        expensive: bool = False,
        noisy: bool = False,
    ) -> None:
        space, variables = read_variables(
            x0, 1.0 if sigma0 is None and cov is not None else sigma0, bounds, integrality
        )
        if cov is not None and variables:
            raise ValueError("cov cannot be combined with declared variables: give sigma0 as a dict")
        settings = RunSettings(seed_from(rng), popsize, model, read_tolerances(tolerances))
        search = self.search = new_search(space, settings, restarts, max_evals, target)
        if cov is not None:
            self._set_covariance(real_array(cov, "cov"))
        self._variables = variables
        self._carries_on = True  # after a run's stop, with probes and restarts
        self._fills_population = not (expensive or noisy)  # whether `ask()` always gives `popsize` points
        self._told_in_vain = 0  # results since the last one of a probe, or of a screen's round
        self._lateness = 0.0  # of recent results at most, in points asked for since
        self._reminders = 0
        self._attach(assemble(search, has_x0=False, expensive=expensive, noisy=noisy, variables=variables))

    def _attach(self, optimiser: Optimiser) -> None:
        self.optimiser = optimiser
        self.search = optimiser.search
        # The last `ask`, until it is needed in `_asked`.
        self._latest: Batch | None = optimiser.outstanding() if optimiser.next_ticket else None
        self._asked: dict[bytes, list[int]] = {}  # with integers, several tickets may have one point
        # Whole populations that are told as they were asked for need no tickets, which cost more than an update.
        self._lacks_tickets = False  # whether the last `ask` gave the run's population so
        self._is_steady = False  # whether the last `tell` took one so, and nothing is due before the next

    def bare(self) -> Self:
        """Leave the check of convergence, and restarts, to the caller. This is for adapters, before the first `ask`."""
        self._carries_on = False
        self.optimiser.replace_parts([])
        return self

    def _set_covariance(self, cov: np.ndarray) -> None:
        run, space = self.search.run, self.search.space
        if not isinstance(run, Full):
            raise ValueError("cov needs model='full'; give other models a vector sigma0")
        if cov.shape != (space.width, space.width):
            raise ValueError(f"cov must have shape {(space.width, space.width)}, not {cov.shape}")
        if not space.is_plain:
            cov = cov[np.ix_(space.searched, space.searched)]
        if not (np.isfinite(cov).all() and (np.diag(cov) > 0).all() and abs(cov - cov.T).max() <= 1e-8 * cov.max()):
            raise ValueError("cov must be finite, symmetric and positive definite")
        try:
            run.set_shape(cov * np.outer(run.scales, run.scales))
        except np.linalg.LinAlgError as error:
            raise ValueError("cov must be positive definite") from error
        run.initial_stds[:] = run.stds()

    @property
    def popsize(self) -> int:
        """The number of candidates in a generation."""
        return self.search.run.popsize

    @property
    def mean(self) -> Any:
        """The centre of the distribution, as a vector or a dict."""
        return self._variables.decode(self.search.mean()) if self._variables else self.search.mean()

    @property
    def sigma(self) -> float:
        """The overall step size."""
        return self.search.run.sigma

    @property
    def result(self) -> OptimizeResult:
        """The result so far, with the fields that `minimize` returns."""
        result = self.optimiser.result()
        if self._variables:
            self._variables.name_result(result)
        return result

    def stop(self) -> list[str]:
        """The reasons to stop, such as "tolx" or "ftarget". Empty while the search should go on."""
        optimiser, search = self.optimiser, self.search
        reasons = optimiser.stop_reasons()
        if not (reasons and self._carries_on) or search.evaluations_left() <= 0:
            return reasons
        if self._is_probing() and not optimiser.goal_reasons():
            return reasons if self._reminders > _MOST_REMINDERS else []
        return reasons if optimiser.incumbent.final_points(search) is None else []

    def _is_probing(self) -> bool:
        round_ = self.optimiser.round
        return round_ is not None and round_.prober is not None

    def inject(self, X: Any) -> None:
        """Have the next `ask` return these points, of shape (n,) or (k, n), among its candidates."""
        points, space = self._read_points(X), self.search.space
        space.check_inside(points, "an injected point")
        self._issue_tickets()
        self.optimiser.inject(space.whole(points))

    def ask(self, count: int | None = None) -> Any:
        """`count` new candidates, as an array of shape (count, n), or a list of dicts.

        By default `count` is `popsize`. With `expensive` or `noisy` it is as many as the search wants next, often one.
        """
        run = self.search.run
        if count is not None:
            count = whole_number(count, "count", 1)
        elif self._fills_population:
            count = len(run.points)
        if self._lacks_tickets:
            self._issue_tickets()
        elif count == len(run.points) and self._can_skip_tickets():
            self.search.sample()
            self._lacks_tickets = True
            return run.points.copy()
        if self._latest or self._asked:
            self._remember_latest()
            self._forget_oldest()
        batch = self.optimiser.ask(count) if self._fills_population else self._ask_wanted(count)
        if (missing := (count or 1) - len(batch.tickets)) > 0:
            spare = self.optimiser.ask_spare(missing)
            batch = Batch([*batch.tickets, *spare.tickets], np.vstack([batch.points, spare.points]))
        self._latest = batch
        if self._variables:
            return [self._variables.decode(point) for point in batch.points]
        return batch.points.copy()

    def _can_skip_tickets(self) -> bool:
        optimiser = self.optimiser
        if self._is_steady and optimiser.is_plain and not (optimiser.round or optimiser.injected):
            return not self.search.run.is_sampled
        return not (self._variables or self._latest or self.search.run.is_sampled) and optimiser.can_fuse()

    def _issue_tickets(self) -> None:
        """For a population that was given out without them, unless an adapter has abandoned it since."""
        if self._lacks_tickets and self.search.run.is_sampled and not self.optimiser.round:
            self._latest = self.optimiser.ask()
        self._lacks_tickets = self._is_steady = False

    def _ask_wanted(self, count: int | None) -> Batch:
        optimiser, left = self.optimiser, self.search.evaluations_left()
        limit = count or (left if left > 0 else None)
        if optimiser.stop_reasons() and (final := optimiser.ask_final(limit)).tickets:
            return final
        # A screen may rank whole generations from what it knows.
        while not (batch := optimiser.ask(limit)).tickets and not optimiser.round and optimiser.carry_on():
            pass
        return batch

    def withdraw(self) -> None:
        """Give up on the points that were asked for and not told. Those that are still needed are asked for again."""
        self.optimiser.withdraw(self.optimiser.outstanding().tickets)
        self._lacks_tickets = self._is_steady = False
        self._latest = None
        self._asked = {}

    def _remember_latest(self) -> None:
        if self._latest:
            tickets, points = self._latest
            for ticket, point in zip(tickets, self._as_told(points), strict=True):
                self._asked.setdefault(point.tobytes(), []).append(ticket)
            self._latest = None

    def _as_told(self, points: np.ndarray) -> np.ndarray:
        return self._variables.canonical(points) if self._variables else points

    def _forget_oldest(self) -> None:
        excess = len(self._asked) - _REMEMBERED_POPULATIONS * self.popsize
        for point in list(islice(self._asked, max(excess, 0))):
            self.optimiser.withdraw(self._asked.pop(point))

    def tell(self, X: Any, values: ArrayLike, constraints: ArrayLike | None = None) -> None:
        """Give the values of k points, of shape (k, n), or in a list of dicts. NaN marks a failure.

        The points may be any, in any order and number, and however late. The distribution is updated whenever a
        population's worth has come back. Steps to points that it did not produce itself are clipped.
        `constraints` has a row for each point, which is feasible where all of its entries are at most zero.
        """
        optimiser, run = self.optimiser, self.search.run
        points = self._read_points(X) if self._variables else real_array(X, "X")
        is_population = points.shape == run.points.shape and points.tobytes() == run.points.tobytes()
        if self._lacks_tickets and is_population and constraints is None and optimiser.is_plain and run.is_sampled:
            self._is_steady = not self.search.take_values(as_values(values, len(points)))
            self._lacks_tickets = False
        else:
            self._tell_by_tickets(points, values, constraints)
        if self._carries_on and not self._is_steady and (run.stop or run.next_review):
            optimiser.carry_on()

    def _tell_by_tickets(self, points: np.ndarray, values: ArrayLike, constraints: ArrayLike | None) -> None:
        self._issue_tickets()
        optimiser, latest = self.optimiser, self._latest
        if latest and points.shape == latest.points.shape and points.tobytes() == latest.points.tobytes():
            values = as_values(values, len(points))
            columns = None if constraints is None else self._read_constraints(constraints, len(points))
            tickets, self._latest = latest.tickets, None
        else:
            points = self._checked(points if self._variables else self._read_points(points))
            values = as_values(values, len(points))
            columns = None if constraints is None else self._read_constraints(constraints, len(points))
            self._remember_latest()
            tickets = [self._ticket_of(point) for point in points]
        round_ = optimiser.round
        optimiser.tell(tickets, values, columns)
        if round_ and not round_.is_population():
            self._remind(round_, tickets)

    def _checked(self, points: np.ndarray) -> np.ndarray:
        space = self.search.space
        if not space.is_plain:
            points = space.undo_rounding(points)
        space.check_inside(points, "a told point")
        return points

    def _read_constraints(self, constraints: ArrayLike, count: int) -> ConstraintValues:
        """They are checked in full here, so that a refusal leaves every ticket as it was."""
        g, known = np.array(real_array(constraints, "constraints")), self.search.constraints
        if g.ndim < 2 and g.size and (count == 1 or g.size == count):
            g = g.reshape(count, -1)
        if g.ndim != 2 or len(g) != count or not g.size:
            raise ValueError(f"constraints must have a row for each of the {count} points, not shape {g.shape}")
        if known is not None and g.shape[1] != len(known.equality):
            raise ValueError(f"constraints had {len(known.equality)} columns before, and now have {g.shape[1]}")
        add_constraints(self.optimiser)
        return ConstraintValues(g, np.zeros(g.shape[1], bool))

    def _remind(self, round_: Round, told: Sequence[int]) -> None:
        """A population takes any results, but a probe or a screen needs its own. Ask again for those that seem lost."""
        optimiser = self.optimiser
        self._lateness = max(_LATENESS_MEMORY * self._lateness, optimiser.next_ticket - min(told, default=math.inf))
        if round_ is not optimiser.round or any(ticket in round_.tickets for ticket in told):
            self._told_in_vain = self._reminders = 0
            return
        self._told_in_vain += len(told)
        if self._told_in_vain > _PATIENCE * self._lateness:
            self._told_in_vain = 0
            self._reminders += 1
            self._remember_latest()
            lost = set(round_.outstanding())
            optimiser.withdraw(lost)
            remaining = {key: [each for each in tickets if each not in lost] for key, tickets in self._asked.items()}
            self._asked = {key: tickets for key, tickets in remaining.items() if tickets}

    def _ticket_of(self, point: np.ndarray) -> int:
        key = point.tobytes()
        is_exact = key in self._asked
        if not is_exact and not (key := self._nearest_asked(point)):
            return self.optimiser.admit(point[None]).tickets[0]
        ticket = self._asked[key].pop()
        if not self._asked[key]:
            del self._asked[key]
        if not is_exact:
            self.optimiser.correct(ticket, point)
        return ticket

    def _nearest_asked(self, point: np.ndarray) -> bytes:
        """The key of a point that this one is a rounded copy of, or no bytes."""
        if not self._asked:
            return b""
        asked = np.frombuffer(b"".join(self._asked)).reshape(-1, len(point))
        tolerances = _SINGLE_PRECISION * abs(point) + np.finfo(float).tiny
        tolerances[self.search.space.coordinates()] += _NEAR * self.search.run.stds()
        with np.errstate(over="ignore"):
            distances = (abs(asked - point) / tolerances).max(axis=1)
        return asked[distances.argmin()].tobytes() if distances.min() <= 1 else b""

    def _read_points(self, X: Any) -> np.ndarray:
        width = self.search.space.width
        if self._variables:
            rows = [self._variables.encode(each, "a point") for each in ([X] if isinstance(X, Mapping) else X)]
            return np.reshape(rows, (-1, width))
        points = np.array(real_array(X, "X"), ndmin=2, order="C")
        if points.ndim != 2 or points.shape[1] != width:
            raise ValueError(f"X must have a row for each point and {width} columns, not shape {points.shape}")
        return points

    def __getstate__(self) -> State:
        self._issue_tickets()
        variables = self._variables and self._variables.state()
        return stamped(_SCHEMA.dump(self) | {"optimiser": dump(self.optimiser), "variables": variables})

    def __setstate__(self, state: State) -> None:
        state = upgraded(format1.with_format_number(state), "optimiser", {1: format1.ask_and_tell})
        check_fields(state, [*_SCHEMA.attributes, "optimiser", "variables"], "optimiser")
        vars(self).update({name: state[key] for key, name in _SCHEMA.attributes.items()})
        self._variables = state["variables"] and Variables.from_state(state["variables"])
        self._attach(load(state["optimiser"]))
        self.search.has_budget = self.search.progress.max_evals != NO_LIMIT
