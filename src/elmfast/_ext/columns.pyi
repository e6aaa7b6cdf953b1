from elmfast._types import Array

def all_finite(values: Array) -> bool:
    """For contiguous float64 values."""

def summarise(X: Array, weights: Array | None) -> tuple[float, Array, Array, Array, Array]:
    """Σw, then per column, over rows of positive weight: the mean, Σw(x - mean)², the minimum and the maximum."""
