"""Checks of a point at which the models see no gain. They could be wrong on a kink, or along a valley not yet tried."""

import math

import numpy as np
from scipy.linalg import null_space

from fastevo.es.parts.constrained.sqp.sampler import Sampler
from fastevo.es.parts.constrained.sqp.subproblem import LinearModel, Step
from fastevo.es.parts.local_search import Asking

_PROBE = 1e-4  # in units
_PROBE_OVER_DIFFERENCE = 100  # so that the gradient's own bias does not look like a kink
_SLOPE_ERROR = 1e-4  # of the gradient, which its differences may have
# Over a sixteenth of the distance, a cone rises by a 16th and a parabola by a 256th.
_NEARER, _BETWEEN = 1 / 16, 1 / 64
_FALL_OVER_NOISE = 10


def is_kink(sampler: Sampler, model: LinearModel, step: Step, noise: float) -> Asking[bool]:
    """Whether the Lagrangian leaves its linear model like a cone. Values within `noise` are the same."""
    rng, position = np.random.default_rng(0), model.centre.position
    length = max(_PROBE, _PROBE_OVER_DIFFERENCE * sampler.least_difference)
    direction = length * rng.uniform(0.5, 1, position.size) * rng.choice([-1, 1], position.size)
    direction = sampler.turned_inside(model, direction[None])[0]
    far = model.remainder((yield from sampler.sample(position + direction)), step.multipliers)
    if abs(far) <= _SLOPE_ERROR * length * np.linalg.norm(model.gradient) + noise:
        return False
    near = model.remainder((yield from sampler.sample(position + _NEARER * direction)), step.multipliers)
    return not abs(near) <= _BETWEEN * abs(far) + noise


def has_slope(sampler: Sampler, model: LinearModel, step: Step, hessian: np.ndarray, noise: float) -> Asking[bool]:
    """Whether the Lagrangian falls along an axis of the tangent space as its gradient says, well beyond `noise`."""
    centre = model.centre
    normals = step.active_rows[step.active_rows.any(axis=1)]
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    tangents = null_space(normals) if len(normals) else np.eye(len(hessian))
    axes = (tangents @ np.linalg.eigh(tangents.T @ hessian @ tangents)[1]).T
    fall = _FALL_OVER_NOISE * noise
    changes = -axes * (fall / (axes @ model.gradient))[:, None]
    rows, slack = model.region.walls(centre.position, math.inf)
    rounding = 1e-12 * np.outer(np.linalg.norm(changes, axis=1), np.linalg.norm(rows, axis=1))
    changes = changes[np.isfinite(changes).all(axis=1) & (changes @ rows.T <= slack + rounding).all(axis=1)]
    if not (fall and len(changes)):
        return False
    results = yield sampler.points(centre.position + changes)
    falls = centre.value - results[:, 0] + (centre.g - results[:, 1:]) @ step.multipliers
    return bool((abs(falls - fall) < fall / 2).any())
