"""Rows in Dask arrays and frames. Each task treats its chunk as an ordinary table, on one thread.

Nothing is scattered, so the scheduler can always recompute what a lost worker held.
"""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial, reduce
from itertools import pairwise
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed, delayed

from elmfast._data.cells import Cells, check_shape, column_names, describe_column, in_memory, is_dask
from elmfast._data.encoded import EncodedTable, RawTable, Told
from elmfast._data.field import Sighting, sight
from elmfast._data.rows import Block, Result, Rows, TableRows
from elmfast._data.schema import Schema
from elmfast._data.tables import Table, read_sample_weight
from elmfast._data.vocabulary import Vocabulary
from elmfast._progress import is_watched, progress
from elmfast._threads import use_threads
from elmfast._types import Array, Indices

_FAN_IN = 4
_MOST_TICKS = 64  # of a progress bar, each of which keeps a partial result in memory


def _shared(value: Any) -> Delayed:
    """One node of the graph, however many tasks use it."""
    return delayed(value, traverse=False)


class DaskTable:
    """The chunks of a collection, each as wide as the table. Their lengths are NaN until `count_rows`."""

    def __init__(self, data: Any, name: str, allow_1d: bool = False, optimised: bool = True) -> None:
        if not hasattr(data, "ndim"):
            raise TypeError(f"{name} must be a Dask array, DataFrame or Series, not a {type(data).__name__}.")
        self.name, self.is_1d = name, data.ndim == 1
        if isinstance(data, da.Array):
            check_shape(data.shape, name, allow_1d)
            self.n_columns, self.lengths = 1 if self.is_1d else data.shape[1], list(data.chunks[0])
            whole_rows = data if self.is_1d or data.numblocks[1] == 1 else data.rechunk({1: -1})
            self.chunks = list(whole_rows.to_delayed(optimised).ravel())
        else:
            self.n_columns, self.chunks = 1 if self.is_1d else len(data.columns), data.to_delayed(optimised)
            check_shape((np.nan, self.n_columns)[: data.ndim], name, allow_1d)
            self.lengths = [np.nan] * len(self.chunks)

    def count_rows(self) -> None:
        if np.isnan(self.lengths).any():
            self.lengths = list(dask.compute(*map(delayed(len), self.chunks)))
        self.starts = np.cumsum([0, *self.lengths])
        check_shape((int(self.starts[-1]), self.n_columns), self.name)

    def between(self, start: int, stop: int) -> Delayed:
        """These rows as a float64 array, however they are chunked."""
        first, last = np.searchsorted(self.starts, [start, stop - 1], side="right") - 1
        parts = [
            delayed(_read_span)(self.chunks[i], self.name, int(self.starts[i]), start, stop)
            for i in range(first, last + 1)
            if self.lengths[i]
        ]
        return parts[0] if len(parts) == 1 else delayed(np.vstack)(parts)

    def map_lazily(self, function: Callable[..., Array], schema: Schema, with_unseen: bool) -> da.Array:
        """`EncodedTable.apply`, as a Dask array with the same row chunks."""
        empty = function(np.zeros((1, schema.n_encoded)), *[None] * with_unseen)[:0]
        task = _shared(partial(_map_chunk, function, schema, with_unseen, empty))
        parts = [
            da.from_delayed(
                delayed(_call)(task, chunk, f"chunk {i} of {self.name}"), (n, *empty.shape[1:]), empty.dtype
            )
            for i, (chunk, n) in enumerate(zip(self.chunks, self.lengths, strict=True))
        ]
        return da.concatenate(parts)


def _call(function: Callable[..., Result], *arguments: Any) -> Result:
    with use_threads(1):
        return function(*arguments)


def _read_span(chunk: Any, name: str, first_row: int, start: int, stop: int) -> Array:
    return Table(chunk, name, allow_1d=True, first_row=first_row).read(
        slice(max(start - first_row, 0), stop - first_row)
    )


def _map_chunk(
    function: Callable[..., Array], schema: Schema, with_unseen: bool, empty: Array, chunk: Any, name: str
) -> Array:
    return EncodedTable.of(chunk, schema, name).apply(function, with_unseen) if chunk.shape[0] else empty


def _sight_chunk(chunk: Any, weights: Array | None) -> list[Sighting]:
    return [sight(column, weights) for column in Cells(chunk, "X").columns]


def _raw_table(vocabulary: Vocabulary, cells: Cells, _told: None) -> Table:
    return RawTable(vocabulary.read(cells))


def _encoded_table(schema: Schema, cells: Cells, told: Told | None) -> Table:
    return EncodedTable(schema.vocabulary.read(cells), schema, False, told)


def _visit(
    function: Callable[..., Result], table_of: Callable[..., Table], chunk: tuple[Any, ...], *rest: Any
) -> Result:
    X, first_row, told, Y, weights = chunk
    weights = None if weights is None else np.require(weights, requirements=["C", "A"])  # unpickled in place
    return function(TableRows(table_of(Cells(X, "X", first_row=first_row), told), Table(Y, "y"), weights), *rest)


