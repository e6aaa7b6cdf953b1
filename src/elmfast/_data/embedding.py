"""Categories as a few numbers each, for the models that cannot ask whether two levels are the same."""

from functools import cached_property
from typing import Annotated

import numpy as np

from elmfast._records import Record
from elmfast._types import Array, Indices

_EXACT_LEVELS = 8
_CODE_WIDTH = 4
_PRIMES = 2, 3, 5, 7, 11, 13, 17, 19


def _scattered(codes: Array, width: int) -> Array:
    """Points that fill [0, 1]^width evenly, however many are taken: multiples of square roots of primes, modulo 1."""
    return np.outer(codes + 1, np.sqrt(_PRIMES[:width])) % 1


def _fixed_table(n_levels: int) -> Array:
    if n_levels <= _EXACT_LEVELS:
        points = np.eye(n_levels)[:, int(n_levels == 2) :]
    else:
        points = _scattered(np.arange(n_levels), _CODE_WIDTH)
    return np.vstack([points, points.mean(axis=0)])


class Embedding(Record):
    """A category's code picks a row of its table. The row's first number replaces the code; the rest are appended."""

    columns: Annotated[Indices, "categories?"]
    tables: tuple[Annotated[Array, "* *"], ...]  # each (levels + 1, width): the last row is for an unknown level

    @classmethod
    def fixed(cls, levels: Array) -> "Embedding":
        """From the count of levels in each column, which is 0 for a number."""
        columns = np.flatnonzero(levels)
        return cls(columns, tuple(map(_fixed_table, levels[columns])))

    @cached_property
    def origins(self) -> Indices:
        """The column that each appended one comes from."""
        return np.repeat(self.columns, [table.shape[1] - 1 for table in self.tables])

    def fits(self, levels: Array) -> bool:
        """Whether it has a point for each of these levels."""
        lengths = [len(table) - 1 for table in self.tables if table.size]
        columns_fit = np.array_equal(self.columns, np.flatnonzero(levels)) and len(self.columns) == len(self.tables)
        return columns_fit and lengths == levels[self.columns].tolist()

    def __call__(self, X: Array) -> Array:
        end = X.shape[1]
        rows = np.empty((len(X), end + len(self.origins)))
        rows[:, :end] = X
        for column, table in zip(self.columns, self.tables, strict=True):
            points = table.take(X[:, column].astype(np.intp), axis=0)
            start, end = end, end + table.shape[1] - 1
            rows[:, column], rows[:, start:end] = points[:, 0], points[:, 1:]
        return rows

    def extended(self, levels: Array) -> "Embedding":
        """With a point of its own for each new level, so that a stream can learn it."""
        tables = []
        for table, count in zip(self.tables, levels[self.columns], strict=True):
            new = _scattered(np.arange(len(table) - 1, count), table.shape[1])
            tables.append(np.vstack([table[:-1], new, table[-1]]))
        return Embedding(self.columns, tuple(tables))
