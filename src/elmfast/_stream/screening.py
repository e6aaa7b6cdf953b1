"""Tell bad values in a stream from a change in the plant.

A gross error is set aside. But a bad value cannot be foreseen, so gross errors that can are a change, and are learned:

- By time: most of the latest rows have them.
- By place: the inputs tell which rows have them. Wherever a doubted row stands next to a trusted one, the earlier such
  pairs vote on which of the two it is. For bad values each vote is a coin's toss, however the plant wanders, so this is
  a sign test.
"""

from math import e, log10
from typing import Any, Literal, NamedTuple

import numpy as np

from elmfast._invariants import require
from elmfast._records import Record, Sizes
from elmfast._stream.recent import CELL, KEPT_ROWS, Recent
from elmfast._types import Array

LATEST = 32  # rows, three quarters of which must agree. Scattered bad values almost never reach that share
TOLERANCE = 4.0  # a change lets in doubts up to this many times its own
DOUBTED_BANDWIDTHS, _REJECTED_BANDWIDTHS = 2.0, 3.7  # where correntropy's weight is 0.14, and 0.001
_CONVINCING = 6.0  # standard errors of the sign test
_PAIRS = 192
_FEW_INPUTS = 8  # their products join the vote


class Policy(Record):
    forgetting: float | None  # None is chosen by the running errors
    alpha: float | None  # None is tuned again from time to time
    screening: Literal["none", "gross", "correntropy"] = "none"
    bandwidth: float | None = None  # None follows the recent residuals

    def check(self, sizes: Sizes) -> None:
        require(self.forgetting is None or 0 < self.forgetting <= 1, "Policy.forgetting is not in (0, 1]")

    def weigh(self, lab: Any, cell: Any) -> Any:
        """The robust weight of one row or of many, from their doubts."""
        if self.screening != "correntropy":
            return 1.0 * ((lab <= 1) & (cell <= 1))
        kept = (lab * DOUBTED_BANDWIDTHS < _REJECTED_BANDWIDTHS) & (cell <= 1)
        return kept * e ** (-0.5 * (kept * lab * DOUBTED_BANDWIDTHS) ** 2)


class Change(NamedTuple):
    size: float = 0.0  # of its doubts
    n_rows: int = 0  # the latest rows, among which it shows
    window: int = 0  # as many rows without it show that it has ended


def _by_time(doubts: Array) -> Change:
    size = float(np.sort(doubts[-LATEST:])[len(doubts[-LATEST:]) // 2])
    # The wilder the values, the longer they must last: 99999 is seldom true.
    count = int(LATEST * min(log10(max(size, 10)), 8))
    if np.count_nonzero(doubts[-count:] > max(size / TOLERANCE, 1)) < 0.75 * count:
        return Change()
    return Change(size, int(np.cumsum(np.sign(doubts[::-1] - 1)).argmax()) + 1, LATEST)


def _edges(doubted: Array) -> Array:
    """The rows that are doubted while the next is not, or the other way round."""
    return np.flatnonzero(doubted[1:] != doubted[:-1])


def by_place(X: Array, doubts: Array) -> Change:
    doubted = doubts > 1
    if len(edges := _edges(doubted)[-_PAIRS:]) <= _CONVINCING**2:
        return Change()
    inside, outside = edges + doubted[edges + 1], edges + doubted[edges]
    pairs = X[[inside, outside]] - X[outside].mean(axis=0)
    pairs /= np.sqrt(np.square(pairs).mean(axis=(0, 1))) + 1e-100
    curved = (
        (pairs[..., None] * pairs[..., None, :]).reshape(2, len(edges), -1) if X.shape[1] <= _FEW_INPUTS else pairs**2
    )
    steps = np.hstack([pairs[0] - pairs[1], (curved[0] - curved[1]) / 2])
    steps /= np.linalg.norm(steps, axis=1, keepdims=True) + 1e-100
    # Errors of one size vote among themselves, as typing errors may fall among a change's. Two pairs in a row may share
    # a row, so neither votes on the other.
    sizes = doubts[inside]
    alike = np.abs(np.log(sizes)[:, None] - np.log(sizes)) < 1
    votes = np.sign(np.tril(steps @ steps.T * alike, -2).sum(axis=1))
    convincing = alike @ votes > _CONVINCING * np.sqrt(alike.sum(axis=1))
    return Change(float(sizes[convincing].max()), len(X), KEPT_ROWS) if convincing.any() else Change()


def _by_share(doubts: Array) -> Change:
    """The inputs always tell which of them are far out. They are a new range if they come often, and come back."""
    doubted = doubts[-KEPT_ROWS // 2 :] > 1
    if doubted.sum() < KEPT_ROWS // 16 or len(_edges(doubted)) < 5:
        return Change()
    return Change(float(np.median(doubts[doubts > 1])), len(doubts), KEPT_ROWS)


def find_change(rows: Recent, kind: int) -> Change:
    """In the lab values or in the inputs. Of two accounts of one change, that by place holds for longer."""
    doubts = rows.doubts[:, kind]
    if np.count_nonzero(doubts > 1) < LATEST // 2:
        return Change()
    tame = rows.doubts[:, CELL] <= 1
    place, time = _by_share(doubts) if kind == CELL else by_place(rows.X[tame], doubts[tame]), _by_time(doubts)
    return place if TOLERANCE * place.size > time.size else time
