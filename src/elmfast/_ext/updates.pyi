from elmfast._ext.layers import Columns
from elmfast._types import Array

def add_gram(Z: Array, total: Array) -> Array:
    """Add ZᵀZ to a float64 lower triangle. For a float32 Z, no float32 sum is longer than 128 rows."""

def absorb(Z: Array, R: Array) -> Array:
    """Overwrite an upper trapezoid R with the first rows of the R in a QR of [R; Z], on one thread.

    Entries must be small enough to square. A column whose norm is below 1e-140 counts as 0.
    """

def add_columns(columns: Columns, totals: list[Array], precision: str) -> None:
    """`absorb` for "root", else `add_gram` in that dtype. Each total gets an equal share of the rows, and a thread."""

class Innovation:
    """What one row would teach a ridge solution.

    With u = [lower⁻¹(columns - mean), intercept_root], the normal matrix began as the identity, and its inverse is now
    I - Σggᵀ over the `gains`. Each row of `solution` is a target's coefficients, then its intercept.
    """

    residuals: Array  # (1, targets), before the update
    residual_squares: float
    leverage: float
    whitened_squares: float  # ‖u‖²; the update's relative error is about eps·weight·‖u‖²

    def __init__(
        self,
        lower: Array,
        mean: Array,
        intercept_root: float,
        gains: tuple[Array, ...],
        solution: Array,
        columns: Array,
        targets: Array,
    ) -> None: ...
    def accept(self, weight: float) -> tuple[Array, Array]:
        """The row's gain, and the new solution."""

def largest_gaps(X: Array, center: Array, factor: Array) -> Array:
    """Each row's largest |x - center|·factor."""

def joined(x: Array, y: Array, numbers: tuple[float, ...]) -> Array:
    """Two rows and some numbers, as one row."""
