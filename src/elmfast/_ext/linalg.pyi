"""Matrices have contiguous rows, in float64 or float32. Of a symmetric one only the lower triangle counts."""

from elmfast._types import Array

def cholesky(A: Array) -> bool:
    """Overwrite A with its factor L. False, and A is spoilt, if it is not positive definite."""

def solve_rows(L: Array, B: Array, transposed: bool = False) -> Array:
    """Overwrite each row b of B with L⁻¹b, or with L⁻ᵀb."""

def inverse_diagonal(L: Array) -> Array:
    """The diagonal of (LLᵀ)⁻¹, in float64."""

def invert_from_cholesky(L: Array) -> Array:
    """Overwrite L with (LLᵀ)⁻¹, on one thread, with scratch space of half of L."""

def mirror(A: Array) -> Array:
    """Copy the lower triangle onto the upper one, in float64."""

def matmul(A: Array, B: Array, add_to: Array | None = None, alpha: float = 1) -> Array:
    """alpha·AB. Either may be a transposed view."""

def syrk(A: Array, add_to: Array | None = None, alpha: float = 1) -> Array:
    """The lower triangle of alpha·AAᵀ. A may be a transposed view."""
