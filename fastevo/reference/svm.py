"""The SVM's hot loops in plain NumPy and float64."""

from typing import Any

import numpy as np


def _distances(row: np.ndarray, B: np.ndarray, name: str) -> np.ndarray:
    if name == "laplacian":
        return np.abs(row - B).sum(axis=1)
    return np.divide((row - B) ** 2, row + B, out=np.zeros(B.shape), where=row + B > 0).sum(axis=1)


def kernel_matrix(A: Any, B: Any, name: str, gamma: float = 1.0, coef0: float = 0.0, degree: int = 3) -> np.ndarray:
    """K(A, B) for dense rows."""
    if name == "rbf":
        A, B = A - B[0], B - B[0]  # Distances do not change, and fewer digits cancel.
        squares = (A * A).sum(axis=1)[:, None] + (B * B).sum(axis=1) - 2 * A @ B.T
        return np.exp(-gamma * squares.clip(0))
    if name in ("laplacian", "chi2"):
        return np.exp(-gamma * np.array([_distances(row, B, name) for row in A]))
    if name == "tanimoto":
        unions = (A * A).sum(axis=1)[:, None] + (B * B).sum(axis=1) - A @ B.T
        return np.divide(A @ B.T, unions, out=np.ones_like(unions), where=unions > 0)
    if name == "poly":
        return (gamma * A @ B.T + coef0) ** degree
    return np.tanh(gamma * A @ B.T + coef0) if name == "sigmoid" else A @ B.T


def kernel_product(A: Any, B: Any, weights: np.ndarray, *kernel: Any) -> np.ndarray:
    """K(A, B) @ weights, a thousand rows at a time."""
    return np.concatenate([kernel_matrix(A[k : k + 1000], B, *kernel) @ weights for k in range(0, len(A), 1000)])


def kkt_gap(gradient: np.ndarray, alpha: np.ndarray, low: np.ndarray, high: np.ndarray) -> float:
    """How far the gradient of a variable that can rise exceeds that of one that can fall."""
    return float(gradient[alpha < high].max(initial=-np.inf) - gradient[alpha > low].min(initial=np.inf))


def smo(K: np.ndarray, y: np.ndarray, C: float, tol: float) -> tuple[np.ndarray, float]:
    """Second-order SMO for labels of 1 and -1. Returns the multipliers times their labels, and the bias."""
    low, high = np.minimum(C * y, 0), np.maximum(C * y, 0)
    alpha, gradient = np.zeros(len(y)), y.astype(float)
    while kkt_gap(gradient, alpha, low, high) > tol:
        i = np.where(alpha < high, gradient, -np.inf).argmax()
        slopes = np.where(alpha > low, gradient[i] - gradient, 0).clip(0)
        curvatures = (K[i, i] + K.diagonal() - 2 * K[i]).clip(1e-12)
        j = (slopes**2 / curvatures).argmax()
        move = min(slopes[j] / curvatures[j], high[i] - alpha[i], alpha[j] - low[j])
        alpha[i], alpha[j] = min(alpha[i] + move, high[i]), max(alpha[j] - move, low[j])
        gradient -= move * (K[i] - K[j])
    return alpha, float(gradient[alpha < high].max() + gradient[alpha > low].min()) / 2
