"""A linear-quadratic model that ranks a population from a few true values (lq-CMA-ES, Hansen 2019).

The model is a weighted least-squares fit to the latest evaluations, in the coordinates in which the
distribution is standard normal. It gains terms as data arrive: linear ones, the squared length, each
square, and then each product. A generation is `begin`, then `next_rows_to_evaluate` after each round.
"""

import math

import numpy as np

from fastevo._native.blas import (
    PLAIN,
    TRANSPOSED,
    UPPER,
    add_scaled,
    cholesky,
    dot,
    routine,
    set_scaled,
    solve_triangular,
)
from fastevo._native.jit import helper, jit
from fastevo._native.struct import Array, Scalar, Struct
from fastevo._stored import Schema
from fastevo.es.engine.covariance import Full
from fastevo.es.engine.generation import rank_rows, set_step
from fastevo.es.engine.run import Run
from fastevo.es.problem.space import Space

LARGEST_QUADRATIC = 40  # variables, beyond which the model has no products
_LEFT = np.uint8(ord("L"))
_trsm, _syrk = routine("blas", "dtrsm"), routine("blas", "dsyrk")
_MEMORY = 2.5  # evaluations in the archive, for each term of the largest model
_FITTED = 0.75  # the share of them, by value, that a fit uses
_CONFIRMED, _USELESS = 0.9, 0.5  # Kendall's tau
_COMPARED = 15  # the fewest values that tau is measured on
_RIDGE = 1e-13


class Surrogate(Struct):
    """The evaluations that one run remembers, their model, and the generation under way."""

    schema = Schema("""
        n popsize most_terms capacity searched integer lower upper seen archive archive_values terms coefficients centre
        root unit agreement failures pause optimum middle slopes positions predictions known wanted rows
    """)

    n = Scalar(int)
    popsize = Scalar(int)
    most_terms = Scalar(int)
    capacity = Scalar(int)
    searched = Array("n", kind=int)  # the variable behind each coordinate
    integer = Array("n", kind=int)
    lower = Array("n")
    upper = Array("n")

    seen = Scalar(int)  # finite values so far; the archive is a ring
    archive = Array("capacity", "n")
    archive_values = Array("capacity")

    terms = Scalar(int)  # in the current fit; 0 if there is none
    coefficients = Array("most_terms")
    centre = Array("n")
    root = Array("n", "n")  # upper triangular: a point is `centre + z @ root`
    unit = Scalar(float)  # of the model's values
    agreement = Scalar(float)  # Kendall's tau, between the model and the latest values
    failures = Scalar(int)  # generations in a row in which the model did not help
    pause = Scalar(int)  # generations to go without it

    optimum = Array("n")  # the model's
    middle = Array("n")  # of the population
    slopes = Array("n")  # of the map from search coordinates into the bounds, around there
    positions = Array("popsize", "n")
    predictions = Array("popsize")
    known = Array("popsize", kind=int)  # rows that have their true value
    wanted = Scalar(int)  # rows in this round
    rows = Array("popsize", kind=int)

    @classmethod
    def create(cls, run: Run, space: Space) -> Surrogate:
        n = run.n
        terms = (n + 1) * (n + 2) // 2 if n <= LARGEST_QUADRATIC else 2 * n + 1
        capacity = max(int(_MEMORY * terms), run.popsize, _COMPARED)
        model = cls(n=n, popsize=run.popsize, most_terms=terms, capacity=capacity)
        model.integer[:] = space.integer
        searched = space.coordinates()
        model.assign({"searched": searched, "lower": space.lower[searched], "upper": space.upper[searched]})
        return model


