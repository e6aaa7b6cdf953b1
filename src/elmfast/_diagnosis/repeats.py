"""Rows that say the same thing twice, which would otherwise predict each other."""

from typing import NamedTuple

import numpy as np

from elmfast._data.blocks import GLIMPSE_ROWS, Block, thinned
from elmfast._stages.core import Dense, Scale
from elmfast._types import Array, Indices

_NEAR_ENOUGH = 0.03  # the twins that chance would give, over those that there are


class Distinct(NamedTuple):
    first: Indices  # ascending: where each distinct row first stands
    of_row: Indices  # each row's position in `first`
    ordered: Indices  # the same rows as `first`, in an order that depends on their values alone
    key: Array  # of their inputs


def order_by_values(block: Block, scale: Scale) -> tuple[Indices, Array]:
    """An order of the rows that does not depend on the table's, and each row's key.

    Equal rows meet in it, as they are sorted along a direction that no lattice of values is orthogonal to.
    """
    direction = np.sin(np.cumsum(scale.factor != 0) ** 2.0)
    key = Dense(direction[:, None], np.zeros(1))(scale(block.X))[:, 0]
    order = np.argsort(key)
    ties = np.diff(key[order], prepend=np.nan, append=np.nan) == 0
    rows = np.sort(order[tied := ties[:-1] | ties[1:]])
    order[tied] = rows[np.lexsort([*block.Y[rows].T[::-1], key[rows]])]
    return order, key


def find_distinct(block: Block, scale: Scale) -> Distinct:
    order, key = order_by_values(block, scale)
    before, after, same = order[:-1], order[1:], np.diff(key[order]) == 0
    tied = np.flatnonzero(same)
    for values, used in ((block.Y, slice(None)), (block.X, scale.factor != 0)):
        same[tied] &= (values[before[tied]] == values[after[tied]])[:, used].all(axis=1)
    opens, of_row = np.concatenate([[True], ~same]), np.empty(len(key), np.intp)
    first = np.sort(ordered := order[opens])
    of_row[first] = np.arange(len(first))
    of_row[order] = of_row[ordered][np.cumsum(opens) - 1]
    return Distinct(first, of_row, ordered, key[first])


def repeat_by_chance(block: Block, distinct: Distinct) -> bool:
    """Whether the repeats of these distinct rows are the data, as among a few categories, and not copies.

    If the columns were independent, a row would have the table's length times the shares of its values as twins. Those
    shares are taken among the other rows, or copies would vouch for themselves. Columns do depend on each other, so
    this need only come near the count that the usual repeated row has.
    """
    counts = np.bincount(distinct.of_row)
    n, repeated = counts.sum(), thinned(np.flatnonzero(counts > 1), GLIMPSE_ROWS)
    if len(counts) ** 2 <= n:
        return True

    def others_alike(column: Array) -> Array:
        ordered, values = np.sort(column[distinct.of_row]), column[repeated]
        return ordered.searchsorted(values, "right") - ordered.searchsorted(values) - counts[repeated]

    mixture = (block.Y * np.sin(np.arange(1.0, 1 + block.Y.shape[1]) ** 2)).sum(axis=1)
    of_inputs, of_targets = np.ones(len(repeated)), others_alike(mixture) / n
    for column in block.X.T:
        if not (of_inputs := of_inputs * others_alike(column) / n).any():
            return False
    # Rows of the same inputs and another target show how often the inputs meet, however they depend on each other.
    expected = np.maximum(n * of_inputs, others_alike(distinct.key)) * of_targets
    return bool(np.median(expected / (counts[repeated] - 1)) > _NEAR_ENOUGH)


def merge_repeats(block: Block, distinct: Distinct) -> Block:
    """Each distinct row once, with the summed weight."""
    weights = np.bincount(distinct.of_row, block.weights)
    return Block(block.X[distinct.first], block.Y[distinct.first], weights)
