"""The kernel models and the correntropy loop.

Inputs are used as given, so scale them first. y is (rows,) or (rows, targets). Each fit returns its predict function.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Predict = Callable[[Array], Array]


def squared_distances(X: Array, Z: Array) -> Array:
    """‖x - z‖² for every pair. The expanded square would lose its digits away from the origin."""
    X, Z = X - Z.mean(axis=0), Z - Z.mean(axis=0)
    return np.maximum((X**2).sum(axis=1)[:, None] + (Z**2).sum(axis=1) - 2 * X @ Z.T, 0)


def _scales(gamma: ArrayLike, weights: ArrayLike | None) -> list[tuple[float, float]]:
    gammas = np.atleast_1d(gamma)
    amplitudes = np.full(len(gammas), 1 / len(gammas)) if weights is None else np.atleast_1d(weights)
    return list(zip(gammas, amplitudes, strict=True))


def gaussian_gram(X: Array, Z: Array | None = None, *, gamma: ArrayLike, weights: ArrayLike | None = None) -> Array:
    """Σ_r weights[r]·exp(-gamma[r]·‖x - z‖²). The weights default to 1/R."""
    distances = squared_distances(X, X if Z is None else Z)
    gram = np.zeros_like(distances)
    for scale, weight in _scales(gamma, weights):
        gram += weight * np.exp(-scale * distances)
    return gram


def wavelet_gram(X: Array, Z: Array | None = None, *, gamma: ArrayLike, weights: ArrayLike | None = None) -> Array:
    """Σ_r weights[r]·Π_k cos(1.75·u_k)·exp(-u_k²/2), with u = √(2·gamma[r])·(x - z)."""
    Z = X if Z is None else Z
    gram = np.zeros((len(X), len(Z)))
    for scale, weight in _scales(gamma, weights):
        term = weight * gaussian_gram(X, Z, gamma=scale)
        for x, z in zip(X.T, Z.T, strict=True):
            term *= np.cos(1.75 * np.sqrt(2 * scale) * (x[:, None] - z))
        gram += term
    return gram


def term_gram(
    X: Array, Z: Array, *, power: int, metric: Array, categories: Array, gamma: ArrayLike, weights: ArrayLike | None
) -> Array:
    """Σ_r weights[r]·exp(-gamma[r]·Σ_k metric[k]·gap_k). A gap is |x - z|^power, or x ≠ z in a column of categories.

    The tuned kernel adds a smooth term (power 2) on the mapped inputs and a rough one (power 1) on their `ranks`.
    """
    differences = np.abs(X[:, None] - Z)
    distances = np.where(categories, differences != 0, differences**power) @ metric
    return np.sum([weight * np.exp(-scale * distances) for scale, weight in _scales(gamma, weights)], axis=0)


def ranks(X: Array, training: Array) -> Array:
    """Each column's share of the training values below it, with ties counted half: exact at 33 evenly spaced
    quantiles, straight between them and flat beyond."""
    columns = []
    for x, known in zip(X.T, training.T, strict=True):
        knots = np.unique(np.quantile(known, np.linspace(0, 1, 33), method="nearest"))
        columns.append(np.interp(x, knots, [np.mean(known < knot) + np.mean(known == knot) / 2 for knot in knots]))
    return np.column_stack(columns)


def kernel_elm(
    X: Array,
    y: Array,
    sample_weight: Array | None = None,
    *,
    alpha: float,
    gamma: ArrayLike,
    scale_weights: ArrayLike | None = None,
    kernel: str = "gaussian",
    fit_intercept: bool = True,
) -> Predict:
    """f(x) = Σ aⱼk(x, xⱼ) + b, minimising Σ wᵢrᵢ² + alpha·aᵀKa, for alpha > 0.

    (K + alpha·W⁻¹)a = y - b is solved as (WK + alpha·I)a = W(y - b), where a weight of 0 is harmless.
    The intercept b is not penalised, which makes Σa = 0.
    """
    gram = {"gaussian": gaussian_gram, "wavelet": wavelet_gram}[kernel]
    w = np.ones(len(X)) if sample_weight is None else sample_weight
    system = w[:, None] * gram(X, gamma=gamma, weights=scale_weights) + alpha * np.eye(len(X))
    solved = np.linalg.solve(system, w[:, None] * np.column_stack([y, np.ones(len(X))]))
    for_y, for_ones = solved[:, :-1].reshape(y.shape), solved[:, -1]
    b = for_y.sum(axis=0) / for_ones.sum() if fit_intercept else np.zeros(y.shape[1:])
    a = for_y - np.multiply.outer(for_ones, b)
    return lambda rows: gram(rows, X, gamma=gamma, weights=scale_weights) @ a + b


def random_scale_elm(
    X: Array, y: Array, sample_weight: Array | None = None, *, alpha: float, gammas: Array, fit_intercept: bool = True
) -> Predict:
    """Row j is a centre with its own scale: Hᵢⱼ = exp(-gammas[j]·‖xᵢ - xⱼ‖²), and β = (HᵀWH + alpha·I)⁻¹HᵀWy.

    The paper draws `gammas` from U(0, gamma_max). Under `correntropy_fit` this is MCC-MKELM.
    """
    w = np.ones(len(X)) if sample_weight is None else sample_weight
    H = np.exp(-gammas * squared_distances(X, X))
    H_mean, y_mean = (fit_intercept * np.average(A, axis=0, weights=w) for A in (H, y))
    weighted = np.sqrt(w) * (H - H_mean).T
    beta = np.linalg.solve(weighted @ weighted.T + alpha * np.eye(len(X)), weighted @ (np.sqrt(w) * (y - y_mean).T).T)
    return lambda rows: (np.exp(-gammas * squared_distances(rows, X)) - H_mean) @ beta + y_mean


def coarse_to_fine_elm(
    X: Array,
    y: Array,
    sample_weight: Array | None = None,
    *,
    alpha: float,
    gamma: ArrayLike,
    scale_weights: ArrayLike | None = None,
    kernel: str = "gaussian",
    fit_intercept: bool = True,
) -> Predict:
    """One kernel ELM per scale, widest first, each on the last one's residuals. The scale weights default to 1."""
    steps = []
    for scale, weight in sorted(_scales(gamma, np.ones(np.size(gamma)) if scale_weights is None else scale_weights)):
        settings: dict[str, Any] = {"gamma": scale, "scale_weights": weight, "kernel": kernel}
        steps.append(kernel_elm(X, y, sample_weight, alpha=alpha, fit_intercept=fit_intercept, **settings))
        y = y - steps[-1](X)
    return lambda rows: np.sum([step(rows) for step in steps], axis=0)


def correntropy_weights(residuals: Array, bandwidth: float) -> Array:
    """exp(-r²/2σ²), one per row: with several targets r is the norm of the row's residuals."""
    return np.exp(-(residuals.reshape(len(residuals), -1) ** 2).sum(axis=1) / (2 * bandwidth**2))


def correntropy_fit(
    fit: Callable[[Array, Array, Array], Predict],
    X: Array,
    y: Array,
    sample_weight: Array | None = None,
    *,
    bandwidth: float,
    max_iter: int,
    tol: float = 0.0,
) -> tuple[Predict, Array]:
    """The half-quadratic loop over any `fit(X, y, weights)`. Returns the model and each row's correntropy weight.

    It starts from the plain solve, and stops when no weight moves by more than `tol`. The paper has `max_iter=1`.
    """
    base = np.ones(len(X)) if sample_weight is None else sample_weight
    robust = np.ones(len(X))
    predict = fit(X, y, base)
    for _ in range(max_iter):
        previous, robust = robust, correntropy_weights(y - predict(X), bandwidth)
        predict = fit(X, y, base * robust)
        if np.abs(robust - previous).max() <= tol:
            break
    return predict, robust
