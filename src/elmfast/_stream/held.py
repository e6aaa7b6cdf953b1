"""A stream's first rows, kept until they are enough to choose the features from.

They are raw, with gaps and codes, as the schema is chosen again with the features.
"""

from dataclasses import replace
from typing import Annotated

import numpy as np

from elmfast._data.blocks import Block
from elmfast._data.inputs import raw_rows
from elmfast._data.rows import Rows
from elmfast._invariants import require
from elmfast._records import Record, Sizes
from elmfast._types import Array


def moved(X: Array) -> Array:
    """Whether each row after the first differs from the one before."""
    return ((X[1:] != X[:-1]) & ~(np.isnan(X[1:]) & np.isnan(X[:-1]))).any(axis=1)


class HeldRows(Record):
    n_inputs: Annotated[int, "inputs"]
    seed: int
    blocks: tuple[Annotated[Array, "* inputs+outputs+1", np.float64], ...] = ()  # [X, Y, weight]
    n_stored: int = 0
    count: int = 0  # a run of rows with the same inputs counts once: it says nothing of how they vary
    n_fitted: int = 0  # the count when the features were last chosen

    def check(self, sizes: Sizes) -> None:
        lengths = [len(block) for block in self.blocks]
        require(all(lengths) and 0 <= self.count <= self.n_stored == sum(lengths), "HeldRows miscounts its rows")

    def extended(self, block: Block) -> "HeldRows":
        X, Y, weights = block
        opens = not self.blocks or moved(np.array([self.blocks[-1][-1, : self.n_inputs], X[0]]))[0]
        blocks = (*self.blocks, np.concatenate([X, Y, weights[:, None]], axis=1))
        count = self.count + int(opens) + int(np.count_nonzero(moved(X)))
        return replace(self, blocks=blocks, n_stored=self.n_stored + len(X), count=count)

    def collapsed(self, forgetting: float) -> "HeldRows":
        """Each run as one row of its mean target, weighted so that every ridge solution stays the same."""
        table, d = np.concatenate(self.blocks), self.n_inputs
        table = table[table[:, -1] > 0]
        opens = np.concatenate([[True], moved(table[:, :d])])
        # Each row that goes would have aged all the rows before it.
        weights = table[:, -1] * forgetting ** (np.count_nonzero(~opens) - np.cumsum(~opens))
        starts = np.flatnonzero(opens)
        runs, totals = table[starts], np.add.reduceat(weights, starts)
        sums = np.add.reduceat(table[:, d:-1] * weights[:, None], starts)
        np.divide(sums, totals[:, None], out=runs[:, d:-1], where=totals[:, None] > 0)
        runs[:, -1] = totals
        return replace(self, blocks=(runs,), n_stored=len(runs))

    def rows(self) -> Rows:
        table = np.concatenate(self.blocks)
        return raw_rows(Block(table[:, : self.n_inputs], table[:, self.n_inputs : -1], table[:, -1].copy()))
