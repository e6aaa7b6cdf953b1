"""The user's X as the models read it: through a schema, a block at a time."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from elmfast._data.cells import Cells
from elmfast._data.rows import stack_rows
from elmfast._data.schema import Schema
from elmfast._data.tables import Numbers, Table
from elmfast._types import Array, Indices


class RawTable(Table):
    """With its gaps still NaN, for choosing the schema."""

    def __init__(self, numbers: Numbers) -> None:
        self._open(numbers)

    def _finish(self, block: Array, which: slice | Indices) -> Array:
        return block


class Told(NamedTuple):
    """What the training rows hold in some encoded columns, in the place of the schema's values. See `effects`."""

    columns: Indices
    values: Array  # (rows, columns)


class EncodedTable(Table):
    def __init__(self, numbers: Numbers, schema: Schema, warns: bool = True, told: Told | None = None) -> None:
        """`warns`: of a gap in a column that had none in training, once."""
        self.schema, self._warns, self._told = schema, warns, told
        self._open(numbers, schema.n_encoded)

    @classmethod
    def of(cls, data: Any, schema: Schema, name: str = "X") -> "EncodedTable":
        return cls(schema.vocabulary.read(Cells(data, name), warns=True), schema)

    def _finish(self, block: Array, which: slice | Indices) -> Array:
        if self.schema.is_plain and self._is_finite(block, which):
            return block
        rows, _, is_readable = self.schema.recoder(block)
        if not is_readable:
            self._check_gaps(block, which)
        if self._told is not None:
            rows[:, self._told.columns] = self._told.values[which]
        return rows

    def _check_gaps(self, block: Array, which: slice | Indices) -> None:
        new_gaps = self.schema.new_gaps(block)
        if (wrong := np.isinf(block) | (new_gaps & np.isnan(self.schema.fills))).any():
            self.numbers.refuse(block, wrong, which)
        if self._warns and new_gaps.any():
            self._warns, place = False, self.numbers.first(new_gaps, which)
            warnings.warn(f"A gap (NaN) in {place}, where training had none: a typical value stands in.", stacklevel=2)

    def _read_with_unseen(self, which: slice) -> tuple[Array, Array | None]:
        block = self.numbers.read(which)
        return self._finish(block, which), self.schema.unseen(block)

    def apply(self, function: Callable[..., Array], with_unseen: bool = False) -> Array:
        """Stack `function(rows)` over the blocks, or `function(rows, unseen)`: see `Schema.unseen`."""
        if with_unseen:
            return stack_rows(lambda which: function(*self._read_with_unseen(which)), *self.shape)
        if self._whole is not None:
            return function(self._whole)
        return stack_rows(lambda which: function(self.read(which)), *self.shape)
