"""The compiled trees, against plain NumPy and scikit-learn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.tree import DecisionTreeRegressor

from elmfast._data.blocks import Block
from elmfast._ext.boosting import BINS, DEPTH, GROUP, grow
from elmfast._partners.boosting import Grower
from elmfast._stages.trees import Trees
from elmfast._threads import use_threads

N_BINS = np.array([BINS, 17, -9, 2])  # the third column is a category
RATE, RIDGE = 0.3, 2.0


def answers(bins, column, cut):
    return bins[column] == cut if N_BINS[column] < 0 else bins[column] > cut


def plain_trees(bins, targets, weights, start, chosen, of_classes):
    """Every question is tried."""
    questions = [(column, cut) for column, count in enumerate(np.abs(N_BINS)) for cut in range(count - 1)]
    scores, asked, leaves = np.tile(start[:, None], bins.shape[1]), [], []

    def sums(leaf, target, fitted):
        curvature = fitted * (1 - fitted) if of_classes else 1
        return [np.bincount(leaf, weights * each, 2**DEPTH) for each in (target - fitted, curvature)]

    for outputs in chosen:
        fitted, leaf = softmax(scores, axis=0) if of_classes else scores, np.zeros(bins.shape[1], int)
        summed = targets[outputs].sum(axis=0), fitted[outputs].sum(axis=0)
        for _ in range(DEPTH):
            pulls, curvatures = np.moveaxis(
                [sums(2 * leaf + answers(bins, *each), *summed) for each in questions], 1, 0
            )
            best, gains = 0, (pulls**2 / (curvatures + RIDGE)).sum(axis=1)
            for number, gain in enumerate(gains):
                best = number if gain > 1.0001 * gains[best] else best
            asked.append(questions[best])
            leaf = 2 * leaf + answers(bins, *asked[-1])
        pulls, curvatures = np.moveaxis([sums(leaf, *each) for each in zip(targets, fitted, strict=True)], 1, 0)
        leaves.append((RATE * pulls / (curvatures + RIDGE)).T)
        scores = scores + leaves[-1][leaf].T
    return *np.reshape(asked, (-1, DEPTH, 2)).transpose(2, 0, 1), np.array(leaves)


@pytest.mark.parametrize(("n_outputs", "of_classes"), [(1, False), (3, False), (2, True), (3, True)])
def test_growing(isa, n_outputs, of_classes):
    rng = np.random.default_rng(n_outputs)
    bins, weights = rng.integers(np.abs(N_BINS)[:, None], size=(4, 333)), rng.uniform(0.5, 2, 333)
    targets = rng.normal(size=(n_outputs, 4)) @ [bins[0] > 200, bins[1] / 8, bins[2] == 3, bins[3]]
    targets += rng.normal(size=targets.shape)
    targets = 1.0 * (targets == targets.max(axis=0)) if of_classes else targets
    start, chosen = rng.normal(size=n_outputs) / 3, np.eye(n_outputs, dtype=bool)[np.arange(3) % n_outputs]
    candidates = np.tile(np.arange(GROUP), (3, DEPTH, 1))
    columns, cuts, leaves = grow(bins, N_BINS, targets, weights, start, candidates, chosen, RATE, RIDGE, of_classes)
    expected = plain_trees(bins, targets, weights, start, chosen, of_classes)
    assert_array_equal([columns, cuts], expected[:2])
    assert_allclose(leaves, expected[2], atol=1e-5)


def test_a_bin_beyond_its_count_is_refused():
    one, candidates = np.ones((1, 5)), np.zeros((1, DEPTH, GROUP), int)
    with pytest.raises(ValueError, match="bins within their counts"):
        grow(3 * one, [3], one, one[0], np.zeros(1), candidates, [[True]], RATE, RIDGE, False)


@pytest.mark.parametrize("n_rows", [1, 7, 64, 65, 5000])
@pytest.mark.parametrize("n_outputs", [1, 3])
def test_predicting(isa, n_rows, n_outputs):
    rng = np.random.default_rng(n_rows)
    X, columns = rng.integers(-3, 4, (n_rows, 6)) * 1.0, rng.integers(5, size=(40, DEPTH))
    bounds, leaves = np.sort(rng.integers(-3, 4, (40, DEPTH, 2))) * 1.0, rng.normal(size=(40, 2**DEPTH, n_outputs))
    reached = ((bounds[..., 0] < X[:, columns]) & (X[:, columns] <= bounds[..., 1])) @ 2 ** np.arange(DEPTH)[::-1]
    with use_threads(2):
        assert_allclose(Trees(columns, bounds, leaves)(X), leaves[np.arange(40), reached].sum(axis=1), atol=1e-12)


def test_the_first_question_is_scikit_learns_and_the_sum_reaches_the_rule():
    rng = np.random.default_rng(0)
    X = np.c_[rng.integers(50, size=(2000, 2)), rng.integers(6, size=2000)] * 1.0
    y = 100.0 + 5 * (X[:, 1] > 30) + 2 * (X[:, 2] == 3) * (X[:, 0] > 10)
    trees = Grower(Block.even(X, y[:, None]), np.arange(3), np.arange(3) == 2, False)(np.arange(2000), 60, 0)
    stump = DecisionTreeRegressor(max_depth=1).fit(X, y).tree_
    assert trees.columns[0, 0] == stump.feature[0]
    assert trees.bounds[0, 0, 0] == pytest.approx(stump.threshold[0], abs=0.02)
    assert_allclose(trees(X)[:, 0], y, atol=0.05)
