"""The extreme learning machine: a given hidden layer, and ridge regression on its outputs."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

_Array = NDArray[Any]

_ACTIVATIONS: dict[str, Callable[[_Array], _Array]] = {
    "sigmoid": lambda z: 1 / (1 + np.exp(-z)),
    "tanh": np.tanh,
    "relu": lambda z: np.maximum(z, 0),
    "sine": np.sin,
}


def hidden_layer(
    X: _Array,
    weights: _Array,
    bias: _Array,
    activation: str = "sigmoid",
    input_scale: float = 1.0,
    variable_weights: _Array | None = None,
) -> _Array:
    """H = g(input_scale·(X·diag(λ)·weights + mean(λ)·bias)). For "rbf", the columns of `weights` are centres."""
    lambdas = np.ones(X.shape[1]) if variable_weights is None else np.asarray(variable_weights)
    if activation == "rbf":
        squared_distances = (((X[:, None, :] - weights.T) * lambdas) ** 2).sum(axis=2)
        return np.exp(-input_scale * bias * squared_distances)
    return _ACTIVATIONS[activation](input_scale * ((X * lambdas) @ weights + lambdas.mean() * bias))


def correlation_weights(X: _Array, y: _Array) -> _Array:
    """λⱼ = |ρⱼ| / Σ|ρ|, where ρⱼ is Pearson's correlation of input j with y, and 0 for a constant input."""
    sizes = np.array([abs(np.corrcoef(column, y)[0, 1]) if np.ptp(column) else 0.0 for column in X.T])
    return sizes / sizes.sum()


def elm(
    X: _Array,
    y: _Array,
    sample_weight: _Array | None = None,
    *,
    weights: _Array,
    bias: _Array,
    alpha: float = 0.0,
    activation: str = "sigmoid",
    input_scale: float = 1.0,
    variable_weights: _Array | None = None,
    direct_links: bool = False,
    fit_intercept: bool = False,
) -> Callable[[_Array], _Array]:
    """Minimise Σ wᵢ‖yᵢ - hᵢβ - b‖² + alpha·‖β‖² by the pseudo-inverse, and return the prediction function.

    With the defaults this is β = H⁺y. With `correlation_weights` it is the variable-weighted ELM.
    """

    def columns(rows: _Array) -> _Array:
        H = hidden_layer(rows, weights, bias, activation, input_scale, variable_weights)
        return np.hstack([H, rows]) if direct_links else H

    H, w = columns(X), np.ones(len(X)) if sample_weight is None else sample_weight
    h_mean, y_mean = (np.average(H, 0, w), np.average(y, 0, w)) if fit_intercept else (0.0, 0.0)
    system = (H - h_mean) * np.sqrt(w)[:, None]
    if alpha:
        system = np.vstack([system, np.sqrt(alpha) * np.eye(H.shape[1])])
    beta = np.linalg.pinv(system, rcond=1e-13)[:, : len(X)] @ ((y - y_mean).T * np.sqrt(w)).T
    return lambda rows: (columns(rows) - h_mean) @ beta + y_mean


def elm_classifier(
    X: _Array, labels: _Array, sample_weight: _Array | None = None, **parameters: Any
) -> Callable[[_Array], _Array]:
    """One `elm` output for each class, fitted to ±1. The function that it returns names the largest."""
    classes = np.unique(labels)
    scores = elm(X, np.where(labels[:, None] == classes, 1.0, -1.0), sample_weight, **parameters)
    return lambda rows: classes[scores(rows).argmax(axis=1)]
