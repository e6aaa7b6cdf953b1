"""The limits of a tuned regressor's predictions."""

from typing import Any

import numpy as np

from elmfast._data.blocks import ENOUGH_ROWS
from elmfast._data.summary import FAR, Summary
from elmfast._diagnosis.diagnosis import Diagnosis
from elmfast._invariants import require
from elmfast._numbers import TINY
from elmfast._stages.core import Clip
from elmfast._types import Array, is_auto

_PILE = 0.05  # of the rows
_NEAR_ZERO = 0.05  # of the highest value. An even spread has that share of its rows so near
NO_LIMITS = np.array([[-1 / TINY], [1 / TINY]])  # no number reaches them, and a file holds no infinity


def _own_bounds(values: Array, low: float, high: float) -> tuple[float, float]:
    """Of one target, from some of its values and the extremes of all."""
    counts = np.unique(values, return_counts=True)[1]
    pile = np.maximum(_PILE * len(values), 2 * counts[1:-1].max(initial=1))
    reach = np.inf if low == high else FAR * (high - low)
    least = 0 if low >= 0 and np.mean(values <= _NEAR_ZERO * high) > 2 * _NEAR_ZERO else low - reach
    is_piled = (counts[[0, -1]] > pile) & (low < high)
    return low if is_piled[0] else least, high if is_piled[1] else high + reach


def _find_bounds(diagnosis: Diagnosis) -> Array:
    """(2, targets). A target ends where it piles up, as at a detection limit, or at a 0 that it crowds towards.

    Elsewhere it gets as much room as an input does. Gentle nodes under a tiny ridge act like a high polynomial, which
    could otherwise swing to any value.
    """
    summary, some = Summary.of(diagnosis.rows.targets(), diagnosis.weights), diagnosis.trusted(ENOUGH_ROWS).block.Y
    return np.transpose(list(map(_own_bounds, some.T, summary.low, summary.high)))


def limits_of(diagnosis: Diagnosis, bounds: Any) -> Clip | None:
    """From the parameter of that name."""
    if bounds is None:
        return None
    table = _find_bounds(diagnosis) if is_auto(bounds) else np.array(bounds, np.float64).reshape(2, -1)
    n_targets = diagnosis.rows.n_targets
    require(table.shape[1] in (1, n_targets), "bounds must be one pair, or a dict from each target's number to one.")
    return Clip(*np.where(np.isfinite(table), table, NO_LIMITS).repeat(n_targets // table.shape[1], axis=1))
