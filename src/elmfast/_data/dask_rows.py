"""Rows in Dask arrays and frames. Each task treats its chunk as an ordinary table, on one thread.

Nothing is scattered, so the scheduler can always recompute what a lost worker held.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from copy import copy
from functools import partial, reduce
from itertools import accumulate, compress, pairwise, starmap
from operator import iadd
from typing import Any, Self

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed, delayed

from elmfast._data.blocks import Block, even_weights, unless_even
from elmfast._data.cells import Cells, check_shape, column_names, is_dask
from elmfast._data.encoded import HeldOutEffects
from elmfast._data.field import Sighting, sight
from elmfast._data.rows import Result, Rows, read_sample_weight
from elmfast._data.schema import Schema
from elmfast._data.tables import Table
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
    """The chunks of a collection, each as wide as the table. Their lengths may be NaN until it is `counted`."""

    def __init__(self, data: Any, name: str, allow_1d: bool = True, optimised: bool = True) -> None:
        if not hasattr(data, "ndim"):
            raise TypeError(f"{name} must be a Dask array, DataFrame or Series, not a {type(data).__name__}.")
        self.name, self.is_1d = name, data.ndim == 1
        self.n_columns = 1 if self.is_1d else data.shape[1]
        if isinstance(data, da.Array):
            check_shape(data.shape, name, allow_1d)
            whole_rows = data if self.is_1d else data.rechunk({1: -1})
            self.chunks, self.lengths = list(whole_rows.to_delayed(optimised).ravel()), data.chunks[0]
        else:
            check_shape((np.nan, self.n_columns)[: data.ndim], name, allow_1d)
            self.chunks = data.to_delayed(optimised)
            self.lengths = (np.nan,) * len(self.chunks)

    def counted(self) -> Self:
        """With its `shape`, and the `starts` of its chunks. The empty ones are dropped."""
        lengths = dask.compute(*map(delayed(len), self.chunks)) if np.isnan(self.lengths).any() else self.lengths
        self.chunks, self.starts = list(compress(self.chunks, lengths)), [0, *accumulate(filter(None, lengths))]
        self.shape = self.starts[-1], self.n_columns
        check_shape(self.shape, self.name)
        return self

    def __getitem__(self, span: slice) -> Delayed:
        """These rows as a float64 array, however they are chunked."""
        places = range(bisect_right(self.starts, span.start) - 1, bisect_left(self.starts, span.stop))
        return delayed(np.vstack)([delayed(_read)(self.chunks[i], self.name, self.starts[i], span) for i in places])

    def map_lazily(self, function: Callable[[Cells], Array], empty: Array) -> da.Array:
        """With the same row chunks. `empty` is the result for no rows."""
        task = _shared(lambda chunk, name: function(Cells(chunk, name)) if chunk.shape[0] else empty)
        results = [
            da.from_delayed(delayed(_call)(task, chunk, f"chunk {i} of X"), (length, *empty.shape[1:]), empty.dtype)
            for i, (chunk, length) in enumerate(zip(self.chunks, self.lengths, strict=True))
        ]
        return da.concatenate(results)


def _call(function: Callable[..., Result], *arguments: Any) -> Result:
    with use_threads(1):
        return function(*arguments)


def _read(chunk: Any, name: str, first_row: int, span: slice) -> Array:
    return Table(chunk, name, first_row=first_row)[max(span.start - first_row, 0) : span.stop - first_row]


def _sight_chunk(chunk: Any, weights: Array | None) -> list[Sighting]:
    return [sight(column, weights) for column in Cells(chunk, "X").columns]


def _visit(function: Callable[..., Result], chunk: tuple[Any, ...], *arguments: Any) -> Result:
    """Dask unpickles arrays where they lie, and compiled code needs them aligned. So the small ones are copied."""
    vocabulary, schema, X, first_row, Y, weights, held_out = chunk
    weights = even_weights(len(Y)) if weights is None else weights.copy()
    rows = Rows(vocabulary.read(Cells(X, "X", first_row=first_row)), Y.copy(), weights)
    return function(rows.through(schema, held_out) if schema else rows, *arguments)


def _gather(parts: Sequence[Delayed]) -> Sequence[Delayed]:
    """Tick a progress bar as the parts finish, if one is wanted."""
    if is_watched():
        parts = dask.persist(*parts)
        for part in progress(parts, "chunks"):
            delayed(id)(part).compute()
    return parts


class DaskRows(Rows):
    """X is a Dask collection, and y may be one. Weights and per-row results stay with the caller."""

    _held_out: HeldOutEffects | None = None
    _readers: tuple[Delayed, Delayed | None]  # the vocabulary, and the schema once there is one

    def __init__(self, X: Any, y: Any, sample_weight: Any) -> None:
        inputs = DaskTable(X, "X", False).counted()
        targets = DaskTable(y, "y").counted() if is_dask(y) else Table(y, "y")
        super().__init__(inputs, targets, read_sample_weight(sample_weight, inputs.shape[0]))
        self.spans, self.vocabulary = list(starmap(slice, pairwise(inputs.starts))), Vocabulary(inputs.n_columns)
        if not all(dtype.kind in "fiub" for dtype in ([X.dtype] if isinstance(X, da.Array) else X.dtypes)):
            weights = (unless_even(self.weights[span]) for span in self.spans)
            by_chunk = dask.compute(*map(delayed(_sight_chunk), inputs.chunks, weights))
            sightings = [reduce(iadd, of_column) for of_column in zip(*by_chunk, strict=True)]
            self.vocabulary = Vocabulary.of(sightings, column_names(X))
        self.n_inputs, self._readers = len(self.vocabulary.levels), (_shared(self.vocabulary), None)

    def through(self, schema: Schema, held_out: HeldOutEffects | None = None, warns: bool = False) -> Rows:
        rows = copy(self)
        rows.n_inputs, rows.levels, rows.raw = schema.n_encoded, schema.levels, self
        rows._readers, rows._held_out = (_shared(schema.vocabulary), _shared(schema)), held_out
        return rows

    def _task(self, function: Any, chunk: int, *arguments: Any) -> Delayed:
        """`function(rows, *arguments)`, with the chunk as the rows."""
        span = self.spans[chunk]
        held_out = self._held_out and self._held_out._replace(values=self._held_out.values[span])
        parts = self.X.chunks[chunk], span.start, _shared(self.Y[span]), unless_even(self.weights[span]), held_out
        return delayed(_call)(_visit, function, (*self._readers, *parts), *arguments)

    def _tasks(self, function: Callable[[Rows], Any]) -> list[Delayed]:
        return list(map(partial(self._task, _shared(function)), range(len(self.spans))))

    def map_merge(self, function: Callable[[Block], Result], merge: Callable[[Result, Result], Result]) -> Result:
        of_parts = _shared(partial(reduce, merge))

        def merge_until(parts: Sequence[Delayed], count: int) -> Sequence[Delayed]:
            while len(parts) > count:
                parts = [delayed(_call)(of_parts, parts[at : at + _FAN_IN]) for at in range(0, len(parts), _FAN_IN)]
            return parts

        parts = merge_until(self._tasks(lambda rows: rows.map_merge(function, merge)), _MOST_TICKS)
        return merge_until(_gather(parts), 1)[0].compute()

    def map_rows(self, function: Callable[[Block], Array]) -> Array:
        return np.concatenate(dask.compute(*_gather(self._tasks(lambda rows: rows.map_rows(function)))))

    def targets(self) -> Array:
        return np.vstack(dask.compute(*(self.Y[span] for span in self.spans)))

    def take(self, which: slice | Indices) -> Block:
        indices = np.arange(*which.indices(self.n_rows)) if isinstance(which, slice) else which
        groups = np.split(indices, np.searchsorted(indices, self.X.starts[1:]))
        bare = self.with_weights(even_weights(self.n_rows))
        tasks = [bare._task(Rows.take, i, group - self.X.starts[i]) for i, group in enumerate(groups) if len(group)]
        blocks = dask.compute(*tasks)
        X = np.vstack([np.empty((0, self.n_inputs)), *(block.X for block in blocks)])
        Y = np.vstack([np.empty((0, self.n_targets)), *(block.Y for block in blocks)])
        return Block(X, Y, self.weights[which])
