"""A stream's latest rows, and what it made of each."""

from functools import cache
from typing import Annotated, Final

import numpy as np

from elmfast._data.blocks import Block
from elmfast._records import Record
from elmfast._types import Array

KEPT_ROWS = 1024
CALIBRATING_ROWS = KEPT_ROWS // 2  # the latest ones, which stand for the plant as it is now
FEWEST_TO_CALIBRATE = 100  # until then the fit's own held-out rows say more
# The columns of `Recent.doubts`.
LAB: Final = 0
CELL: Final = 1


class Recent(Record):
    """Oldest first. A doubt above 1 marks a gross error in the lab value, or an input far out of its range."""

    X: Annotated[Array, "rows? inputs"]
    Y: Annotated[Array, "rows? outputs"]
    weights: Annotated[Array, "rows?"]  # the user's
    residuals: Annotated[Array, "rows? outputs", np.float64]  # from before the row was learned
    doubts: Annotated[Array, "rows? 2", np.float64]
    robust: Annotated[Array, "rows?"]  # the share of its weight that the row was given; 0 if it is set aside

    @classmethod
    @cache
    def none(cls, n_inputs: int, n_targets: int) -> "Recent":
        return cls(*(np.empty((0, *shape)) for shape in [(n_inputs,), (n_targets,), (), (n_targets,), (2,), ()]))

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def _columns(self) -> tuple[Array, ...]:
        return self.X, self.Y, self.weights, self.residuals, self.doubts, self.robust

    @property
    def block(self) -> Block:
        return Block(self.X, self.Y, self.weights)

    def take(self, which: slice | Array) -> "Recent":
        return Recent(*(column[which] for column in self._columns))

    def latest(self, count: int) -> "Recent":
        return self if count >= len(self) else self.take(slice(len(self) - count, None))

    def learned(self) -> "Recent":
        return self if self.robust.all() else self.take(self.robust > 0)

    def then(self, later: "Recent") -> "Recent":
        return Recent(*map(np.concatenate, zip(self._columns, later._columns, strict=True)))
