"""What each level of a large category adds to the target, beyond what the other columns explain linearly.

The levels are random effects. With w the variance within a level and b that between levels, both from the analysis of
variance, a level of n rows gets the sum of its residuals over n + w/b. So a rare level is shrunk to 0, as are all the
levels of a category that says nothing.

A training row must not be told an effect that holds its own target, or held-out errors would flatter. So it gets the
effect from the other folds of the rows. There are few folds: with many, the effect within a level falls as the row's
own target rises, and a model that knows the level reads the target from it.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from elmfast._data.blocks import MOST_TARGETS, N_FOLDS, Block
from elmfast._data.rows import Rows
from elmfast._data.summary import Summary
from elmfast._numbers import LOOSE_TIE, ROUNDING, TRACE
from elmfast._types import Array, Indices

_SWEEPS = 10
# A bad lab value must not carry its level. So a target is clipped at a multiple of its range without the two tails.
_CLIPPED_AT, _TAIL = 3.0, 1 / 6


class Effects(NamedTuple):
    of_levels: list[Array]  # for each category, (levels + 1, effects); the last row, of an unknown level, is 0
    of_rows: Array  # (rows, categories·effects), each from the other folds


class _Category(NamedTuple):
    codes: Indices
    n_levels: int
    weights: Array

    def sums(self, residuals: Array) -> tuple[Array, Array]:
        """By level: of the weights, and of the weighted residuals."""
        total = partial(np.bincount, self.codes, minlength=self.n_levels + 1)
        return total(self.weights)[:, None], np.array([total(self.weights * each) for each in residuals.T]).T

    def shrinkage(self, residuals: Array) -> Array:
        """w/b for each target: infinite if the levels differ no more than by chance."""
        (counts, sums), weight = self.sums(residuals), self.weights.sum()
        explained, n_seen = (np.square(sums) / np.where(counts, counts, 1)).sum(axis=0), np.count_nonzero(counts)
        total = np.einsum("i,ij,ij->j", self.weights, residuals, residuals)
        n_free = np.count_nonzero(self.weights) - n_seen
        within = np.maximum(total - explained, LOOSE_TIE * total) / n_free if n_free else total
        between = (explained - n_seen * within) / weight
        return np.divide(within, between, out=np.full(len(total), np.inf), where=between > ROUNDING)

    def effects(self, residuals: Array, shrinkage: Array) -> Array:
        counts, sums = self.sums(residuals)
        return sums / (counts + shrinkage)


def _backfit(categories: list[_Category], residuals: Array, effects: Array) -> None:
    """One sweep: each category's (rows, targets) slice of `effects` is fitted to what the others leave."""
    for category, own in zip(categories, effects, strict=True):
        left = residuals - effects.sum(axis=0) + own
        own[:] = category.effects(left, category.shrinkage(left))[category.codes]


def _categories(codes: Array, levels: Array, weights: Array) -> list[_Category]:
    """An unknown code, -1, becomes the last."""
    return [_Category(each.astype(np.intp) % (n + 1), n, weights) for each, n in zip(codes.T, levels, strict=True)]


def _target_map(Y: Array, weights: Array) -> Callable[[Array], Array]:
    """To a few targets without wild values, each of mean 0 and deviation 1."""
    lower, upper = np.quantile(Y, [_TAIL, 1 - _TAIL], axis=0)
    margin = np.where(upper > lower, _CLIPPED_AT * (upper - lower), np.inf)
    limits = lower - margin, upper + margin
    summary = Summary.of(clipped := Y.clip(*limits), weights)
    axes = np.diag(summary.inverse_deviation)
    if Y.shape[1] > MOST_TARGETS:
        scaled = (clipped - summary.mean) * summary.inverse_deviation * np.sqrt(weights)[:, None]
        axes = axes @ np.linalg.svd(scaled, full_matrices=False)[2][:MOST_TARGETS].T
    return lambda targets: (targets.clip(*limits) - summary.mean) @ axes


def _describer(sample: Block, columns: Indices, levels: Array) -> Callable[[Block], Array]:
    """Gives each row's codes, its residuals from a linear model, and a number that tells it apart in any units.

    The linear model is fitted in turn with the effects, so that neither takes the other's share.
    """
    X, Y, weights = sample
    targets, summary = _target_map(Y, weights), Summary.of(X, weights)
    factor = summary.inverse_deviation
    factor[columns] = 0
    Z, Y = (X - summary.mean) * factor, targets(Y)
    weighted = Z.T * weights
    root = cho_factor(weighted @ Z + TRACE * weights.sum() * np.eye(len(factor)))
    categories, effects = _categories(X[:, columns], levels, weights), np.zeros((len(columns), *Y.shape))
    for _ in range(_SWEEPS):
        slopes = cho_solve(root, weighted @ (Y - effects.sum(axis=0)))
        _backfit(categories, Y - Z @ slopes, effects)
    slopes = np.column_stack([slopes, np.cos(np.cumsum(factor != 0))]) * factor[:, None]

    def describe(block: Block) -> Array:
        linear = np.einsum("ij,jk->ik", block.X - summary.mean, slopes)  # rounds equal rows alike, as BLAS may not
        return np.column_stack([block.X[:, columns], targets(block.Y) - linear[:, :-1], linear[:, -1]])

    return describe


def _deal(codes: Array, keys: Array, residuals: Array) -> Indices:
    """Each level's rows go to the folds in turn, in an order that depends on neither the table's nor the targets'."""
    order = np.lexsort((keys, *codes.T))
    same_levels = (np.diff(codes[order], axis=0) == 0).all(axis=1)
    same_inputs = same_levels & (np.diff(keys[order]) == 0)
    copies = same_inputs & (np.diff(residuals[order], axis=0) == 0).all(axis=1)
    if (same_levels != same_inputs).any() and copies.sum() >= 0.9 * same_inputs.sum():
        turns = np.cumsum(np.append(0, ~same_inputs))  # rows that were entered twice stay together
    else:  # the inputs do not tell the rows apart, and the table may be sorted by target
        turns = np.random.default_rng(0).integers(N_FOLDS, size=len(order))
    return turns[np.argsort(order)] % N_FOLDS


def level_effects(rows: Rows, sample: Block, columns: Indices, levels: Array, groups: Indices | None) -> Effects:
    """`columns` of the rows hold codes, of so many `levels`. Rows of one group share a fold."""
    table, weights = rows.map_rows(_describer(sample, columns, levels)), rows.weights
    codes, residuals, keys = table[:, : len(columns)], table[:, len(columns) : -1], table[:, -1]
    categories, effects = _categories(codes, levels, weights), np.zeros((len(columns), *residuals.shape))
    for _ in range(_SWEEPS if len(columns) > 1 else 0):
        _backfit(categories, residuals, effects)
    folds, counted = np.zeros(rows.n_rows, np.intp), weights > 0
    folds[counted] = _deal(codes[counted], keys[counted], residuals[counted]) if groups is None else groups[counted]
    of_levels, of_rows, total = [], np.empty(effects.shape), effects.sum(axis=0)
    for category, own, told in zip(categories, effects, of_rows, strict=True):
        left = residuals - total + own
        shrinkage = category.shrinkage(left)
        of_levels.append(category.effects(left, shrinkage))
        for held_out in np.arange(N_FOLDS)[:, None] == folds % N_FOLDS:
            others = category._replace(weights=weights * ~held_out)
            told[held_out] = others.effects(left, shrinkage)[category.codes[held_out]]
    return Effects(of_levels, np.hstack(list(of_rows)))
