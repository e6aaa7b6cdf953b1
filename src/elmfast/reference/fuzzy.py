"""Fuzzy c-regression (FCR), and the hidden spaces of HS-FCR and CHS-FCR.

Inputs are used as given, so scale them first. H is any (rows, columns) table, and y is (rows,) or (rows, targets).
Coefficients are (models, 1 + columns) or (models, 1 + columns, targets), the intercept first.
"""

from collections.abc import Callable
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def polynomial_columns(X: Array, degree: int) -> Array:
    """Every product of 1 to `degree` inputs."""
    terms = [term for size in range(1, degree + 1) for term in combinations_with_replacement(range(X.shape[1]), size)]
    return np.column_stack([X[:, term].prod(axis=1) for term in terms])


def cascaded_hidden_space(
    X: Array, weights: Array, bias: Array, *, n_hidden: int, n_components: int
) -> tuple[Array, Callable[[Array], Array]]:
    """The last compression of X, and the function that maps new rows to it.

    `weights` and `bias` hold all the sigmoid nodes: `n_hidden` for the first layer, and `n_hidden - n_components` for
    each refill.
    """
    ends = range(n_hidden, len(bias) + 1, n_hidden - n_components)
    layers = [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]

    def refill(X: Array, H: Array, nodes: slice) -> Array:
        return np.hstack([H, 1 / (1 + np.exp(-(X @ weights[:, nodes] + bias[nodes])))])

    H, compressions = X[:, :0], []
    for nodes in layers:
        H = refill(X, H, nodes)
        mean = H.mean(axis=0)
        H -= mean
        axes = np.linalg.eigh(H.T @ H)[1][:, ::-1][:, :n_components].copy()
        compressions.append((nodes, mean, axes))
        H = H @ axes

    def transform(X: Array) -> Array:
        H = X[:, :0]
        for nodes, mean, axes in compressions:
            H = (refill(X, H, nodes) - mean) @ axes
        return H

    return H, transform


def fuzzy_memberships(errors: Array, fuzziness: float) -> Array:
    """u ∝ E^(-1/(m-1)) for (rows, models) errors E. Dividing by each row's least keeps the powers finite."""
    errors = np.maximum(errors, 1e-100)
    powers = (errors.min(axis=1, keepdims=True) / errors) ** (1 / (fuzziness - 1))
    return powers / powers.sum(axis=1, keepdims=True)


def fuzzy_c_regression(
    H: Array,
    y: Array,
    memberships: Array,
    sample_weight: Array | None = None,
    *,
    alpha: float,
    max_iter: int,
    fuzziness: float = 2.0,
    bandwidth: float | None = None,
) -> tuple[Array, Array, Array]:
    """From the starting memberships: the coefficients, the last memberships, and the models' centres in H (eq. 18).

    With a bandwidth σ, each row is also weighted by exp(-cost/2σ²), where its cost is Σᵢuᵢ^m·Eᵢ.
    """
    A, Y = np.column_stack([np.ones(len(H)), H]), y.reshape(len(y), -1)
    ridge = np.diag([0.0] + [alpha] * H.shape[1])
    base = np.ones((len(H), 1)) if sample_weight is None else sample_weight[:, None]
    shares = base * memberships**fuzziness
    for _ in range(max_iter):
        weighted = (A.T * share for share in shares.T)
        coefficients = np.array([np.linalg.solve(AtW @ A + ridge, AtW @ Y) for AtW in weighted])
        errors = np.column_stack([((Y - A @ model) ** 2).sum(axis=1) for model in coefficients])
        memberships = fuzzy_memberships(errors, fuzziness)
        shares = base * memberships**fuzziness
        if bandwidth is not None:
            costs = (memberships**fuzziness * errors).sum(axis=1, keepdims=True)
            shares *= np.exp(-costs / (2 * bandwidth**2))
    centers = shares.T @ H / shares.sum(axis=0)[:, None]
    return coefficients.reshape(-1, A.shape[1], *y.shape[1:]), memberships, centers


def fuzzy_predict(H: Array, coefficients: Array, centers: Array, *, fuzziness: float = 2.0) -> Array:
    """Mix the models by u^m, with u from the squared distances to the centres (eq. 19). The paper does not divide."""
    distances = np.column_stack([((H - center) ** 2).sum(axis=1) for center in centers])
    shares = fuzzy_memberships(distances, fuzziness) ** fuzziness
    outputs = np.stack([model[0] + H @ model[1:] for model in coefficients], axis=1)
    return np.einsum("ki,ki...->k...", shares / shares.sum(axis=1, keepdims=True), outputs)
