"""Categories as a few numbers each, for the models that cannot ask whether two levels are the same.

A small category is one-hot. A large one gets a fixed point for each level, which tells the levels apart, and in a
schema also each level's effect on the target (see `effects`). Either way a row costs one look-up.
"""

from collections.abc import Callable
from functools import cached_property
from itertools import count, islice
from typing import Annotated

import numpy as np

from elmfast._ext.columns import Recoder
from elmfast._records import Record
from elmfast._types import NO_INDICES, Array, Indices

EXACT_LEVELS = 32  # up to so many are one-hot
_CODE_WIDTH = 8


def _scattered(codes: Array, width: int) -> Array:
    """Points that fill [0, 1]^width evenly, however many are taken: multiples of square roots of primes, modulo 1."""
    primes = islice((n for n in count(2) if all(n % factor for factor in range(2, n))), width)
    return np.outer(codes + 1, np.sqrt(list(primes))) % 1


def _fixed_table(n_levels: int, with_room: bool) -> Array:
    if n_levels <= EXACT_LEVELS:
        points = np.eye(n_levels)[:, int(n_levels == 2) :]
    else:
        points = _scattered(np.arange(n_levels), _CODE_WIDTH)
    if with_room and n_levels <= 2:
        points = np.pad(points, ((0, 0), (0, 2)))
    return np.vstack([points, points.mean(axis=0)])


def _grown(table: Array, n_levels: int) -> Array:
    """New levels are scattered about the unknown one, as widely as the old ones are. Their effects start at 0."""
    offsets = _scattered(np.arange(len(table) - 1, n_levels), table.shape[1]) - 0.5
    deviation = table.std(axis=0)
    spread = np.sqrt(12) * np.where(deviation, deviation * (table[-1] != 0), 1)
    return np.vstack([table[:-1], table[-1] + offsets * spread, table[-1]])


class Embedding(Record):
    """A category's code picks a row of its table. The row's first number replaces the code; the rest are appended."""

    columns: Annotated[Indices, "categories?"]
    tables: tuple[Annotated[Array, "* *"], ...]  # each (levels + 1, width): the last row is for an unknown level

    @classmethod
    def fixed(cls, levels: Array, with_room: bool = False) -> "Embedding":
        """From the count of levels in each column, which is 0 for a number.

        `with_room` adds columns of zeros where one column could not keep new levels apart from the old ones.
        """
        columns = np.flatnonzero(levels)
        return cls(columns, tuple(_fixed_table(n_levels, with_room) for n_levels in levels[columns]))

    @cached_property
    def origins(self) -> Indices:
        """The column that each appended one comes from."""
        return np.repeat(self.columns, [table.shape[1] - 1 for table in self.tables])

    def fits(self, levels: Array) -> bool:
        """Whether it has a point for each of these levels."""
        lengths = [len(table) - 1 for table in self.tables if table.size]
        columns_fit = np.array_equal(self.columns, np.flatnonzero(levels)) and len(self.columns) == len(self.tables)
        return columns_fit and lengths == levels[self.columns].tolist()

    @cached_property
    def by_column(self) -> dict[int, Array]:
        return dict(zip(self.columns.tolist(), self.tables, strict=True))

    def with_effects(self, columns: Indices, effects: list[Array]) -> tuple["Embedding", Indices]:
        """With more numbers at the end of these categories' tables. Also gives their places among the appended."""
        tables = dict(self.by_column)
        for k, added in zip(columns, effects, strict=True):
            tables[k] = np.hstack([tables[k], added])
        embedding = Embedding(self.columns, tuple(tables.values()))
        return embedding, np.concatenate([np.flatnonzero(embedding.origins == k)[_CODE_WIDTH - 1 :] for k in columns])

    def extended(self, levels: Array) -> "Embedding":
        """With a point of its own for each new level, so that a stream can learn it."""
        known, columns = self.by_column, np.flatnonzero(levels)
        return Embedding(columns, tuple(_grown(known.get(k, np.zeros((1, 1))), levels[k]) for k in columns.tolist()))


def with_fixed_points(levels: Array, stage: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """The stage, whose outputs hold codes of so many levels, followed by the fixed embedding of those codes."""
    if not levels.any():
        return stage
    limit = np.full(len(levels), np.inf)
    recoder = Recoder(limit * np.nan, -limit, limit, NO_INDICES, levels, Embedding.fixed(levels).by_column)
    return lambda X: recoder(stage(X))[0]
