"""The state of one run, from a start to a stop, and what a covariance model adds to it.

A candidate is `mean + sigma * scales * step`, where `step` is a standard normal vector that the model has
given its correlations. All of it lives in search coordinates, which `space` maps to the user's.
"""

from typing import Any, ClassVar, Self

import numpy as np

from fastevo._native.struct import Array, Scalar, Struct, virtual
from fastevo._stored import Schema
from fastevo.es.engine.parameters import Rates, constants

_FLAT_PATIENCE = 8  # generations; each widens the search by a quarter, so sixfold in all
# Measured: from these sizes on, OpenBLAS starts threads.
_THREADED_VARIABLES = 48
_THREADED_PRODUCT = 100_000


class Run(Struct):
    """The fields that every covariance model shares. Each model is a subclass."""

    name: ClassVar[str]
    schema = Schema("""
        n width popsize window parents weights mueff expected_length sigma_path_rate sigma_damping path_rate
        rank_one_rate rank_mu_weights scale_path_rate scale_rank_one_rate scale_weights initial_stds x0 min_stds
        max_stds generation random_state mean sigma initial_sigma scales condition sigma_path sigma_path_fill scale_path
        is_sampled evaluated sampled_stds normals steps points values keys is_injected order stop recent_best
        recent_range best best_position first_median best_median last_progress flat_generations flat_since_best
        flat_patience tie_patience has_varied keys_drift convergence_vetoed earlier_best maxiter tolx tolxrel tolfun
        tolfunhist tolfunrel tolfundigits tolrival tolflatfitness tolstagnation tolconditioncov tolfacupx tolupsigma
        two_point_generations pair_is_due rank_gap mean_step next_review
    """)

    n = Scalar(int)  # variables searched
    width = Scalar(int)  # variables in a point, fixed ones included
    popsize = Scalar(int)  # lambda
    window = Scalar(int)  # generations that the stop tests look back

    # Constants. Weights are by rank, and include their learning rate except for the mean's.
    parents = Scalar(int)  # mu
    weights = Array("popsize")  # the parents' add up to 1; the others' are negative or zero
    mueff = Scalar(float)  # one over the sum of the squares of those that the last update used
    expected_length = Scalar(float)  # of a standard normal vector
    sigma_path_rate = Scalar(float)  # c_sigma
    sigma_damping = Scalar(float)  # d_sigma
    two_point_generations = Scalar(int)  # for which a mirrored pair of samples adapts sigma
    path_rate = Scalar(float)  # c_c
    rank_one_rate = Scalar(float)  # c_1
    rank_mu_weights = Array("popsize")  # c_mu w
    scale_path_rate = Scalar(float)  # c_c,D
    scale_rank_one_rate = Scalar(float)  # c_1,D
    scale_weights = Array("popsize")  # c_mu,D w_D
    initial_stds = Array("n")
    x0 = Array("n")  # x0, whose size hints at how fine a step may matter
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
    mean_step = Array("n")  # the mean's last shift, as a step
    pair_is_due = Scalar(int)  # whether the next population gets the mirrored pair
    rank_gap = Scalar(float)  # by which its forward sample has lately led, from -1 to 1

    # The current population.
    is_sampled = Scalar(int)  # whether it has been sampled and awaits its update
    evaluated = Scalar(int)  # leading rows that `count_evaluations` has counted
    sampled_stds = Array("n")  # sigma * scales, when it was drawn
    normals = Array("popsize", "n")  # z
    steps = Array("popsize", "n")  # y
    points = Array("popsize", "width")
    values = Array("popsize")  # the objective's, or a surrogate's for rows that were not evaluated
    keys = Array("popsize")  # what the update ranks by: the values, unless a part replaces them
    is_injected = Array("popsize", kind=int)  # rows that were not drawn from this distribution
    order = Array("popsize", kind=int)  # rows, best first
    shares = Array("popsize", scratch=True)  # by rank: the factor on that step's weight in a covariance update
    mean_normal = Array("n", scratch=True)  # `mean_step`, whitened
    scale_change = Array("n", scratch=True)
    argument = Array("width", scratch=True)  # the copy of a point that a compiled objective may change

    # What the stop tests remember.
    stop = Scalar(int)  # a bit for each of `termination.REASONS`
    next_review = Scalar(int)  # the generation after which the parts review the run; 0 for none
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
    has_varied = Scalar(int)  # whether two candidates of a generation have ever differed in value
    keys_drift = Scalar(int)  # keys do not compare across generations, so a part keeps `last_progress`
    convergence_vetoed = Scalar(int)  # by a part
    earlier_best = Scalar(float)  # the best value of earlier runs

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
        window = 10 + 30 * n // popsize  # Hansen's tutorial, appendix B.3
        run = cls(n=n, width=width, popsize=popsize, window=window, **extents)
        run.assign(values)
        run.best = run.best_median = run.first_median = run.earlier_best = np.inf
        run.condition = 1.0
        run.flat_patience = _FLAT_PATIENCE
        run.max_stds[:] = np.inf
        run.reset_model()
        return run

    def stds(self) -> np.ndarray:
        """The standard deviation of each coordinate."""
        return self.sigma * self.scales

    def replace_normals(self, normals: np.ndarray) -> None:
        """Make the leading rows of a population that has just been sampled the images of these normal vectors."""
        rows = slice(len(normals))
        self.normals[rows] = normals
        self.steps[rows] = self.correlate(normals)
        self.points[rows, : self.n] = self.mean + self.sampled_stds * self.steps[rows]
        self.is_injected[rows] = ~normals.any(axis=1)  # a step of no length cannot be weighted as a sample

    def needs_blas_hold(self) -> bool:
        """Whether the products are large enough for BLAS to start threads, which would only slow them."""
        return self.n >= _THREADED_VARIABLES or self.popsize * self.n**2 >= _THREADED_PRODUCT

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

    def correlate(self, normals: np.ndarray) -> np.ndarray:
        """The steps that these rows give: the inverse of `whiten`. It serves callers with their own generator."""
        return normals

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
    def learn(self, h_sigma: float) -> None:
        """Adapt to the ranked population. `h_sigma` is 0 while the paths should stall, otherwise 1."""

    @virtual
    def measure_axes(self, out: np.ndarray) -> None:
        """Fill `out` with principal axis lengths over `sigma`: all, or a sample if it is shorter than n."""
        for i in range(out.size):
            out[i] = self.scales[i * (self.n - 1) // max(out.size - 1, 1)]
