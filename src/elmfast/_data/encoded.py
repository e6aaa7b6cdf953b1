"""The user's X as the models read it: through a schema, a block at a time."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from elmfast._data.blocks import stack_rows
from elmfast._data.cells import Cells
from elmfast._data.schema import Schema
from elmfast._data.tables import Numbers
from elmfast._ext.columns import all_finite
from elmfast._types import Array, Indices


class HeldOutEffects(NamedTuple):
    """What the training rows hold in the columns of the levels' effects, in the place of the schema's values."""

    columns: Indices
    values: Array  # (rows, columns)


class EncodedTable:
    def __init__(
        self, numbers: Numbers, schema: Schema, warns: bool = True, held_out: HeldOutEffects | None = None
    ) -> None:
        """`warns`: of a gap in a column that had none in training, once."""
        self.numbers, self.schema, self._warns, self._held_out = numbers, schema, warns, held_out
        self.shape = numbers.shape[0], schema.n_encoded

    def __getitem__(self, which: slice | Indices) -> Array:
        block = self.numbers[which]
        if self.schema.is_plain and all_finite(block):
            return block
        rows, _, is_readable = self.schema.recoder(block)
        if not is_readable:
            self._check_gaps(block, which)
        if self._held_out:
            rows[:, self._held_out.columns] = self._held_out.values[which]
        return rows

    def _check_gaps(self, block: Array, which: slice | Indices) -> None:
        new_gaps = self.schema.new_gaps(block)
        if (wrong := np.isinf(block) | (new_gaps & np.isnan(self.schema.fills))).any():
            self.numbers.refuse(block, wrong, which)
        if self._warns and new_gaps.any():
            self._warns, place = False, self.numbers.first(new_gaps, which)
            warnings.warn(f"A gap (NaN) in {place}, where training had none: a typical value stands in.", stacklevel=2)


def apply_to_cells(function: Callable[..., Array], schema: Schema, with_unseen: bool, cells: Cells) -> Array:
    """Stack `function(rows)` over the encoded blocks, or `function(rows, unseen)`: see `Schema.unseen`."""
    table = EncodedTable(numbers := schema.vocabulary.read(cells, warns=True), schema)

    def of_block(which: slice) -> Array:
        return function(table[which], schema.unseen(numbers[which])) if with_unseen else function(table[which])

    return stack_rows(of_block, *table.shape)
