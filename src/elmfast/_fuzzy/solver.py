"""One fuzzy fit on given columns and from a given start: the loop, then the gate, as a model of the raw rows."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from elmfast._data.blocks import Block, unless_even
from elmfast._data.rows import Rows
from elmfast._data.summary import Summary
from elmfast._fuzzy.gate import Gate, GateRows, learn_gate
from elmfast._fuzzy.loop import TOLERANCE, FuzzyLoop, Models, Sharing
from elmfast._fuzzy.space import Space, followed_by
from elmfast._numbers import HUGE
from elmfast._solvers.base import Folds, Solution, Solver, out_of_fold
from elmfast._solvers.factor import row_squares
from elmfast._stages.core import Dense, Scale, Stage, chain
from elmfast._stages.mixture import Mixture, Proximity, in_strips
from elmfast._types import Array, Indices

SAMPLE_ROWS = 2000
_GATE_ROWS = 30_000


def spread(weights: Array, count: int) -> tuple[Indices, Array]:
    """At most `count` rows that stand for all, and their weights. Heavy rows are sure to be among them."""
    rows = np.flatnonzero(weights)
    if len(rows) <= count:
        return rows, weights[rows]
    reached = np.cumsum(weights[rows])
    taken, times = np.unique(
        np.searchsorted(reached, (np.arange(count) + 0.5) / count * reached[-1]), return_counts=True
    )
    return rows[taken], times * (reached[-1] / len(rows))


def residuals_by_model(model: Stage, block: Block) -> Array:
    """(rows, models, targets)"""
    assert isinstance(model, Mixture)
    return block.Y[:, None] - in_strips(model.models, block.X).reshape(len(block.Y), -1, block.Y.shape[1])


def scaled_errors(residuals: Array, targets: Scale) -> Array:
    """The squares, added over the targets."""
    scaled = np.clip(residuals * targets.factor, -HUGE, HUGE)
    return row_squares(scaled)


class Setting(NamedTuple):
    """What stays the same from the sample to all rows."""

    summary: Summary  # of the inputs
    targets: Scale  # to a spread of 1
    fuzziness: float
    gate: str
    max_iter: int
    tol: float

    def loop(self, rows: Rows, space: Space) -> FuzzyLoop:
        Y = np.clip(self.targets(rows.targets()), -HUGE, HUGE)
        return FuzzyLoop(space.Z, Y, unless_even(rows.weights), self.fuzziness)


class Start(NamedTuple):
    shares: Array  # (rows, models): each row's weight in each model's first fit
    alpha: float
    bandwidth: float  # of the scaled targets


@dataclass(frozen=True, eq=False)
class FuzzySolution(Solution):
    model: Mixture
    models: Models
    gate: Gate | None  # if it is learned
    solver: "FuzzySolver"

    @cached_property
    def sharing(self) -> Sharing:
        return self.solver.loop.sharing(self.models)

    @property
    def reweighting(self) -> tuple[Array | bool, int]:
        return self.sharing.trust, len(self.models.objectives)


@dataclass(frozen=True, eq=False)
class FuzzySolver(Solver):
    rows: Rows
    space: Space
    setting: Setting
    folds: Folds  # no formula leaves one row out of the memberships and the gate, so these stand in
    start: Start

    @cached_property
    def loop(self) -> FuzzyLoop:
        return self.setting.loop(self.rows, self.space)

    def on_columns(self, models: Models) -> tuple[Array, Array]:
        """The (columns, models·targets) weights and the bias, in the targets' units."""
        coefficients = models.coefficients / self.setting.targets.factor[:, None]
        coefficients[:, :, 0] += self.setting.targets.shift
        return self.space.on_columns(coefficients.reshape(-1, coefficients.shape[2]))

    def _evidence(self, models: Models, weights: Array, count: int) -> GateRows:
        which, weights = spread(weights, count)
        errors = FuzzyLoop(self.loop.Z[which], self.loop.Y[which], None, self.setting.fuzziness).errors(models)
        trust = Sharing.of(errors.copy(), self.setting.fuzziness, models.bandwidth).trust
        return GateRows.of(self.rows.take(which).X, errors, weights, trust)

    def _mixture(self, models: Models, weights: Array, gate: Gate | None, rough: bool) -> tuple[Mixture, Gate | None]:
        hidden, layer = self.space.hidden, self.on_columns(models)
        if len(models.coefficients) == 1:
            return Mixture(
                followed_by(hidden, *layer), chain(Dense(np.zeros((self.rows.n_inputs, 1)), np.zeros(1)))
            ), None
        if self.setting.gate == "learned":
            evidence = partial(self._evidence, models, weights)
            if gate is not None:
                gate = gate.refitted(evidence(_GATE_ROWS))
            else:
                many = evidence(_GATE_ROWS) if self.rows.n_rows > SAMPLE_ROWS else None
                gate = learn_gate(evidence(SAMPLE_ROWS), many, self.setting.summary, may_bend=not rough)
            return Mixture(followed_by(hidden, *layer), gate.stage), gate
        held, sums = models.moments[:, :1, 0], models.moments[:, 1 : 1 + self.loop.Z.shape[1], 0]
        centers = self.space.mean + sums / np.where(held > 0, held, 1) @ self.space.axes.T
        # The centres need the hidden columns anyway, so the models then read them too.
        scores: Stage = Proximity(centers, self.setting.fuzziness / (self.setting.fuzziness - 1))
        return Mixture(chain(hidden, Dense(*layer)), chain(hidden, scores)), None

    def solve(
        self, weights: Array, start: Solution | None = None, *, rough: bool = False, leave_one_out: bool = False
    ) -> FuzzySolution:
        """The loop always runs from `self.start`. An earlier solution lends its gate's form."""
        loop, (shares, alpha, bandwidth) = self.loop._replace(weights=unless_even(weights)), self.start
        if rough and not weights.all():
            used = np.flatnonzero(weights)
            loop, shares = FuzzyLoop(loop.Z[used], loop.Y[used], weights[used], self.setting.fuzziness), shares[used]
        models = loop.run(
            loop.moments(shares), alpha, bandwidth, self.setting.max_iter, TOLERANCE if rough else self.setting.tol
        )
        model, gate = self._mixture(models, weights, start.gate if isinstance(start, FuzzySolution) else None, rough)
        return FuzzySolution(self, weights, model, None, "direct", 0, models, gate)

    def held_out_residuals(self, solution: Solution, folds: Folds) -> Array:
        return out_of_fold(self, solution.weights, folds or self.folds, solution)
