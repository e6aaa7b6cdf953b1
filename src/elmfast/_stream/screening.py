"""Tell bad values in a stream from a change in the plant.

A gross error is set aside. But a bad value cannot be foreseen, so gross errors that can are a change, and are learned:

- By time: most of the latest rows have them.
- By place: the inputs tell which rows have them, as they tell the judge of a whole table of a regime.

A row's doubt is its error, or its inputs' distance from their range, over the least that counts as gross.
"""

from math import e
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np

from elmfast._records import Record
from elmfast._robust.regions import find_regions
from elmfast._stream.recent import CALIBRATING_ROWS, CELL, KEPT_ROWS, Recent
from elmfast._types import Array

LATEST = 32  # rows, three quarters of which must agree. Scattered bad values almost never reach that share
TOLERANCE = 4.0  # a change lets in doubts up to this many times its own
DOUBTED_BANDWIDTHS, _REJECTED_BANDWIDTHS = 2.0, 3.7  # where correntropy's weight is 0.14, and 0.001


class Policy(Record):
    forgetting: Annotated[float, "(0, 1]"] | None  # None is chosen by the running errors
    alpha: float | None  # None is tuned again from time to time
    screening: Literal["none", "gross", "correntropy"] = "none"
    bandwidth: float | None = None  # None follows the recent residuals

    def weigh(self, lab: Any, cell: Any) -> Any:
        """The robust weight of one row or of many, from their doubts."""
        if self.screening != "correntropy":
            return 1.0 * ((lab <= 1) & (cell <= 1))
        kept = (lab * DOUBTED_BANDWIDTHS < _REJECTED_BANDWIDTHS) & (cell <= 1)
        return kept * e ** (-((kept * lab * DOUBTED_BANDWIDTHS) ** 2) / 2)


class Change(NamedTuple):
    size: float = 0.0  # of its doubts
    n_rows: int = 0  # the latest rows, among which it shows
    window: int = 0  # as many rows without it show that it has ended


def _by_time(doubts: Array) -> Change:
    latest = np.sort(doubts[-LATEST:])
    size = float(latest[len(latest) // 2])
    if np.count_nonzero(latest > max(size / TOLERANCE, 1)) < 0.75 * LATEST:
        return Change()
    return Change(size, int(np.cumsum(np.sign(doubts[::-1] - 1)).argmax()) + 1, LATEST)


def by_place(X: Array, doubts: Array) -> Change:
    """Far larger errors than the change's own are left out, as typing errors may fall among them."""
    if np.count_nonzero(doubts > 1) < LATEST // 2:
        return Change()
    alike = doubts <= TOLERANCE * np.quantile(doubts[doubts > 1], 0.25)
    doubted = doubts[alike] > 1
    is_inside = 2 * find_regions(X[alike], doubted, np.mean, LATEST // 4, in_time=True)(X[alike]) > 1
    if is_inside.all() or 2 * np.count_nonzero(doubted & is_inside) <= doubted.sum():
        return Change()
    return Change(float(np.median(doubts[alike][doubted])), len(X), KEPT_ROWS)


def _by_share(doubts: Array) -> Change:
    """The inputs always tell which of them are far out. They are a new range if they come often, and come back."""
    doubted = doubts[-CALIBRATING_ROWS:] > 1
    if doubted.sum() < 2 * LATEST or np.count_nonzero(np.diff(doubted)) < 5:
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
