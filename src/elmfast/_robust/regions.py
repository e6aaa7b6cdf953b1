"""The regions of the inputs in which some quantity runs larger: the size of the errors, or the share of suspect rows.

A regression tree that splits only where the evidence is beyond chance, so that it is one leaf on most tables. Sizes
are replaced by their Savage scores, the expected order statistics of an exponential sample, so no wild value decides a
split. The evidence for a split is the Poisson log likelihood ratio of two means against one.
"""

from collections.abc import Callable
from typing import Annotated

import numpy as np

from elmfast._data.blocks import MOST_COLUMNS, thinned
from elmfast._invariants import require
from elmfast._numbers import TINY
from elmfast._records import Record, Sizes
from elmfast._types import Array, Indices

_BEYOND_CHANCE = 6.0  # a log likelihood ratio, on top of the logarithm of the number of features


class Regions(Record):
    """Node k sends a row to node `left[k]`, or to the one after it if its feature exceeds the threshold."""

    features: Annotated[Indices, "nodes", "[0, inputs]"]  # in a model, its inputs and then a prediction
    thresholds: Annotated[Array, "nodes"]
    left: Annotated[Indices, "nodes"]  # 0 at a leaf
    values: Annotated[Array, "nodes"]

    def check(self, sizes: Sizes) -> None:
        leads_on = (self.left == 0) | ((self.left > np.arange(len(self.left))) & (self.left < len(self.left) - 1))
        require(leads_on.all(), "Regions.left does not lead to leaves")

    def __call__(self, features: Array) -> Array:
        nodes, moving = np.zeros(len(features), np.intp), np.arange(len(features))
        while len(moving := moving[self.left[nodes[moving]] > 0]):
            at = nodes[moving]
            nodes[moving] = self.left[at] + (features[moving, self.features[at]] > self.thresholds[at])
        return self.values[nodes]


def _savage_scores(sizes: Array) -> Array:
    scores = np.empty(len(sizes))
    scores[np.argsort(sizes, kind="stable")] = np.cumsum(1 / np.arange(len(sizes), 0, -1))
    return scores


def independent_share(scores: Array) -> float:
    """Of rows in time order: a run of large errors is one event, however long it lasts."""
    centered = scores - scores.mean()
    correlation = max(centered[1:] @ centered[:-1] / (centered @ centered or 1), 0)
    return float((1 - correlation) / (1 + correlation))


def _best_split(ordered: Array, scores: Array, fewest: int) -> tuple[float, int, int]:
    """Both arrays are (features, rows), sorted by the feature. Gives the evidence, the feature and the rows below."""
    n, sums = scores.shape[1], np.cumsum(scores, axis=1)
    total, below, counts = sums[0, -1], sums[:, fewest - 1 : n - fewest], np.arange(fewest, n - fewest + 1)
    above = np.maximum(total - below, 0)
    evidence = below * np.log(below / counts + TINY) + above * np.log(above / (n - counts) + TINY)
    evidence[ordered[:, fewest - 1 : n - fewest] == ordered[:, fewest : n - fewest + 1]] = -np.inf
    feature, place = np.unravel_index(evidence.argmax(), evidence.shape)
    return float(evidence[feature, place] - total * np.log(total / n + TINY)), int(feature), int(counts[place])


def find_regions(
    features: Array, values: Array, leaf_value: Callable[[Array], float], fewest: int, in_time: bool
) -> Regions:
    """`values` are sizes, or True for the suspects. A region holds at least `fewest` rows."""
    numbers = np.arange(features.shape[1])
    looked_at = np.union1d(thinned(numbers[::-1], MOST_COLUMNS), numbers[-4:])  # the callers' own features stand last
    columns = np.ascontiguousarray(features.T[looked_at])
    score = (lambda flags: 1.0 * flags) if values.dtype == bool else _savage_scores
    needed = (_BEYOND_CHANCE + np.log(len(columns))) / (independent_share(score(values)) if in_time else 1)
    orders, nodes, scores = [np.argsort(columns, axis=1)], [], np.empty(len(values))
    for order in orders:  # each node's rows, sorted by each feature. The list grows as nodes split
        rows, evidence = np.sort(order[0]), 0.0
        if len(rows) >= 2 * fewest:
            scores[rows], ordered = score(values[rows]), np.take_along_axis(columns, order, axis=1)
            evidence, feature, count = _best_split(ordered, scores[order], fewest)
        if evidence < needed:
            nodes.append((0, 0.0, 0, float(leaf_value(values[rows]))))
            continue
        nodes.append((int(looked_at[feature]), ordered[feature, count - 1 : count + 1].mean(), len(orders), 0.0))
        is_below = (columns[feature] <= ordered[feature, count - 1])[order]
        orders += [order[side].reshape(len(order), -1) for side in (is_below, ~is_below)]
    return Regions(*map(np.array, zip(*nodes, strict=True)))
