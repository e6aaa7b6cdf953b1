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
    def __call__(self, X: Array) -> tuple[Array, bool]:
        """The rows, and whether no cell was infinite, wild, of an unknown level, or a gap without a flag."""
