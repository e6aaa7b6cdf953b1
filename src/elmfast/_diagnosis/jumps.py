"""Find the thresholds at which the target jumps as one input passes them.

A kernel can follow a jump only with many rows on both sides of it in every region, unless its ranks jump there too.

The target's ranks are fitted by a sum of one curve for each input, each in turn on what the others leave (backfitting).
A curve is a polynomial in the input's rank, plus steps. With residuals r, and z⊥ the part of a step z that the curve so
far cannot make, that step would lower the squared error by (zᵀr)²/‖z⊥‖². Running sums give this for every threshold at
once. The best step is taken if it is far beyond chance, and if the rows right beside it show it,
which on a steep slope they do not.

A rough curve wanders like a random walk, whose squared increments add up to its variance over the whole range. So a
jump is as far as its squared size over that sum, in units of the range.
"""

import numpy as np
from numpy.polynomial.legendre import legvander

from elmfast._stages.ranks import Jump
from elmfast._types import Array

_FEWEST_ROWS = 256
_BINS, _DEGREE, _SWEEPS = 128, 8, 3
_MOST_JUMPS, _MOST_TARGETS = 8, 4
_CONVINCING = 30.0  # in variances of the noise. By chance, the best of a million steps gains about 25
_SHOWN = 0.7  # the share of a step that the rows beside it must show
_FARTHEST = 30.0


class _Curve:
    def __init__(self, values: Array, is_code: bool) -> None:
        self.order, self.is_code = np.argsort(values), is_code
        self.values, n = values[self.order], len(values)
        spread = self.values[-n // 8] - self.values[n // 8]
        # Positions in `order` where a new value starts, and the bins' edges among them.
        self.starts = np.flatnonzero(np.r_[True, np.diff(self.values) > 1e-9 * spread, True])
        wanted = np.linspace(0, n, min(_BINS, n // 4) + 1)
        self.edges = self.starts if is_code else np.unique(self.starts[self.starts.searchsorted(wanted)])
        self.fitted: Array | float = 0.0  # in that order
        self.steps: list[int] = []  # edges
        self.lengths = np.empty(0)

    def _sharpened(self, sums: Array, edge: int, size: Array) -> int:
        """The best place for a step of this size, within the bins on either side of the edge."""
        low, high = self.edges[edge - 1], self.edges[edge + 1]
        places = self.starts[self.starts.searchsorted(low) + 1 : self.starts.searchsorted(high)]
        outer = self.edges[max(edge - 3, 0)], self.edges[min(edge + 3, len(self.edges) - 1)]
        middle = (sums[outer[1]] - sums[outer[0]] - size * (outer[1] - self.edges[edge])) / (
            outer[1] - outer[0]
        ) + size / 2
        return int(places[np.argmin((sums[places] - places[:, None] * middle) @ size)])

    def _solve(self, sums: Array, steps: list[int]) -> tuple[Array, Array, Array, Array]:
        """Over the bins: their counts, their means, an orthonormal basis of the curves, and the steps' sizes."""
        edges = self.edges
        counts, centers = np.diff(edges)[:, None], (edges[1:] + edges[:-1]) / edges[-1] - 1
        means, degree = np.diff(sums[edges], axis=0) / counts, min(_DEGREE, len(counts) // 3)
        basis, upper = np.linalg.qr(np.c_[legvander(centers, degree), edges[:-1, None] >= steps] * np.sqrt(counts))
        sizes = np.linalg.solve(upper, basis.T @ (means * np.sqrt(counts)))[degree + 1 :]
        return counts, means, basis, sizes

    def refit(self, R: Array) -> None:
        """Take the curve from the residuals R afresh."""
        partial = R[self.order] + self.fitted
        sums = np.cumsum(np.r_[0 * partial[:1], partial], axis=0)
        counts = np.diff(self.edges)[:, None]
        curve = np.diff(sums[self.edges], axis=0) / counts
        if not self.is_code and len(counts) > 3:
            curve = self._fit_steps(sums, np.square(partial).mean(axis=0))
        self.fitted = np.repeat(curve, np.diff(self.edges), axis=0)
        R[self.order] = partial - self.fitted

    def _fit_steps(self, sums: Array, mean_squares: Array) -> Array:
        steps: list[int] = []
        counts, means, basis, sizes = self._solve(sums, steps)
        while True:
            root, n = np.sqrt(counts), self.edges[-1]
            curve = basis @ (basis.T @ (means * root)) / root
            noise = np.maximum(mean_squares - (counts * curve**2).sum(axis=0) / n, 1e-12)
            left = np.cumsum((means - curve) * counts, axis=0)[:-1]
            free = self.edges[1:-1] - np.square(np.cumsum(basis * root, axis=0)[:-1]).sum(axis=1)
            gains = (left**2 / noise).sum(axis=1) / np.maximum(free, 1)
            best = int(gains.argmax())
            if gains[best] < _CONVINCING + 3 * len(noise) or len(steps) == min(_MOST_JUMPS, len(counts) // 3):
                break
            self.edges[best + 1] = self._sharpened(sums, best + 1, -left[best] / max(free[best], 1))
            trial = self._solve(sums, [*steps, int(self.edges[best + 1])])
            counts, means, size = trial[0], trial[1], trial[3][-1]
            errors = means * counts - trial[2] @ (trial[2].T @ (means * np.sqrt(counts))) * np.sqrt(counts)
            before, after = slice(max(best - 1, 0), best + 1), slice(best + 1, best + 3)
            missing = (
                errors[before].sum(axis=0) / counts[before].sum() - errors[after].sum(axis=0) / counts[after].sum()
            )
            if missing @ size > (1 - _SHOWN) * size @ size:
                break
            steps, basis, sizes = [*steps, int(self.edges[best + 1])], trial[2], trial[3]
        smooth = curve - (self.edges[:-1, None] >= steps) @ sizes
        stations = np.searchsorted(self.edges[1:], np.linspace(0.5, _DEGREE - 0.5, _DEGREE) * n / _DEGREE)
        wander = np.square(np.diff(smooth[stations], axis=0)).sum() + noise.sum() * _DEGREE**2 / n
        # What the curve misses may wander too. Only what noise cannot explain counts.
        by_chance = noise.sum() * (1 / counts[1:] + 1 / counts[:-1])
        missed = np.square(np.diff(means - curve, axis=0)).sum() - by_chance.sum() - 4 * np.linalg.norm(by_chance)
        wander += max(missed, 0)
        self.steps, self.lengths = steps, np.minimum(np.square(sizes).sum(axis=1) / wander, _FARTHEST)
        return curve


def _centered_ranks(y: Array) -> Array:
    _, of_row, counts = np.unique(y, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - counts / 2)[of_row] / len(y) - 0.5


def find_jumps(X: Array, Y: Array, is_code: Array) -> list[Jump]:
    """Ranks make it the same for any rising function of the target, and bad lab values do little to it."""
    if len(X) < max(_FEWEST_ROWS, 2 * _DEGREE * X.shape[1]):
        return []
    R = np.column_stack([_centered_ranks(y) for y in Y.T[:_MOST_TARGETS]])
    curves = [_Curve(values, code) for values, code in zip(X.T, is_code, strict=True)]
    for curve in curves * _SWEEPS:
        curve.refit(R)
    return [
        Jump(column, curve.values[step - 1], curve.values[step], length)
        for column, curve in enumerate(curves)
        for step, length in zip(curve.steps, curve.lengths, strict=True)
        if length > 1
    ]
