from collections.abc import Sequence
from typing import TypeAlias

from numpy.typing import DTypeLike

from elmfast._types import Array, Indices

# The gaps between two rows in a column. A bend is the derivative of the column before it by some parameter.
PRODUCTS: int
SQUARES: int
ABSOLUTES: int
MISMATCHES: int
BENDS: int

# Its columns as (gap, weight, values); its gammas and their weights; whether the columns' weights move as one.
_Term: TypeAlias = tuple[list[tuple[int, float, Array]], Array, Array, bool]

class Patches:
    """Sets of rows that are taken to be independent of each other. One thread at a time may use the object."""

    def __init__(self, patches: Sequence[Indices]) -> None: ...
    def evaluate(
        self,
        terms: list[_Term],
        targets: Array,
        noise: Array,
        fit_intercept: bool,
        leave_one_out: bool,
        differentiate: bool,
        dtype: DTypeLike,
    ) -> tuple[Array, Array, Array, Array] | None:
        """Sums over the patches, in the terms of `_tuning/likelihood.py`. None if some A is numerically singular.

        They are [log det A, tr(PȦ)…], and for each row y of `targets` the inner products under P of [y, Ȧa…]. Then
        come a for each target and, with `leave_one_out`, P's diagonal. Each term's parameters are its columns' log
        weights (one, in front, if they move as one) with the bends among them, and then its scales' log weights.
        """
