"""A positive semi-definite matrix A, factored so that A⁺ = WᵀW."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from elmfast._ext import linalg
from elmfast._memory import require_memory
from elmfast._threads import interruptibly
from elmfast._types import Array

EPSILON = float(np.finfo(np.float64).eps)


class Factor(Protocol):
    def whiten(self, B: Array) -> Array:
        """Wb for each row b. May overwrite B."""

    def solve(self, B: Array) -> Array:
        """A⁺b for each row b. May overwrite B."""

    def inverse_diagonal(self, first: int = 0) -> Array:
        """That of A⁺, from this entry on. The last entries are much cheaper than the first."""


class Cholesky:
    def __init__(self, lower: Array) -> None:
        self.lower = lower

    def whiten(self, B: Array) -> Array:
        return linalg.solve_rows(self.lower, B)

    def solve(self, B: Array) -> Array:
        return linalg.solve_rows(self.lower, self.whiten(B), transposed=True)

    def inverse_diagonal(self, first: int = 0) -> Array:
        return linalg.inverse_diagonal(self.lower[first:, first:])

    def smallest_eigenvalue(self) -> float:
        """An estimate from above, by inverse iteration. It is seldom out by more than a factor of 2."""
        vector = np.sin(np.arange(1.0, len(self.lower) + 1) ** 2)[None]
        for _ in range(3):
            vector = self.solve(vector / np.sqrt(np.square(vector).sum()))
        return float(1 / np.sqrt(np.square(vector).sum()))


class SingleCholesky:
    """A float32 factor of A/scale, which takes half the time and memory."""

    def __init__(self, lower: Array, scale: float) -> None:
        self.lower, self.scale = lower, scale

    def _in_single(self, apply: Callable[[Array], Array], B: Array, divisor: float) -> Array:
        sizes = np.abs(B).max(axis=1, keepdims=True) + 1e-300  # float32 has a short range
        return apply((B / sizes).astype(np.float32, order="C")) * (sizes / divisor)

    def whiten(self, B: Array) -> Array:
        return self._in_single(Cholesky(self.lower).whiten, B, np.sqrt(self.scale))

    def solve(self, B: Array) -> Array:
        return self._in_single(Cholesky(self.lower).solve, B, self.scale)

    def inverse_diagonal(self, first: int = 0) -> Array:
        return Cholesky(self.lower).inverse_diagonal(first) / self.scale


class Whitener:
    """W itself, (rank, size)."""

    def __init__(self, W: Array) -> None:
        self.W = W

    def whiten(self, B: Array) -> Array:
        return linalg.matmul(B, self.W.T)

    def solve(self, B: Array) -> Array:
        return linalg.matmul(self.whiten(B), self.W)

    def inverse_diagonal(self, first: int = 0) -> Array:
        return np.einsum("ij,ij->j", self.W, self.W)[first:]


def spectrum(lower: Array) -> tuple[Array, Array]:
    """Eigenvalues above rounding level, and their vectors as rows. It reads the lower triangle."""
    require_memory(5 * lower.nbytes, "Give a larger alpha, or lower n_hidden or n_centers")
    values, vectors = interruptibly(lambda: np.linalg.eigh(lower), len(lower))  # SciPy's keeps the GIL
    kept = values > len(values) * EPSILON * values[-1]
    return values[kept], np.ascontiguousarray(vectors.T[kept])


def add_to_diagonal(A: Array, amount: float) -> Array:
    A.flat[:: A.shape[1] + 1] += amount
    return A


def try_cholesky(matrix: Array, margin: float = 1) -> Cholesky | None:
    """Overwrites the matrix. None if a pivot is within `margin` of rounding level, where it would mean nothing."""
    rounding = len(matrix) * EPSILON * margin * matrix.diagonal()
    return (
        Cholesky(matrix)
        if linalg.cholesky(matrix) and np.count_nonzero(matrix.diagonal() ** 2 > rounding) == len(matrix)
        else None
    )


def factor_ridged(build: Callable[[], Array], alpha: float) -> Factor:
    """Factor A + alpha·I, where `build` makes A's lower triangle afresh. If that is singular, A⁺ is Moore–Penrose's."""
    if factor := try_cholesky(add_to_diagonal(build(), alpha), 1 if alpha else 1e4):
        return factor
    values, vectors = spectrum(build())
    return Whitener(vectors / np.sqrt(values + alpha)[:, None])
