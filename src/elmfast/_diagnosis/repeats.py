"""Rows that say the same thing twice, which would otherwise predict each other."""

from typing import NamedTuple

import numpy as np

from elmfast._data.blocks import Block
from elmfast._stages.core import Dense, Scale
from elmfast._types import Indices


class Distinct(NamedTuple):
    first: Indices  # ascending: where each distinct row first stands
    of_row: Indices  # each row's position in `first`
    rank: Indices  # each distinct row's place in an order that depends on the values alone


def find_distinct(block: Block, scale: Scale) -> Distinct:
    """Equal rows meet when sorted along a direction that no lattice of values is orthogonal to."""
    direction = np.sin(np.cumsum(scale.factor != 0) ** 2.0)
    key = Dense(direction[:, None], np.zeros(1))(scale(block.X))[:, 0]
    order = np.lexsort([*block.Y.T[::-1], key])
    before, after = order[:-1], order[1:]
    same = key[before] == key[after]
    tied = np.flatnonzero(same)
    for values in (block.Y, block.X[:, scale.factor != 0] if len(tied) else block.X):
        same[tied] &= (values[before[tied]] == values[after[tied]]).all(axis=1)
    opens = np.concatenate([[True], ~same])
    rank = np.argsort(order[opens])
    of_row = np.empty(len(key), np.intp)
    of_row[order] = np.argsort(rank)[np.cumsum(opens) - 1]
    return Distinct(order[opens][rank], of_row, rank)


def merge_repeats(block: Block, distinct: Distinct) -> Block:
    """Each distinct row once, with the summed weight."""
    weights = np.bincount(distinct.of_row, block.weights)
    return Block(block.X[distinct.first], block.Y[distinct.first], weights)
