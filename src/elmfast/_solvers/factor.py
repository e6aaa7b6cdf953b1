"""A positive semi-definite matrix A, factored so that A⁺ = WᵀW."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from elmfast._ext import linalg
from elmfast._memory import require_memory
from elmfast._numbers import EPSILON, TINY
from elmfast._threads import interruptibly
from elmfast._types import Array


def row_squares(A: Array) -> Array:
    """The sum of the squares along the last axis, without an array of them."""
    return np.einsum("...j,...j->...", A, A)


class Factor:
    """It holds W itself, as (rank, size)."""

    def __init__(self, matrix: Array) -> None:
        self.matrix = matrix

    def whiten(self, B: Array, transposed: bool = False) -> Array:
        """Wb, or Wᵀb, for each row b. May overwrite B."""
        return linalg.matmul(B, self.matrix if transposed else self.matrix.T)

    def solve(self, B: Array) -> Array:
        """A⁺b for each row b. May overwrite B."""
        return self.whiten(self.whiten(B), transposed=True)

    def inverse_diagonal(self) -> Array:
        """That of A⁺."""
        return row_squares(self.matrix.T)


class Cholesky(Factor):
    """It holds the lower triangle L = W⁻¹."""

    def whiten(self, B: Array, transposed: bool = False) -> Array:
        return linalg.solve_rows(self.matrix, B, transposed)

    def inverse_diagonal(self) -> Array:
        return linalg.inverse_diagonal(self.matrix)

    def smallest_eigenvalue(self) -> float:
        """An estimate from above, by inverse iteration. It is seldom out by more than a factor of 2."""
        vector = np.sin(np.arange(1.0, len(self.matrix) + 1) ** 2)[None]
        for _ in range(3):
            vector = self.solve(vector / np.linalg.norm(vector))
        return float(1 / np.linalg.norm(vector))


def at_unit_size(linear_map: Callable[[Array], Array], vectors: Array, dtype: DTypeLike) -> Array:
    """The map of each row. The rows are scaled on their way in and out, because float32 has a short range."""
    sizes = np.abs(vectors).max(axis=1, keepdims=True) + TINY
    return linear_map((vectors / sizes).astype(dtype, order="C")) * sizes


class SingleCholesky(Cholesky):
    """A float32 factor of A/scale, which takes half the time and memory."""

    def __init__(self, lower: Array, scale: float) -> None:
        self.matrix, self.scale = lower, scale

    def whiten(self, B: Array, transposed: bool = False) -> Array:
        return at_unit_size(partial(super().whiten, transposed=transposed), B, np.float32) / np.sqrt(self.scale)

    def inverse_diagonal(self) -> Array:
        return super().inverse_diagonal() / self.scale


def spectrum(lower: Array) -> tuple[Array, Array]:
    """Eigenvalues above rounding level, and their vectors as rows. It reads the lower triangle."""
    require_memory(5 * lower.size, "Give a larger alpha, or lower n_hidden or n_centers")
    values, vectors = interruptibly(lambda: np.linalg.eigh(lower), len(lower))  # SciPy's keeps the GIL
    kept = values > len(values) * EPSILON * values[-1]
    return values[kept], np.ascontiguousarray(vectors.T[kept])


def add_to_diagonal(A: Array, amount: Array | float) -> Array:
    A.flat[:: A.shape[1] + 1] += amount
    return A


def try_cholesky(matrix: Array, margin: float = 1) -> Cholesky | None:
    """Overwrites the matrix. None if a pivot is within `margin` of rounding level, where it would mean nothing."""
    rounding = len(matrix) * EPSILON * margin * matrix.diagonal()
    return Cholesky(matrix) if linalg.cholesky(matrix) and (matrix.diagonal() ** 2 > rounding).all() else None


def factor_ridged(build: Callable[[], Array], alpha: float) -> Factor:
    """Factor A + alpha·I, where `build` makes A's lower triangle afresh. If that is singular, A⁺ is Moore–Penrose's."""
    if factor := try_cholesky(add_to_diagonal(build(), alpha), 1 if alpha else 1e4):
        return factor
    values, vectors = spectrum(build())
    return Factor(vectors / np.sqrt(values + alpha)[:, None])
