from elmfast._types import Array

def all_finite(values: Array) -> bool:
    """For contiguous float64 values."""

def summarise(X: Array, weights: Array | None, shift: Array) -> tuple[Array, Array, Array, Array]:
    """Per column, over rows of positive weight: Σw(x - shift), Σw(x - shift)², the minimum and the maximum."""
