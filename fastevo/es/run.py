"""The state of one run, from a start to a stop, and what a covariance model adds to it.

A candidate is `mean + sigma * scales * step`, where `step` is a standard normal vector that the model has
given its correlations. All of it lives in search coordinates, which `space` maps to the user's.
"""

from typing import Any, ClassVar, Self

import numpy as np

from fastevo.es.constants import Rates, constants
from fastevo.es.struct import Array, Scalar, Struct, virtual


class Run(Struct):
    """The fields that every covariance model shares. Each model is a subclass."""

    name: ClassVar[str]

    n = Scalar(int)  # variables searched
    width = Scalar(int)  # variables in a point, fixed ones included
    popsize = Scalar(int)  # lambda
    window = Scalar(int)  # generations that the stop tests look back

    # Constants. Weights are by rank, and include their learning rate except for the mean's.
    parents = Scalar(int)  # mu
    weights = Array("popsize")
    mueff = Scalar(float)
    expected_length = Scalar(float)  # of a standard normal vector
    sigma_path_rate = Scalar(float)  # c_sigma
    sigma_damping = Scalar(float)  # d_sigma
    path_rate = Scalar(float)  # c_c
    rank_one_rate = Scalar(float)  # c_1
    rank_mu_weights = Array("popsize")  # c_mu w
    scale_path_rate = Scalar(float)  # c_c,D
    scale_rank_one_rate = Scalar(float)  # c_1,D
    scale_weights = Array("popsize")  # c_mu,D w_D
    initial_stds = Array("n")
    guess = Array("n")  # x0, whose size hints at how fine a step may matter
    min_stds = Array("n")  # positive for integer variables, which must keep mutating
    max_stds = Array("n")

    # The distribution.
    generation = Scalar(int)
    random_state = Scalar(int)
    mean = Array("n")
    sigma = Scalar(float)
    initial_sigma = Scalar(float)
    scales = Array("n")  # D
    condition = Scalar(float)  # of the model's correlations, estimated
    sigma_path = Array("n")  # p_sigma
    sigma_path_fill = Scalar(float)  # its expected squared length over n, which rises from 0 to 1
    scale_path = Array("n")  # p_c,D

    # The current population.
    pending = Scalar(int)  # whether it has been sampled and awaits its update
    evaluated = Scalar(int)  # rows accounted for so far
    sampled_stds = Array("n")  # sigma * scales, when it was drawn
    normals = Array("popsize", "n")  # z
    steps = Array("popsize", "n")  # y
    points = Array("popsize", "width")
    values = Array("popsize")  # what the update ranks by
    foreign = Array("popsize", kind=int)  # rows that were not drawn from this distribution
    order = Array("popsize", kind=int)  # rows, best first
    shares = Array("popsize")  # by rank: the factor on that step's weight in a covariance update
    mean_normal = Array("n")
    mean_step = Array("n")
    scale_change = Array("n")
    argument = Array("width")  # the copy of a point that a compiled objective may change

    # What the stop tests remember.
    stop = Scalar(int)  # a bit for each of `stopping.REASONS`
    recent_best = Array("window")
    recent_range = Scalar(float)
    best = Scalar(float)
    best_position = Array("n")
    first_median = Scalar(float)
    best_median = Scalar(float)
    last_progress = Scalar(int)
    flat_generations = Scalar(int)
    flat_since_best = Scalar(int)  # flat generations, in a row or not, since the best value improved
    flat_patience = Scalar(int)  # how many of those mean convergence
    tie_patience = Scalar(int)  # generations without progress before exact ties mean convergence
    varied = Scalar(int)  # whether two candidates of a generation have ever differed in value
    drifting = Scalar(int)  # values do not compare across generations, so the caller keeps `last_progress`
    unfinished = Scalar(int)  # the caller's veto on convergence
    rival = Scalar(float)  # the best value of earlier runs

    # The fields of `stopping.Tolerances`.
    maxiter = Scalar(float)
    tolx = Scalar(float)
    tolxrel = Scalar(float)
    tolfun = Scalar(float)
    tolfunhist = Scalar(float)
    tolfunrel = Scalar(float)
    tolfundigits = Scalar(float)
    tolrival = Scalar(float)
    tolflatfitness = Scalar(float)
    tolstagnation = Scalar(float)
    tolconditioncov = Scalar(float)
    tolfacupx = Scalar(float)
    tolupsigma = Scalar(float)

    @classmethod
    def create(cls, n: int, width: int, popsize: int, rates: Rates) -> Self:
        """A run with its constants set and no correlations. The caller places and scales it."""
        values = constants(n, popsize, rates)
        extents = cls.model_extents(n, popsize, values)
        run = cls(n=n, width=width, popsize=popsize, window=10 + 30 * n // popsize, **extents)
        run.assign(values)
        run.best = run.best_median = run.first_median = run.rival = np.inf
        run.condition, run.flat_patience = 1.0, 8
        run.max_stds[:] = np.inf
        run.reset_model()
        return run

    def stds(self) -> np.ndarray:
        """The standard deviation of each coordinate."""
        return self.sigma * self.scales

    def needs_blas_hold(self) -> bool:
        """Whether the products are large enough for BLAS to start threads, which would only slow them."""
        return self.n >= 48 or self.popsize * self.n**2 >= 100_000

    # What follows is a model's to override. As it stands it is the model without correlations.

    @classmethod
    def model_extents(cls, n: int, popsize: int, values: dict[str, Any]) -> dict[str, int]:
        """The extents of the model's own arrays, given the run's constants."""
        return {}

    def reset_model(self) -> None:
        """Set the model's own fields for a start without correlations."""

    def blas_is_due(self) -> bool:
        """Whether the next `draw` or `learn` may call BLAS."""
        return True

    def shape_matrix(self) -> np.ndarray | None:
        """The covariance over `sigma ** 2`, or None where the model never forms it."""
        return None

    @virtual
    def draw(self) -> None:
        """Fill `normals`, and `steps` with their correlated images."""
        raise NotImplementedError

    @virtual
    def whiten(self, vector: np.ndarray) -> None:
        """Turn a step into the normal vector that gives it, in place."""

    @virtual
    def marginals(self) -> np.ndarray:
        """The rows that `scales` learns from: each column must have unit variance under random selection."""
        return self.normals

    @virtual
    def learn(self, steady: float) -> None:
        """Adapt to the ranked population. `steady` is 0 while the paths should stall, otherwise 1."""

    @virtual
    def measure_axes(self, out: np.ndarray) -> None:
        """Fill `out` with principal axis lengths over `sigma`: all, or a sample if it is shorter than n."""
        for i in range(out.size):
            out[i] = self.scales[i * (self.n - 1) // max(out.size - 1, 1)]
