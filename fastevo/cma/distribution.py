"""The search distribution, by the names and in the units that pycma's programs read."""

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastevo._validation import real_array
from fastevo.cma.options import CMAOptions
from fastevo.cma.settings import read_stds
from fastevo.es.ask_tell import CMAES
from fastevo.es.core.optimiser import Optimiser
from fastevo.es.core.result import covariance, summary
from fastevo.es.core.search import Search
from fastevo.es.core.tickets import sample_spares


class Distribution:
    """The attributes of `CMAEvolutionStrategy`. Vectors and matrices leave out the `fixed_variables`."""

    opts: CMAOptions
    x0: np.ndarray
    sent_solutions = None  # libraries only pass it back
    _cmaes: CMAES
    _free: np.ndarray  # which variables are not fixed
    _sigma_unit: float  # the engine's sigma includes `CMA_stds`
    _spectrum: tuple[int, np.ndarray] = (-1, np.empty(0))  # of `C`, and the generation that it is of

    @property
    def search(self) -> Search:
        """The engine's state."""
        return self._cmaes.search

    @property
    def optimiser(self) -> Optimiser:
        """The core that works on it."""
        return self._cmaes.optimiser

    @property
    def N(self) -> int:
        """The number of variables."""
        return int(np.count_nonzero(self._free))

    @property
    def popsize(self) -> int:
        """The number of candidates in a generation."""
        return self._cmaes.search.run.popsize

    @property
    def countiter(self) -> int:
        """The generations of this run."""
        return self._cmaes.search.run.generation

    @property
    def mean(self) -> np.ndarray:
        """A copy of the distribution's centre. Assign to it to move the centre."""
        return self._cmaes.mean[self._free]

    @mean.setter
    def mean(self, mean: ArrayLike) -> None:
        space, points = self.search.space, self._complete([mean], "mean")
        space.check_inside(points, "mean")
        self.optimiser.move(mean=points[0])

    @property
    def sigma(self) -> float:
        """The overall step size. It can be assigned to."""
        return self._cmaes.sigma * self._sigma_unit

    @sigma.setter
    def sigma(self, sigma: float) -> None:
        if not 0 < sigma < math.inf:
            raise ValueError(f"sigma must be positive and finite, not {sigma!r}")
        if sigma != self.sigma:
            self.optimiser.move(sigma=float(sigma) / self._sigma_unit)

    @property
    def sigma_vec(self) -> np.ndarray:
        """The `CMA_stds`."""
        return read_stds(self.opts["CMA_stds"], self._free)[self._free]

    @property
    def stds(self) -> np.ndarray:
        """The standard deviations."""
        return summary(self.search, self.search.run).stds[self._free]

    def _matrix(self) -> np.ndarray | None:
        matrix = covariance(self.search, self.search.run)
        if matrix is None:
            return None
        units = self.sigma * self.sigma_vec
        return matrix[np.ix_(self._free, self._free)] / np.outer(units, units)

    @property
    def C(self) -> np.ndarray:
        """The covariance matrix, over `sigma ** 2` and the `CMA_stds`."""
        matrix = self._matrix()
        if matrix is None:
            raise AttributeError("with CMA_diagonal or over 1,000 variables there is no matrix C: use stds")
        return matrix

    @property
    def dC(self) -> np.ndarray:
        """The diagonal of `C`."""
        return (self.stds / (self.sigma * self.sigma_vec)) ** 2

    @property
    def correlation_matrix(self) -> np.ndarray:
        """`C`, scaled to a unit diagonal."""
        matrix = self.C
        scales = np.sqrt(matrix.diagonal())
        return matrix / np.outer(scales, scales)

    @property
    def eigenspectrum(self) -> np.ndarray:
        """The eigenvalues of `C`, ascending. Without a matrix, its diagonal stands for them."""
        generation = self.search.progress.generations + self.search.restarts.done
        if self._spectrum[0] != generation:
            matrix = self._matrix()
            self._spectrum = generation, np.sort(self.dC) if matrix is None else np.linalg.eigvalsh(matrix).clip(0)
        return self._spectrum[1].copy()

    @property
    def D(self) -> np.ndarray:
        """The lengths of the principal axes of `C`, ascending."""
        return np.sqrt(self.eigenspectrum)

    @property
    def B(self) -> np.ndarray:
        """Those axes, as columns."""
        return np.linalg.eigh(self.C).eigenvectors

    @property
    def condition_number(self) -> float:
        """Of `C`."""
        spectrum = self.eigenspectrum
        return float(spectrum[-1] / spectrum[0]) if spectrum[0] else math.inf

    @property
    def sm(self) -> Distribution:
        """pycma keeps `C` and what follows from it in a sampler. Here the strategy has them."""
        return self

    @property
    def sp(self) -> SimpleNamespace:
        """The strategy's parameters: `N`, `popsize` and `mu`."""
        return SimpleNamespace(N=self.N, popsize=self.popsize, mu=self.search.run.parents)

    @property
    def gp(self) -> SimpleNamespace:
        """For `gp.pheno(x)`, which is `to_phenotype`."""
        return SimpleNamespace(pheno=self.to_phenotype)

    @property
    def boundary_handler(self) -> SimpleNamespace:
        """For `boundary_handler.repair(x)`, which is `to_phenotype`."""
        return SimpleNamespace(repair=self.to_phenotype)

    def to_phenotype(
        self, x: ArrayLike, into_bounds: Callable[..., Any] | None = None, archive: Any = None
    ) -> np.ndarray:
        """A point as the objective would see it: with the fixed variables, within the bounds, with whole integers."""
        return self.search.space.whole(self._complete([x], "x"))[0]

    def _complete(self, rows: Any, name: str) -> np.ndarray:
        """Rows of all the variables, from rows that may lack the fixed ones."""
        given = real_array(rows, name)
        if given.ndim != 2 or given.shape[1] not in (self.N, self.x0.size):
            raise ValueError(f"{name} needs points of {self.N} variables each, but got shape {given.shape}")
        points = np.tile(self.x0, (len(given), 1))
        points[:, self._free] = given if given.shape[1] == self.N else given[:, self._free]
        return points

    def _sample_around(self, count: int, centre: ArrayLike | None, factor: float) -> np.ndarray:
        """Points beside the population, from the distribution moved to `centre` and widened by `factor`."""
        search = self.search
        run, space = search.run, search.space
        positions: list[Any] = []
        while len(positions) < count:
            positions += [spare.position for spare in sample_spares(run, search.sample) if spare.position is not None]
        origin = run.mean if centre is None else space.to_search(self._complete([centre], "xmean")[0], run.mean)
        return space.to_user(origin + factor * (np.array(positions[:count]) - run.mean))
