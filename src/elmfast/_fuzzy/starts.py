"""Ways to deal the rows out to the models before the loop runs. The start decides which optimum it finds.

Each start is one label per row: its model, or -1 for none.
"""

from collections.abc import Iterator
from itertools import cycle

import numpy as np

from elmfast._ext import linalg
from elmfast._solvers.factor import spectrum
from elmfast._types import Array, Indices


def signed_residuals(Z: Array, Y: Array, coefficients: Array, weights: Array) -> Array:
    """One model's signed residuals, along the direction in which several targets' vary most."""
    residuals = Y - coefficients[:, 0] - linalg.matmul(Z, coefficients[:, 1:].T)
    if Y.shape[1] == 1:
        return residuals[:, 0]
    vectors = spectrum(linalg.syrk((residuals * np.sqrt(weights)[:, None]).T))[1]
    return (
        np.einsum("kt,t->k", residuals, vectors[-1] * np.sign(vectors[-1].sum())) if len(vectors) else residuals[:, 0]
    )


def bands(values: Array, weights: Array, n_models: int) -> Indices:
    """Equal weights of rows, from the lowest values to the highest. Equal values stay together."""
    _, level = np.unique(values, return_inverse=True)
    held = np.bincount(level, weights)
    middles = (np.cumsum(held) - held / 2) / held.sum()
    return np.minimum((n_models * middles + 1e-9).astype(np.intp), n_models - 1)[level]


def _distances(points: Array, row: int) -> Array:
    offsets = points - points[row]
    return np.einsum("ij,ij->i", offsets, offsets)


def random_starts(
    U: Array, Y: Array, weights: Array, n_models: int, n_columns: int, rng: np.random.Generator
) -> Iterator[Indices]:
    """Endless starts of four kinds in turn, from the standardised inputs U and the targets."""
    n_rows = len(U)
    # Unequal weights break most ties between rows on a grid, which rounding would otherwise decide.
    points = np.hstack([U / np.sqrt(U.shape[1]), Y / np.sqrt(Y.shape[1])]) * rng.uniform(
        1, 1.1, U.shape[1] + Y.shape[1]
    )
    inputs = cycle(rng.permutation(U.shape[1]))
    few = max(1, min(n_columns + 2, n_rows // (2 * n_models)))
    while True:
        # Regimes that are regions of the inputs and the targets.
        yield np.argmin([_distances(points, row) for row in rng.integers(n_rows, size=n_models)], axis=0)
        # Models that each pass through a handful of rows.
        labels = np.full(n_rows, -1)
        chosen = rng.permutation(n_rows)[: few * n_models]
        labels[chosen] = np.arange(len(chosen)) % n_models
        yield labels
        # Phases along one input.
        yield bands(U[:, next(inputs)], weights, n_models)
        # Models that each begin on one small patch, and grow along whichever curve it lies on.
        labels = np.full(n_rows, -1)
        for model, row in enumerate(rng.integers(n_rows, size=n_models)):
            labels[np.argsort(_distances(points, row))[: max(few, n_rows // (8 * n_models))]] = model
        yield labels


def exchanges(U: Array, errors: Array, count: int, rng: np.random.Generator) -> Iterator[Indices]:
    """Swap two models' rows beyond a place where they meet: two curves that bounce off each other then cross."""
    ranked = np.argsort(errors, axis=1)
    labels, second = ranked[:, 0], ranked[:, 1]
    gaps = errors[np.arange(len(U)), second]
    pairs = np.minimum(labels, second) * errors.shape[1] + np.maximum(labels, second)
    for _ in range(count):
        row = int(gaps.argmin())
        # True crossings are the closest meetings, and would take every turn.
        around = np.argsort(_distances(U, row))[: 1 + len(U) // 6]
        gaps[around[pairs[around] == pairs[row]]] = np.inf
        column = U[:, rng.integers(U.shape[1])]
        swapped = np.arange(errors.shape[1])
        swapped[[labels[row], second[row]]] = second[row], labels[row]
        yield np.where(column > column[row], swapped[labels], labels)


def additions(Z: Array, Y: Array, weights: Array, coefficients: Array, errors: Array) -> Iterator[Indices]:
    """Starts with one more model: on the worst-fitted rows, or on the upper half of one of the two worst models."""
    new, labels, least = len(coefficients), errors.argmin(axis=1), errors.min(axis=1)
    yield np.where(bands(least, np.ones(len(least)), 2 * new + 2) > 2 * new, new, labels)
    for model in np.argsort(-np.bincount(labels, weights * least, new))[:2]:
        own = labels == model
        yield np.where(own & (signed_residuals(Z, Y, coefficients[model], weights * own) > 0), new, labels)
