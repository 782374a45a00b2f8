"""`CMAES`: the optimiser for callers who own the loop."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import OptimizeResult

from fastevo._stored import State
from fastevo._validation import real_array, whole_number
from fastevo.es.core.optimiser import Optimiser
from fastevo.es.core.search import RunSettings, Search
from fastevo.es.core.tickets import Batch
from fastevo.es.engine.covariance import Full
from fastevo.es.engine.random import seed_from
from fastevo.es.problem.reading import make_space
from fastevo.es.running.evaluators import as_values
from fastevo.es.stopping import read_tolerances
from fastevo.es.stored.state import dump_pickled, load_pickled

# Points that are remembered as asked for, in populations. A forgotten one can still be told, as from elsewhere.
_REMEMBERED_POPULATIONS = 64


class CMAES:
    """CMA-ES as `ask` and `tell`. It makes one run, and can be pickled at any moment.

    Parameters
    ----------
    x0, sigma0, bounds, integrality, max_evals, target, popsize, rng, model, tolerances
        As for `minimize`. `max_evals` and `target` only make `stop` report them.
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
        x0: ArrayLike | None = None,
        sigma0: ArrayLike | None = None,
        *,
        bounds: Any = None,
        integrality: ArrayLike | None = None,
        cov: ArrayLike | None = None,
        max_evals: float | None = None,
        target: float | None = None,
        popsize: int | None = None,
        rng: Any = None,
        model: str = "auto",
        tolerances: Mapping[str, float] | None = None,
    ) -> None:
        space = make_space(x0, 1.0 if sigma0 is None and cov is not None else sigma0, bounds, integrality)
        search = Search(space, RunSettings(seed_from(rng), popsize, model, read_tolerances(tolerances)))
        search.set_goals(max_evals, target)
        self._attach(Optimiser(search))
        if cov is not None:
            self._set_covariance(real_array(cov, "cov"))

    def _attach(self, optimiser: Optimiser) -> None:
        self.optimiser = optimiser
        self.search = optimiser.search
        self._latest: Batch | None = optimiser.outstanding()  # of the last `ask`, until it is needed in `_asked`
        self._asked: dict[bytes, list[int]] = {}  # with integers, several tickets may have one point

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
    def mean(self) -> np.ndarray:
        """The centre of the distribution."""
        return self.search.mean()

    @property
    def sigma(self) -> float:
        """The overall step size."""
        return self.search.run.sigma

    @property
    def result(self) -> OptimizeResult:
        """The result so far, with the fields that `minimize` returns."""
        return self.optimiser.result()

    def stop(self) -> list[str]:
        """The reasons to stop, such as "tolx" or "ftarget". Empty while the search should go on."""
        return self.optimiser.stop_reasons()

    def inject(self, X: ArrayLike) -> None:
        """Have the next `ask` return these points, of shape (n,) or (k, n), among its candidates."""
        points, space = self._read_points(X), self.search.space
        space.check_inside(points, "an injected point")
        self.optimiser.inject(space.whole(points))

    def ask(self, count: int | None = None) -> np.ndarray:
        """New candidates, as an array of shape (count, n). By default `count` is `popsize`."""
        count = self.search.run.popsize if count is None else whole_number(count, "count", 1)
        if self._latest or self._asked:
            self._remember_latest()
            self._forget_oldest()
        tickets, points = self.optimiser.ask(count)
        if len(tickets) < count:
            spare = self.optimiser.ask_spare(count - len(tickets))
            tickets, points = [*tickets, *spare.tickets], np.vstack([points, spare.points])
        self._latest = Batch(tickets, points)
        return points.copy()

    def withdraw(self) -> None:
        """Give up on the points that were asked for and not told. Those that are still needed are asked for again."""
        self.optimiser.withdraw(self.optimiser.outstanding().tickets)
        self._latest = None
        self._asked = {}

    def _remember_latest(self) -> None:
        if self._latest:
            for ticket, point in zip(*self._latest, strict=True):
                self._asked.setdefault(point.tobytes(), []).append(ticket)
            self._latest = None

    def _forget_oldest(self) -> None:
        excess = len(self._asked) - _REMEMBERED_POPULATIONS * self.popsize
        for point in list(islice(self._asked, max(excess, 0))):
            self.optimiser.withdraw(self._asked.pop(point))

    def tell(self, X: ArrayLike, values: ArrayLike) -> None:
        """Give the values of k points, of shape (k, n).

        The points may be any, in any order and number, and however late. The distribution is updated whenever a
        population's worth has come back. Steps to points that it did not produce itself are clipped.
        """
        points, latest = real_array(X, "X"), self._latest
        if latest and points.shape == latest.points.shape and points.tobytes() == latest.points.tobytes():
            self.optimiser.tell(latest.tickets, as_values(values, len(points)))
            self._latest = None
            return
        points, space = self._read_points(points), self.search.space
        values = as_values(values, len(points))
        if not space.is_plain:
            points = space.undo_rounding(points)
        space.check_inside(points, "a told point")
        self._remember_latest()
        self.optimiser.tell([self._ticket_of(point) for point in points], values)

    def _ticket_of(self, point: np.ndarray) -> int:
        key = point.tobytes()
        if key not in self._asked:
            return self.optimiser.admit(point[None]).tickets[0]
        ticket = self._asked[key].pop()
        if not self._asked[key]:
            del self._asked[key]
        return ticket

    def _read_points(self, X: ArrayLike) -> np.ndarray:
        points, width = np.array(real_array(X, "X"), ndmin=2, order="C"), self.search.space.width
        if points.ndim != 2 or points.shape[1] != width:
            raise ValueError(f"X must have a row for each point and {width} columns, not shape {points.shape}")
        return points

    def __getstate__(self) -> State:
        return dump_pickled(self.optimiser)

    def __setstate__(self, state: State) -> None:
        self._attach(load_pickled(state))
