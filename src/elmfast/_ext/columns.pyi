from elmfast._types import Array

def all_finite(values: Array) -> bool:
    """For contiguous float64 values."""

def summarise(X: Array, weights: Array | None) -> tuple[float, Array, Array, Array, Array]:
    """Σw, then per column, over rows of positive weight: the mean, Σw(x - mean)², the minimum and the maximum."""

class Recoder:
    """A schema's encoding, in one pass: see `Schema`. A cell that is not between `low` and `high` is a gap."""

    def __init__(
        self, fills: Array, low: Array, high: Array, flagged: Array, levels: Array, tables: dict[int, Array]
    ) -> None: ...
    def __call__(self, X: Array) -> tuple[Array, bool, bool]:
        """The rows; whether all cells were usual; whether all were readable.

        Infinity and a NaN without a flag are neither. A wild cell and an unknown level are readable, but not usual.
        """

def side_by_side(columns: list[Array]) -> Array:
    """Rows from contiguous float64 columns."""

def clip(X: Array, lows: Array, highs: Array) -> Array:
    """X itself if every value is within its column's limits. The limits are repeated in one or more rows."""
