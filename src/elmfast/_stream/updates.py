"""A ridge solution that follows arriving rows.

An anchor holds the statistics of all earlier rows, and is solved exactly. Single rows then move the solution by
rank-one steps, O(columns²) each. Every so often they are added to the statistics, and the steps are thrown away, so
rounding errors never pile up. Nothing is changed in place: a call that fails leaves the old stream whole.
"""

from functools import cached_property
from math import hypot, sqrt
from typing import Annotated

import numpy as np

from elmfast._data.blocks import Block
from elmfast._ext.updates import Innovation, joined
from elmfast._invariants import require
from elmfast._numbers import HUGE
from elmfast._records import Record, Sizes
from elmfast._stages.core import Stage
from elmfast._stream.anchor import Anchor
from elmfast._stream.recent import LAB, Recent
from elmfast._stream.screening import LATEST, Policy
from elmfast._stream.trials import Probation, absorb
from elmfast._types import Array

_LARGEST_STEP = 1e7  # weight·‖u‖², beyond which a rank-one step keeps too few digits
# Lab values come late, so a prediction is made some rows ahead of the model. Residuals are taken up to this far ahead.
_LEAD = 32
_WATCHED_ROWS = 8


def stacked(coefficients: Array, intercept: Array) -> Array:
    return np.ascontiguousarray(np.concatenate([coefficients, intercept[None]]).T)


class Stream(Record):
    anchor: Anchor
    solution: Annotated[Array, "outputs unknowns"]  # the intercept last
    trials: tuple[Probation, ...] = ()
    # Since the anchor: each row, a gain for each that was learned, and the solution before every `_LEAD` rows.
    rows: tuple[Annotated[Array, "1 inputs+outputs+4"], ...] = ()  # [x, y, weight, two doubts, robust weight]
    gains: tuple[Annotated[Array, "1 unknowns"], ...] = ()
    earlier: tuple[Annotated[Array, "outputs unknowns"], ...] = ()

    def check(self, sizes: Sizes) -> None:
        require(sizes["unknowns"] == self.anchor.basis.n_columns(sizes["inputs"]) + 1, "Stream.solution is misshapen")

    @classmethod
    def at(cls, anchor: Anchor, trials: tuple[Probation, ...] = ()) -> "Stream":
        return cls(anchor, stacked(*anchor.solved[:2]), trials)

    def model(self, solution: Array | None = None) -> Stage:
        solution = self.solution if solution is None else solution
        return self.anchor.basis.model(solution[:, :-1].T, solution[:, -1])

    def _last_doubts(self) -> list[float]:
        return [*self.anchor.recent.doubts[-2:, LAB], *(row.item(-3) for row in self.rows[-2:])][-2:]

    def _may_have_turned(self, x: Array, y: Array) -> bool:
        """Whether a change may have begun or ended, which should not wait for the next anchor."""
        if sum([row.item(-1) for row in self.rows[-_WATCHED_ROWS:]]) < _WATCHED_ROWS / 3:
            return True
        return any(trial.window == LATEST and trial.doubts(x, y).item() <= 1 for trial in self.trials)

    def step(self, x: Array, y: Array, weight: float) -> tuple["Stream", float] | None:
        """Learn one row, and give its robust weight too. None when it is time for `merge`."""
        anchor, age, solution, gains = self.anchor, len(self.rows), self.solution, self.gains
        if age >= anchor.period or (age and not age % _WATCHED_ROWS and self._may_have_turned(x, y)):
            return None
        policy, lab, cell = anchor.policy, 0.0, min(anchor.span.wildness(x).item(), HUGE)
        news = Innovation(*anchor.whitening, gains, solution, anchor.basis.columns(x), y)
        # Raising each new row's weight is the same as fading all the others.
        raised = weight / anchor.forgetting ** (len(gains) + 1)
        if not (raised * news.whitened_squares < _LARGEST_STEP and raised * news.residual_squares < HUGE**2):
            return None  # `merge` keeps more digits, and can refuse a value that is too large
        if policy.screening != "none":
            lab = min(hypot(*(news.residuals[0] / anchor.limits).tolist()), HUGE)
            if policy.bandwidth is None:
                lab /= sqrt(1 + raised * news.leverage)
        earlier = self.earlier if age % _LEAD else (*self.earlier, solution)
        in_a_run = lab > 1 and min(self._last_doubts(), default=0) > 1
        if robust := policy.weigh(lab / (anchor.tolerance if in_a_run else anchor.leeway), cell):
            gain, solution = news.accept(raised * robust)
            gains += (gain,)
        rows = (*self.rows, joined(x, y, (weight, lab, cell, robust)))
        return Stream(anchor, solution, self.trials, rows, gains, earlier), robust

    @cached_property
    def pending(self) -> Recent:
        """The rows since the anchor."""
        n_inputs, n_targets = len(self.anchor.span.center), len(self.solution)
        rows = np.concatenate([np.empty((0, n_inputs + n_targets + 4)), *self.rows])
        X, Y, rest = map(np.ascontiguousarray, np.hsplit(rows, [n_inputs, n_inputs + n_targets]))
        residuals = Y.copy()
        for number, solution in enumerate(self.earlier):
            which = slice(number * _LEAD, (number + 1) * _LEAD)
            residuals[which] -= self.model(solution)(X[which])
        return Recent(X, Y, rest[:, 0], residuals, rest[:, 1:-1], rest[:, -1])

    def merge(self, block: Block, policy: Policy | None = None) -> tuple["Stream", Array]:
        """Add the pending rows and the block's to the statistics, and solve afresh. `policy` holds from then on."""
        anchor, new = self.anchor, self.pending if self.rows or not len(block.X) else None
        if len(block.X):
            judged = anchor.judged(block, self.model() if new else anchor.model, (new or anchor.recent).doubts)
            new = new.then(judged) if new else judged
        assert new is not None
        anchor, trials, rows = absorb(self.anchor, self.trials, new)
        return Stream.at(anchor.under(policy) if policy else anchor, trials), rows.latest(len(block.X)).robust
