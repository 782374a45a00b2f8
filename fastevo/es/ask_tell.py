"""`CMAES`: the optimiser for callers who own the loop."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import OptimizeResult

from fastevo.es.constants import effective_count
from fastevo.es.evaluation import as_values
from fastevo.es.models import Full
from fastevo.es.normal import seed_from
from fastevo.es.search import Search, Settings, whole_number
from fastevo.es.space import make_space, numbers
from fastevo.es.stopping import read_tolerances

_DRAW = ("points", "normals", "steps", "foreign")  # the fields of a run that say how a population came about
_SAVED = ("injected", "waiting", "earlier", "served")
_REMEMBERED = 16  # populations asked for since the last update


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
    search : fastevo.es.search.Search
        The engine's state, for adapters.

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
        self.search = Search(space, Settings(seed_from(rng), popsize, model, read_tolerances(tolerances)))
        self.search.set_goals(max_evals, target)
        self._injected = np.empty((0, space.width))
        self._waiting = np.empty((0, space.width + 1))  # too few told points for an update, and their values
        self._earlier: list[dict[str, np.ndarray]] = []  # populations that a later `ask` has overwritten
        self._served = 0  # rows of the current population that `ask` has returned
        if cov is not None:
            self._set_covariance(numbers(cov, "cov"))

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
        return self.search.space.to_user(self.search.run.mean[None])[0]

    @property
    def sigma(self) -> float:
        """The overall step size."""
        return self.search.run.sigma

    @property
    def result(self) -> OptimizeResult:
        """The result so far, with the fields that `minimize` returns."""
        return self.search.result()

    def stop(self) -> list[str]:
        """The reasons to stop, such as "tolx" or "ftarget". Empty while the search should go on."""
        return self.search.stop_reasons()

    def inject(self, X: ArrayLike) -> None:
        """Have the next `ask` return these points, of shape (n,) or (k, n), among its candidates."""
        points, space = self._read_points(X), self.search.space
        space.check_inside(points, "an injected point")
        self._injected = np.vstack([self._injected, space.whole(points)])

    @property
    def has_injected(self) -> bool:
        """Whether injected points are waiting for an `ask`."""
        return bool(len(self._injected))

    def ask(self, count: int | None = None) -> np.ndarray:
        """New candidates, as an array of shape (count, n). By default `count` is `popsize`."""
        run = self.search.run
        if count is None:
            self._draw()
            return self._serve(run.popsize)
        parts, count = [], whole_number(count, "count", 1)
        while count:
            if not run.pending or run.evaluated or self._served == run.popsize:
                self._draw()
            parts.append(self._serve(min(self._served + count, run.popsize)))
            count -= len(parts[-1])
        return np.concatenate(parts)

    def _draw(self) -> None:
        run = self.search.run
        if run.pending:
            self._earlier = [*self._earlier[-_REMEMBERED:], {name: getattr(run, name).copy() for name in _DRAW}]
        elif self._earlier:
            self._earlier = []
        self.search.propose()
        self._served = 0

    def _serve(self, end: int) -> np.ndarray:
        """The current population's next rows, up to `end`."""
        start, self._served = self._served, end
        if len(self._injected):
            injected, self._injected = np.split(self._injected, [end - start])
            self.search.replace(start + np.arange(len(injected)), injected)
        return self.search.run.points[start:end].copy()

    def tell(self, X: ArrayLike, values: ArrayLike) -> None:
        """Update the distribution from points of shape (k, n) and their k values.

        The points may be any, in any order and number. Those not asked for since the last update have their
        steps clipped. Fewer than half a population wait for the next `tell`.
        """
        search = self.search
        run = search.run
        points = numbers(X, "X")
        if points.shape != run.points.shape:
            points = self._read_points(points)
        values = as_values(values, len(points))
        if run.pending and points.tobytes() == run.points.tobytes() and not (run.evaluated or len(self._waiting)):
            search.record(values)
            search.update()
        else:
            self._tell_any(self._read_points(points), values)

    def _read_points(self, X: ArrayLike) -> np.ndarray:
        points, width = np.array(numbers(X, "X"), ndmin=2, order="C"), self.search.space.width
        if points.ndim != 2 or points.shape[1] != width:
            raise ValueError(f"X must have a row for each point and {width} columns, not shape {points.shape}")
        return points

    def _tell_any(self, points: np.ndarray, values: np.ndarray) -> None:
        search, run = self.search, self.search.run
        if not search.space.is_plain:
            points = search.space.undo_rounding(points)
        search.space.check_inside(points, "a told point")
        search.ledger.enter(points, values)
        run.sampled_stds[:] = run.stds()
        told = np.vstack([self._waiting, np.column_stack([points, values])])
        if len(told) < max(2, run.parents):
            self._waiting = told
            return
        self._waiting = told[:0]
        told = told[np.argsort(np.where(np.isfinite(told[:, -1]), told[:, -1], np.inf), kind="stable")]
        # Spread the population's ranks evenly over the points, which skips some or repeats some.
        picks = np.arange(run.popsize) * len(told) // run.popsize
        self._load(told[picks, :-1])
        run.values[:], run.evaluated = told[picks, -1], run.popsize
        search.record(())
        mueff = run.mueff
        run.mueff = effective_count(np.bincount(picks, run.weights))  # repeats average out less noise
        search.update()
        run.mueff = mueff

    def _load(self, points: np.ndarray) -> None:
        """Make `points` the population, keeping the exact steps of those that were just asked for."""
        run = self.search.run
        drawn = {name: np.concatenate([getattr(run, name), *(each[name] for each in self._earlier)]) for name in _DRAW}
        asked: dict[bytes, list[int]] = {}
        for row, point in enumerate(drawn["points"] if run.pending else ()):
            asked.setdefault(point.tobytes(), []).append(row)
        sources = np.full(len(points), -1)
        for row, point in enumerate(points):
            if rows := asked.get(point.tobytes()):  # with integers, several steps may give one point
                sources[row] = rows.pop() if len(rows) > 1 else rows[0]
        run.assign({name: drawn[name][sources] for name in _DRAW} | {"points": points})
        strangers = np.flatnonzero(sources < 0)
        self.search.replace(strangers, points[strangers])

    def __getstate__(self) -> dict[str, Any]:
        return {"search": self.search.state()} | {name: getattr(self, f"_{name}") for name in _SAVED}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.search = Search.from_state(state["search"])
        vars(self).update({f"_{name}": state[name] for name in _SAVED})
