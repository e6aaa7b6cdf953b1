"""Boosted trees. They follow thresholds and rules, which smooth nodes blur."""

from functools import cached_property
from typing import Annotated

from elmfast._ext.boosting import Forest
from elmfast._stages.core import Stage
from elmfast._types import Array, Indices


class Trees(Stage):
    """The sum of one leaf of each tree.

    A tree asks five questions, each whether low < x[column] ≤ high. The answers, from the first, are the binary digits
    of the leaf's number.
    """

    columns: Annotated[Indices, "trees 5", "[0, inputs)"]
    bounds: Annotated[Array, "trees 5 2"]
    leaves: Annotated[Array, "trees 32 outputs"]

    @cached_property
    def _forest(self) -> Forest:
        return Forest(self.columns, self.bounds, self.leaves)

    def __call__(self, X: Array) -> Array:
        return self._forest(X)
