"""From the arguments of `fit` to its rows."""

from typing import Any

import numpy as np

from elmfast._data.blocks import Block, unless_even
from elmfast._data.cells import Cells, in_memory, is_dask
from elmfast._data.field import sight
from elmfast._data.rows import Rows, read_sample_weight
from elmfast._data.tables import Numbers, Table
from elmfast._data.vocabulary import Vocabulary
from elmfast._types import Indices


def read_groups(groups: Any, n_rows: int) -> Indices | None:
    """A number for each group, from 0."""
    if groups is None:
        return None
    labels = np.asarray(in_memory(groups))
    if labels.shape != (n_rows,):
        raise ValueError(f"groups must have one label for each of the {n_rows} rows, but its shape is {labels.shape}.")
    return np.unique(labels.astype(str) if labels.dtype == object else labels, return_inverse=True)[1]


def raw_rows(block: Block) -> Rows:
    """Of a vocabulary's numbers that were kept, gaps and all."""
    return Rows(Numbers(Cells(block.X, "X")), np.ascontiguousarray(block.Y), block.weights)


def read_raw(X: Any, y: Any, sample_weight: Any) -> tuple[Rows, Vocabulary]:
    """The rows hold the vocabulary's numbers, gaps and all. The arguments must be in one order: see `pairing`."""
    if is_dask(X):
        from elmfast._data.dask_rows import DaskRows

        return (lazy := DaskRows(X, y, sample_weight)), lazy.vocabulary
    cells, targets = Cells(X, "X"), Table(in_memory(y), "y")
    weights, vocabulary = read_sample_weight(sample_weight, cells.shape[0]), Vocabulary(cells.shape[1])
    if cells.grid is None:
        sightings = [sight(each, unless_even(weights)) for each in cells.columns]
        vocabulary = Vocabulary.of(sightings, cells.labels)
    return Rows(vocabulary.read(cells), targets, weights), vocabulary