def _gather(parts: Sequence[Delayed]) -> Sequence[Delayed]:
    """Tick a progress bar as the parts finish, if one is wanted."""
    if is_watched():
        parts = dask.persist(*parts)
        for part in progress(parts, "chunks"):
            delayed(id)(part).compute()
    return parts


class DaskRows(Rows):
    """X is a Dask collection, and y may be one. Weights and per-row results stay with the caller.

    The rows are the vocabulary's numbers, gaps and all. `through` gives them as the models need them.
    """

    def __init__(self, X: Any, y: Any, sample_weight: Any) -> None:
        inputs = DaskTable(X, "X")
        inputs.count_rows()
        self.n_rows = int(inputs.starts[-1])
        spans = [(int(start), int(stop)) for start, stop in pairwise(inputs.starts)]
        self.spans = [slice(start, stop) for start, stop in spans if stop > start]
        self.X = [chunk for chunk, length in zip(inputs.chunks, inputs.lengths, strict=True) if length]
        targets: DaskTable | Table = (DaskTable if is_dask(y) else Table)(y, "y", allow_1d=True)
        if isinstance(targets, DaskTable):
            targets.count_rows()
            length, self.n_targets = int(targets.starts[-1]), targets.n_columns
        else:
            length, self.n_targets = targets.shape
        self.require_equal_lengths(self.n_rows, length)
        self.Y = [
            targets.between(span.start, span.stop) if isinstance(targets, DaskTable) else _shared(targets.read(span))
            for span in self.spans
        ]
        self.target_is_1d = targets.is_1d
        self.weights = read_sample_weight(in_memory(sample_weight), self.n_rows)
        self.vocabulary = self._read_vocabulary(X, inputs.n_columns)
        self.n_inputs, self.levels = len(self.vocabulary.levels), 0 * self.vocabulary.levels
        self._told: Told | None = None
        self._table_of = _shared(partial(_raw_table, self.vocabulary))

    def _weights_of(self, chunk: int) -> Array | None:
        return None if self.weights is None else self.weights[self.spans[chunk]]

    def _read_vocabulary(self, X: Any, n_columns: int) -> Vocabulary:
        dtypes = [X.dtype] if isinstance(X, da.Array) else X.dtypes
        if all(dtype.kind in "fiub" for dtype in dtypes):
            return Vocabulary(n_columns)
        by_chunk = dask.compute(*(delayed(_sight_chunk)(X, self._weights_of(i)) for i, X in enumerate(self.X)))
        merged, labels = [Sighting() for _ in range(n_columns)], column_names(X)
        for sightings in by_chunk:
            for total, seen in zip(merged, sightings, strict=True):
                total.update(seen)
        return Vocabulary.of(merged, [describe_column("X", labels, column) for column in range(n_columns)])

    def through(self, schema: Schema, told: Told | None = None) -> "DaskRows":
        rows = copy(self)
        rows.n_inputs, rows._told = schema.n_encoded, told
        rows._table_of = _shared(partial(_encoded_table, schema))
        return rows

    def _task(self, function: Delayed, chunk: int, *arguments: Any) -> Delayed:
        """`function(rows, *arguments)`, with the chunk as the rows."""
        span = self.spans[chunk]
        told = self._told and Told(self._told.columns, self._told.values[span])
        parts = self.X[chunk], span.start, told, self.Y[chunk], self._weights_of(chunk)
        return delayed(_call)(_visit, function, self._table_of, parts, *arguments)

    def map_merge(self, function: Callable[[Block], Result], merge: Callable[[Result, Result], Result]) -> Result:
        of_chunk = _shared(partial(TableRows.map_merge, function=function, merge=merge))
        of_parts = _shared(partial(reduce, merge))

        def merge_until(parts: Sequence[Delayed], count: int) -> Sequence[Delayed]:
            while len(parts) > count:
                parts = [delayed(_call)(of_parts, parts[at : at + _FAN_IN]) for at in range(0, len(parts), _FAN_IN)]
            return parts

        parts = merge_until([self._task(of_chunk, chunk) for chunk in range(len(self.X))], _MOST_TICKS)
        return merge_until(_gather(parts), 1)[0].compute()

    def map_rows(self, function: Callable[[Block], Array]) -> Array:
        of_chunk = _shared(partial(TableRows.map_rows, function=function))
        return np.concatenate(dask.compute(*_gather([self._task(of_chunk, chunk) for chunk in range(len(self.X))])))

    def take(self, which: slice | Indices) -> Block:
        indices = np.arange(*which.indices(self.n_rows)) if isinstance(which, slice) else which
        groups = np.split(indices, np.searchsorted(indices, [span.start for span in self.spans[1:]]))
        take, bare = _shared(partial(TableRows.take)), self.with_weights(None)
        tasks = [bare._task(take, i, group - self.spans[i].start) for i, group in enumerate(groups) if len(group)]
        blocks = dask.compute(*tasks)
        X = np.vstack([np.empty((0, self.n_inputs)), *(block.X for block in blocks)])
        Y = np.vstack([np.empty((0, self.n_targets)), *(block.Y for block in blocks)])
        return Block(X, Y, None if self.weights is None else self.weights[which])
