"""Weigh arriving rows by their errors: one bad lab value is dropped, and a lasting shift is let in."""

from math import exp

from elmfast._invariants import require
from elmfast._records import Record, Sizes
from elmfast._robust.outliers import REJECTION

# A shift is lasting once three quarters of this many rows show it. Scattered outliers almost never reach that share.
_WINDOW = 32
_SHIFT_BANDWIDTHS = 3.0  # the bandwidth then becomes this many times the shift


class Screen(Record):
    sizes: tuple[float, ...] = (0.0,) * _WINDOW  # the latest rows' errors, in bandwidths
    last_target: tuple[float, ...] = ()

    def check(self, sizes: Sizes) -> None:
        require(len(self.sizes) == _WINDOW, "Screen.sizes has the wrong length")

    def weigh(self, sizes: list[float], targets: list[list[float]], only_gross: bool) -> tuple[list[float], "Screen"]:
        """Each row's weight in turn. With `only_gross` it is 1 or 0."""
        window, last, weights = self.sizes, self.last_target, []
        for size, target in zip(sizes, map(tuple, targets), strict=True):
            ratio = size / max(1.0, _SHIFT_BANDWIDTHS * sorted(window)[_WINDOW // 4])
            weights.append(0.0 if not ratio < REJECTION else 1.0 if only_gross else exp(-0.5 * ratio * ratio))
            # A value that was carried forward is one measurement, however many rows repeat it.
            if target != last:
                window, last = (*window[1:], size if size < 1e300 else 1e300), target
        return weights, Screen(window, last)
