"""Gaussian-process regression with a Matérn 5/2 kernel, a length scale for each variable, and a noise level.

scikit-learn's regressor is not used: it cannot share one length scale among the indicator columns of a category, and
importing it costs more than a whole search's fits.
"""

import math

import numpy as np
from scipy.linalg.blas import dtrmm
from scipy.linalg.lapack import dpotrf, dtrtri
from scipy.optimize import minimize

# Normal priors on the logarithms of the hyperparameters, as (mean, deviation), for features in [0, 1] and values of
# unit variance. They are tuned on bench/es_mixed.py.
_LENGTH_PRIOR = math.log(0.7), 1.0
_SIGNAL_PRIOR = 0.0, 2.0
_NOISE_PRIOR = math.log(1e-3), 4.0
_LENGTH_LIMITS = math.log(0.01), math.log(100)
_SIGNAL_LIMITS = math.log(0.01), math.log(1e3)
_NOISE_LIMITS = math.log(1e-8), math.log(10)  # of the variance; the lower one keeps the kernel matrix definite
_FARTHEST = 100.0  # scaled distance. The kernel is nothing there, and smaller numbers would be slow denormals.
_FIT_STEPS = 12  # of L-BFGS. Each fit goes on from the last, so none needs to converge.


def initial_parameters(variables: int) -> np.ndarray:
    """The logarithms of each length scale, of the signal's variance and of the noise's."""
    return np.array([_LENGTH_PRIOR[0]] * variables + [_SIGNAL_PRIOR[0], _NOISE_PRIOR[0]])


def _distances(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """`sqrt(5) r` for each pair of scaled points."""
    squares = rows @ (-10 * columns.T)
    squares += 5 * (rows * rows).sum(axis=1)[:, None]
    squares += 5 * (columns * columns).sum(axis=1)
    return np.sqrt(squares.clip(0, _FARTHEST**2, out=squares), out=squares)


def _matern(distances: np.ndarray) -> np.ndarray:
    """`(1 + d + d ** 2 / 3) exp(-d)`, mostly in place: fresh arrays of this size cost more than the sums."""
    kernel = distances / 3
    kernel += 1
    kernel *= distances
    kernel += 1
    kernel /= np.exp(distances)
    return kernel


class GaussianProcess:
    """The posterior, given `values` at rows of `features`. `owners` names the variable behind each column."""

    def __init__(self, features: np.ndarray, owners: np.ndarray, values: np.ndarray, parameters: np.ndarray) -> None:
        self.features, self.owners, self.values, self.parameters = features, owners, values, parameters
        self._scales = np.exp(-parameters[owners])
        self.signal, self.noise = np.exp(parameters[-2:])
        self._scaled = features * self._scales
        self._distances = _distances(self._scaled, self._scaled)
        self._kernel = self.signal * _matern(self._distances)
        self._factor, failed = dpotrf(self._kernel + self.noise * np.eye(len(values)), lower=True)
        if failed:
            raise np.linalg.LinAlgError("the kernel matrix is not positive definite")
        self._whitener = dtrtri(self._factor, lower=True)[0]
        self._weights = self._whitener.T @ (self._whitener @ values)

    def predict(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation, without the noise."""
        cross = _matern(_distances(features * self._scales, self._scaled))
        means = self.signal * (cross @ self._weights)
        whitened = dtrmm(self.signal, self._whitener, cross.T, lower=True, overwrite_b=True)
        variances = self.signal - np.einsum("ij,ij->j", whitened, whitened)
        return means, np.sqrt(np.maximum(variances, 1e-14 * self.signal))

    def fitted_values(self) -> np.ndarray:
        """The mean at the points that it was given."""
        return self.values - self.noise * self._weights

    def believing(self, features: np.ndarray) -> GaussianProcess:
        """The posterior if these points turn out as it expects (the kriging believer, Ginsbourger et al. 2010)."""
        values = np.append(self.values, self.predict(features)[0])
        return GaussianProcess(np.vstack([self.features, features]), self.owners, values, self.parameters)

    def deviance(self) -> float:
        """The negative log likelihood of the values, up to a constant."""
        return float(self.values @ self._weights / 2 + np.log(self._factor.diagonal()).sum())

    def deviance_gradient(self) -> np.ndarray:
        """With respect to `parameters` (Rasmussen and Williams 2006, equation 5.9)."""
        inverse = self._whitener.T @ self._whitener
        residual = inverse - np.outer(self._weights, self._weights)
        slopes = residual * (1 + self._distances) * np.exp(-self._distances)
        scaled = self._scaled
        by_column = slopes.sum(axis=1) @ scaled**2 - ((slopes @ scaled) * scaled).sum(axis=0)
        lengths = np.bincount(self.owners, 5 / 3 * self.signal * by_column)
        return np.append(lengths, [np.vdot(residual, self._kernel) / 2, self.noise * residual.trace() / 2])


def fit_parameters(
    features: np.ndarray, owners: np.ndarray, values: np.ndarray, start: np.ndarray
) -> tuple[np.ndarray, float]:
    """The most probable hyperparameters near `start`, and their negative log posterior."""
    variables = len(start) - 2
    centres, widths = np.transpose([_LENGTH_PRIOR] * variables + [_SIGNAL_PRIOR, _NOISE_PRIOR])

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        model = GaussianProcess(features, owners, values, parameters)
        surprise = (parameters - centres) / widths
        return model.deviance() + surprise @ surprise / 2, model.deviance_gradient() + surprise / widths

    limits = [_LENGTH_LIMITS] * variables + [_SIGNAL_LIMITS, _NOISE_LIMITS]
    options = {"maxiter": _FIT_STEPS, "maxfun": 2 * _FIT_STEPS, "ftol": 1e-4}
    best = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=limits, options=options)
    return best.x, best.fun