@helper
def _survey(model: Surrogate, run: Full) -> None:
    """Measure how the bounds and integers have bent the population, since the model knows only true points."""
    size = run.popsize
    for i in range(model.n):
        points, steps = run.points[:, model.searched[i]], run.steps[:, i]
        average = average_step = spread = step_spread = overlap = 0.0
        for row in range(size):
            average += (points[row] - points[0]) / size
            average_step += steps[row] / size
        for row in range(size):
            offset, step = points[row] - points[0] - average, steps[row] - average_step
            spread, step_spread, overlap = spread + offset * offset, step_spread + step * step, overlap + offset * step
        slope = math.copysign(math.sqrt(spread / step_spread), overlap) if spread else run.sampled_stds[i]
        model.slopes[i] = slope
        model.middle[i] = min(max(points[0] + average - slope * average_step, model.lower[i]), model.upper[i])


@helper
def _inject(model: Surrogate, run: Full) -> None:
    """Make the model's optimum the last row."""
    row, position = run.popsize - 1, model.optimum
    for i in range(model.n):
        run.points[row, model.searched[i]] = value = np.rint(position[i]) if model.integer[i] else position[i]
        position[i] = run.mean[i] + run.sampled_stds[i] * (value - model.middle[i]) / model.slopes[i]
    set_step(run, row, position, True)


@jit
def begin(model: Surrogate, run: Full) -> int:
    """Add the model's optimum to a new population, and choose the first round. Returns its size."""
    _survey(model, run)
    if model.terms and _find_optimum(model):
        _inject(model, run)
    for row in range(run.popsize):
        model.known[row] = 0
        for i in range(model.n):
            model.positions[row, i] = run.points[row, model.searched[i]]
    _recall(model, run)
    first = max(1 + run.popsize // 50, model.n + 3 - model.seen)
    return _choose(model, run, run.popsize if model.pause else first)


@jit
def next_rows_to_evaluate(model: Surrogate, run: Full) -> int:
    """Learn from a round's values in `run.values`. Returns the size of the next round.

    That is zero once the ranking is confirmed, and `run.values` then has a value for every row.
    """
    failed = _remember(model, run)
    known = _recall(model, run)
    if model.pause:
        model.pause -= 1
        if model.pause:
            return 0
    _fit(model, run)
    model.agreement = _agreement(model, max(_COMPARED, min(6 * known // 5, 3 * run.popsize // 4)))
    model.failures = model.failures + (known == run.popsize) if model.agreement < _USELESS else 0
    if known == run.popsize:
        if model.failures >= 3:
            model.pause, model.terms = min(model.failures, 8), 0
        return 0
    if failed or model.agreement < _CONFIRMED:
        return _choose(model, run, (known + 1) // 2)
    _fill_in(model, run)
    return 0


@helper
def _fill_in(model: Surrogate, run: Full) -> None:
    """Give the rows the model's values, shifted so that the lowest is the best true one."""
    _predict(model, model.positions, model.predictions)
    lowest = best = math.inf
    for row in range(run.popsize):
        lowest = min(lowest, model.predictions[row])
        if model.known[row] and -math.inf < run.values[row] < best:
            best = run.values[row]
    for row in range(run.popsize):
        if not model.known[row] or abs(run.values[row]) < math.inf:
            run.values[row] = best + model.unit * (model.predictions[row] - lowest)


@helper
def _recall(model: Surrogate, run: Full) -> int:
    """Look up the rows that the archive holds, as it often does with integers. Returns how many are known."""
    known, archive, positions = 0, model.archive, model.positions
    for row in range(run.popsize):
        for slot in range(0 if model.known[row] else min(model.seen, model.capacity)):
            i = 0
            while i < model.n and archive[slot, i] == positions[row, i]:
                i += 1
            if i == model.n:
                model.known[row], run.values[row] = 1, model.archive_values[slot]
        known += model.known[row]
    return known


@helper
def _choose(model: Surrogate, run: Full, count: int) -> int:
    """Make the next round of the most promising rows that have no value yet."""
    _predict(model, model.positions, model.predictions)
    order = np.empty(run.popsize, np.int64)
    rank_rows(model.predictions, order)
    model.wanted = 0
    for row in order:
        if model.wanted < count and not model.known[row]:
            model.rows[model.wanted] = row
            model.wanted += 1
    return model.wanted


@helper
def _remember(model: Surrogate, run: Full) -> bool:
    """Archive the round, with its most promising row last. Returns whether any value was not finite."""
    failed = False
    for place in range(model.wanted - 1, -1, -1):
        row, slot = model.rows[place], model.seen % model.capacity
        model.known[row] = 1
        if abs(run.values[row]) < math.inf:
            set_scaled(model.archive[slot], 1.0, model.positions[row])
            model.archive_values[slot] = run.values[row]
            model.seen += 1
        else:
            failed = True
    return failed


@helper
def _whitened(model: Surrogate, positions: np.ndarray) -> np.ndarray:
    n, centre, z = model.n, model.centre, np.empty(positions.shape)
    for row in range(len(z)):
        for i in range(n):
            z[row, i] = positions[row, i] - centre[i]
    _trsm((_LEFT, UPPER, PLAIN, PLAIN, n, len(z), 1.0, model.root, n, z, n))
    return z


@helper
def _expand(z: np.ndarray, weight: float, out: np.ndarray) -> None:
    """The model's terms at `z`, as many as `out` holds, times `weight`."""
    n = z.size
    out[0] = weight
    set_scaled(out[1 : n + 1], weight, z)
    if out.size > 2 * n:
        for i in range(n):
            out[n + 1 + i] = weight * z[i] * z[i]
    elif out.size > n + 1:
        out[n + 1] = weight * dot(z, z)
    if out.size > 2 * n + 1:
        start = 2 * n + 1
        for i in range(1, n):
            set_scaled(out[start : start + i], weight * z[i], z)
            start += i


@helper
def _predict(model: Surrogate, positions: np.ndarray, out: np.ndarray) -> None:
    if not model.terms:
        for row in range(out.size):
            out[row] = 0.0
        return
    z, terms = _whitened(model, positions), np.empty(model.terms)
    for row in range(out.size):
        _expand(z[row], 1.0, terms)
        out[row] = dot(terms, model.coefficients)


@helper
def _fit(model: Surrogate, run: Full) -> None:
    """Fit the most terms that the better part of the archive supports, or none if that fails."""
    n, size = model.n, min(model.seen, model.capacity)
    model.terms = 0
    if size < n + 2:
        return
    terms = n + 1
    for more in (n + 2, 2 * n + 1, model.most_terms):
        terms = more if _FITTED * size >= 1.1 * more else terms
    used = min(size, max(terms + 2, int(_FITTED * (size + 1))))
    values, order = model.archive_values[:size], np.empty(size, np.int64)
    rank_rows(values, order)
    lowest = values[order[0]]
    model.unit = values[order[used - 1]] - lowest
    if not 0 < model.unit < math.inf:
        return
    for i in range(n):
        model.centre[i] = model.middle[i]
        for j in range(i, n):
            model.root[i, j] = run.factor[i, j] * model.slopes[j]
    z, design = _whitened(model, model.archive[:size]), np.empty((used, terms + 1))
    for rank in range(used):
        row = order[rank]
        # Good points count for more, and so do near ones: the archive reaches back to wider distributions.
        weight = (20 - 19 * rank / used) / (4 * n + dot(z[row], z[row]))
        _expand(z[row], weight, design[rank, :terms])
        design[rank, terms] = weight * (values[row] - lowest) / model.unit
    if _least_squares(design, model.coefficients[:terms]):
        model.terms = terms


@helper
def _least_squares(design: np.ndarray, out: np.ndarray) -> bool:
    """Regress the last column on the others, through the normal equations with a slight ridge."""
    rows, width = design.shape
    gram = np.empty((width, width))
    _syrk((UPPER, PLAIN, width, rows, 1.0, design, width, 0.0, gram, width))
    for i in range(width):
        gram[i, i] = gram[i, i] * (1 + _RIDGE) + 1e-100
    # Factorising leaves the forward substitution in the last column. Doubling its pivot keeps that positive.
    gram[width - 1, width - 1] *= 2
    if not cholesky(gram):
        return False
    solution = np.empty(width)
    for i in range(width):
        solution[i] = gram[i, width - 1] if i < out.size else 0.0
    solve_triangular(solution, gram, TRANSPOSED)
    set_scaled(out, 1.0, solution)
    return dot(out, out) < math.inf


@helper
def _agreement(model: Surrogate, count: int) -> float:
    """Kendall's tau between the model and the latest `count` values. Ties count against it."""
    count = min(count, model.seen, model.capacity)
    if not model.terms:
        return 0.0
    positions, values, predictions = np.empty((count, model.n)), np.empty(count), np.empty(count)
    for age in range(count):
        slot = (model.seen - 1 - age) % model.capacity
        set_scaled(positions[age], 1.0, model.archive[slot])
        values[age] = model.archive_values[slot]
    _predict(model, positions, predictions)
    balance = 0
    for i in range(count):
        for j in range(i):
            if values[i] != values[j]:
                balance += 1 if (values[i] < values[j]) == (predictions[i] < predictions[j]) else -1
            else:
                balance += predictions[i] == predictions[j]
    return 2 * balance / (count * (count - 1))


@helper
def _find_optimum(model: Surrogate) -> bool:
    """Set `model.optimum` near the model's lowest point within the bounds and a trusted radius."""
    n, coefficients, terms, out = model.n, model.coefficients, model.terms, model.optimum
    hessian, gradient, z, normal = np.zeros((n, n)), np.empty(n), np.empty(n), np.empty(n)
    set_scaled(gradient, 1.0, coefficients[1:])
    for i in range(n):
        hessian[i, i] = 2 * coefficients[n + 1 + i * (terms > 2 * n)] if terms > n + 1 else 0.0
        for j in range(i):
            hessian[j, i] = coefficients[2 * n + 1 + i * (i - 1) // 2 + j] if terms > 2 * n + 1 else 0.0
    radius = (math.sqrt(n) + 2) * (10.0 if model.agreement > 0.999 else 1.0)
    stiffness = 1e6 * math.sqrt(dot(gradient, gradient))
    for _ in range(3):
        if not _trusted_step(hessian, gradient, radius, stiffness / (64e6 * radius), z):
            return False
        set_scaled(out, 1.0, model.centre)
        for i in range(n):
            add_scaled(out[i:], z[i], model.root[i, i:])
        inside = True
        for i in range(n):
            bound = min(max(out[i], model.lower[i]), model.upper[i])
            if bound != out[i]:  # a stiff spring holds the variable at its bound from now on
                out[i], inside = bound, False
                for j in range(n):
                    normal[j] = model.root[j, i]
                pull = stiffness / dot(normal, normal)
                add_scaled(gradient, pull * (model.centre[i] - bound), normal)
                for j in range(n):
                    add_scaled(hessian[j], pull * normal[j], normal)
        if inside:
            break
    # A point that would only repeat the best value would fill the archive with rounding errors.
    _predict(model, model.optimum.reshape(1, n), z[:1])
    return 1e-9 < abs(z[0]) < math.inf


@helper
def _trusted_step(hessian: np.ndarray, gradient: np.ndarray, radius: float, least_shift: float, z: np.ndarray) -> bool:
    """Newton's step, with the Hessian shifted ever more until that is a descent within the radius."""
    n, shift = z.size, 0.0
    factor = np.empty((n, n))
    for _ in range(30):
        for i in range(n):
            set_scaled(factor[i], 1.0, hessian[i])
            factor[i, i] += shift
        if cholesky(factor):
            set_scaled(z, -1.0, gradient)
            solve_triangular(z, factor, PLAIN)
            solve_triangular(z, factor, TRANSPOSED)
            if 0 < dot(z, z) <= 1.01 * radius * radius:
                return True
        shift = max(2 * shift, least_shift)
    return False
