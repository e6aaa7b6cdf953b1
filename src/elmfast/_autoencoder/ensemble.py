"""Try each recipe on held-out rows, blend them, and train more members of the recipes that earned a share.

The trial members each leave a fold out. Their errors there choose the blend: shares that are not negative and sum to
1 (Breiman's stacked regression). The same errors are the honest residuals for the intervals and the summary.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from math import log2, sqrt
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import nnls

from elmfast._autoencoder.inputs import embed, rounded
from elmfast._autoencoder.member import FIRST_ROUND, RECIPES, Lesson, Member, Recipe, Shape
from elmfast._autoencoder.stack import StackPlan
from elmfast._choices import Choices, EnsembleChoices, InputChoices, TrainingChoices
from elmfast._data.blocks import Block
from elmfast._data.summary import Summary
from elmfast._diagnosis.folds import few_folds, random_folds
from elmfast._ext.runtime import parallel_map
from elmfast._memory import require_memory
from elmfast._numbers import SEEDS
from elmfast._progress import progress
from elmfast._solvers.base import Folds
from elmfast._stages.core import Dense, Scale, Stage, Sum, chain
from elmfast._stages.members import Ensemble
from elmfast._types import Array, Indices

_ENOUGH_RESIDUALS = 2000
_LARGE = 8000  # rows. From here on a fit is held to a gradient booster's time, and predicts in float32
_LEAST_SHARE = 0.05  # a recipe with less is not worth its time in `predict`


class EnsemblePlan(NamedTuple):
    n_members: int | None  # that learn from all the rows
    given: StackPlan  # the user's settings
    seed: int
    least_line_share: float = 0.0


class Blended(NamedTuple):
    model: Stage
    members: Ensemble
    residuals: Array  # NaN where no fold tests the row
    choices: tuple[Choices, ...]


def _shape(n_rows: int, redundancy: float, n_members: int, given: StackPlan) -> Shape:
    """The members share one budget of rows seen. A large table's grows about as a gradient booster's time does."""
    # A layer's bias takes one more vector lane, so the widths are one short of a multiple of 16.
    width = 31 if n_rows < 400 else 47
    budget = 3.4e6 * min(n_rows / redundancy / 800, 1) ** 1.4 if n_rows < _LARGE else 2.4e6 * (n_rows / 10_000) ** 0.7
    batch_rows = given.finetune_batch_size or int(np.clip(2 ** round(log2(budget / n_members / 900)), 32, 512))
    steps = max(round(budget / n_members / batch_rows), min(2 * n_rows + 8, 100))
    if given.finetune_epochs is not None:
        steps = max(given.finetune_epochs * -(-n_rows // batch_rows), FIRST_ROUND)
    sizes = given.hidden_layer_sizes or (width, width)
    return Shape(sizes, batch_rows, steps, given.learning_rate, given.weight_decay or 0.0, given.dropout)


def _blend(residuals: Array, weights: Array) -> Array:
    """From (rows, targets, candidates). A slight ridge spreads the shares where the rows cannot tell them apart."""
    residuals = residuals * np.sqrt(weights)[:, None, None]
    errors = residuals[np.isfinite(residuals[:, 0, 0])].reshape(-1, residuals.shape[2])
    n_rows, n_recipes = errors.shape
    errors = errors / (np.linalg.norm(errors, axis=0).min() or 1)
    ridge = sqrt(0.2 / sqrt(n_rows)) * np.eye(n_recipes)
    shares = nnls(np.vstack([errors, ridge, np.ones(n_recipes)]), np.r_[np.zeros(n_rows + n_recipes), 1])[0]
    shares[shares < _LEAST_SHARE * shares.sum()] = 0
    return shares / shares.sum()


class _Aim(NamedTuple):
    """The targets are line(x) + spread·scaled, and a member learns `scaled`."""

    line: Dense  # of the scaled inputs
    spread: Array
    scaled: Array


class _Trained(NamedTuple):
    member: Member
    aim: _Aim
    tested: Indices

    @property
    def kind(self) -> int:
        return RECIPES.index(self.member.recipe)


class Line(NamedTuple):
    """The linear path."""

    scale: Scale
    fit: Callable[[Indices], Dense]  # to these rows, on their scaled inputs


class _Training:
    def __init__(self, block: Block, lesson: Lesson, shape: Shape, line: Line, rng: np.random.Generator) -> None:
        self.block, self.lesson, self.shape, self.line, self.rng = block, lesson, shape, line, rng

    def _aim(self, line: Dense, rows: Indices) -> _Aim:
        X, Y, weights = self.block
        rest = Y - chain(self.line.scale, line)(X)
        summary = Summary.of(rest[rows], weights[rows])
        scaled = rounded((rest - summary.mean) * summary.inverse_deviation, 12)
        return _Aim(Dense(line.weights, line.bias + summary.mean), summary.deviation * summary.varies, scaled)

    def start(self, recipes: Sequence[Recipe], rows: Indices, tested: Indices) -> list[_Trained]:
        line = self.line.fit(rows)
        aims = self._aim(Dense(0 * line.weights, 0 * line.bias), rows), self._aim(line, rows)
        started = []
        for recipe, seed in zip(recipes, self.rng.integers(SEEDS, size=len(recipes)).tolist(), strict=True):
            aim = aims[recipe.on_line]
            started.append(_Trained(Member(self.lesson, recipe, self.shape, aim.scaled, rows, seed), aim, tested))
        return started

    def _mean_square(self, errors: Array, rows: Indices) -> float:
        return float(np.average(np.square(errors).mean(axis=1), weights=self.lesson.weights[rows]))

    def try_out(self, trials: list[_Trained]) -> tuple[Array, Array]:
        """Train them in step, since a recipe's noise comes from all its folds. Gives (rounds, recipes) errors."""
        rounds, own, noise = self.shape.rounds, [], [np.ones(len(RECIPES))]

        def train(start: int, stop: int, trial: _Trained) -> tuple[float, float]:
            member, aim, tested = trial
            loss = member.train(start, stop, noise[-1][trial.kind])
            return 2 * loss, self._mean_square(member.predict(tested) - aim.scaled[tested], tested)

        for start, stop in progress(list(pairwise(rounds)), "trying recipes"):
            errors = np.reshape(parallel_map(partial(train, start, stop), trials), (-1, len(RECIPES), 2)).mean(axis=0)
            own.append(errors[:, 0])
            noise.append(np.fmin(errors[:, 1], 1))
        return np.array(own), np.array(noise)

    def finish(self, finals: list[_Trained], noise: Array) -> None:
        """These members leave no rows out, so they take the noise that the trial members had in each round."""

        def train(start: int, stop: int, level: Array, final: _Trained) -> None:
            final.member.train(start, stop, level[final.kind])

        for (start, stop), level in progress(list(zip(pairwise(self.shape.rounds), noise, strict=False)), "training"):
            parallel_map(partial(train, start, stop, level), finals)

    def residuals(self, trials: list[_Trained]) -> Array:
        """(rows, targets, candidates): each recipe's, and last the line's."""
        X, Y, _ = self.block
        residuals = np.full((*Y.shape, len(RECIPES) + 1), np.nan)
        for trial in trials:
            member, aim, tested = trial
            rest = Y[tested] - aim.line(self.line.scale(X[tested]))
            residuals[tested, :, trial.kind] = rest - aim.spread * member.predict(tested)
            if member.recipe.on_line:
                residuals[tested, :, -1] = rest
        return residuals

    def assemble(self, kept: list[_Trained], shares: Array) -> tuple[Stage, Ensemble]:
        """The model, and its members by themselves. A recipe's members divide its share evenly."""
        kinds = [each.kind for each in kept]
        parts = shares[kinds] / np.bincount(kinds)[kinds]
        line, inputs = self.line.fit(np.arange(len(self.block.X))), self.lesson.inputs
        weights, bias = shares[-1] * line.weights, shares[-1] * line.bias
        unit = np.max([aim.spread for _, aim, _ in kept], axis=0)  # the members' sum stays in float32's range
        layers = []
        for (member, aim, _), part in zip(kept, parts, strict=True):
            *hidden, last = (np.vstack(layer) for layer in member.trainer.layers())
            layers.append([*hidden, last * (part * aim.spread / np.where(unit, unit, 1))])
            weights, bias = weights + part * aim.line.weights, bias + part * aim.line.bias
        tables = np.array([member.trainer.table for member, _, _ in kept], np.float64)
        dtype: Any = "float32" if len(self.block.X) >= _LARGE else "float64"
        members = Ensemble(
            inputs.positions, inputs.starts, tables, tuple(map(np.array, zip(*layers, strict=True))), dtype
        )
        return Sum((chain(members, Scale(0 * unit, unit)), chain(self.line.scale, Dense(weights, bias)))), members


def _allot(shares: Array, count: int) -> list[Recipe]:
    """Each next member goes to the recipe with the greatest share for each member that it would have."""
    claims = shares[:, None] / (np.arange(count) + 0.5)
    return [RECIPES[k] for k in np.argsort(-claims, axis=None, kind="stable")[:count] // count]


def _lesson(block: Block, levels: Array, redundancy: float) -> Lesson:
    inputs = embed(block.X, levels, Summary.of(block.X).varies)
    weights = np.maximum(rounded(block.weights / block.weights.mean(), 16), 2**-16)
    return Lesson(inputs, rounded(inputs.positions(block.X), 8), weights, redundancy * np.square(weights).mean())


def _require_room(lesson: Lesson, shape: Shape, n_targets: int, n_members: int) -> None:
    """Each weight has 17 float32 companions, such as its moments and its last gradients."""
    base = lesson.inputs.base
    widths = lesson.positions.shape[1] * base.shape[1], *shape.sizes, n_targets
    n_weights = base.size + sum(a * b for a, b in pairwise(widths))
    require_memory(9 * n_weights * n_members, "Lower hidden_layer_sizes or n_members")


def train_ensemble(
    block: Block, levels: Array, folds: Folds, line: Line, plan: EnsemblePlan, redundancy: float
) -> Blended:
    """Every row of the block counts. Without `folds` the rows are independent."""
    rng, everything = np.random.default_rng(plan.seed), np.arange(len(block.X))
    # On a large table of independent rows a trial member misses so few that it can stay.
    trials_stay = not folds and len(everything) >= _LARGE
    folds = few_folds(folds) if folds else random_folds(everything, _ENOUGH_RESIDUALS, plan.seed)
    n_finals = plan.n_members or (8 if len(everything) < _LARGE else 2 if trials_stay else 4)
    n_members = len(folds) * len(RECIPES) + n_finals
    lesson, shape = _lesson(block, levels, redundancy), _shape(len(everything), redundancy, n_members, plan.given)
    _require_room(lesson, shape, block.Y.shape[1], n_members)
    training = _Training(block, lesson, shape, line, rng)

    trials = [trial for train, test in folds for trial in training.start(RECIPES, train, test)]
    own_errors, noise = training.try_out(trials)
    residuals = training.residuals(trials)
    shares = _blend(residuals * Summary.of(block.Y).inverse_deviation[:, None], lesson.weights)
    if shares[-1] < (least := plan.least_line_share):
        shares = np.append(shares[:-1] * (1 - least) / (1 - shares[-1]), least)

    # The trial members that do not stay give up their memory before the final ones take theirs.
    recipes = _allot(shares[:-1], n_finals)
    trials = [trial for trial in trials if shares[trial.kind] and (trials_stay or trial.member.recipe not in recipes)]
    finals = training.start(recipes, everything, everything[:0])
    training.finish(finals, noise)
    scales = np.zeros(block.X.shape[1])
    scales[lesson.inputs.positions.columns] = np.mean([final.member.scales for final in finals], axis=0)
    best = shares[:-1].argmax()
    names = *(recipe.name for recipe in RECIPES), "linear"
    choices = (
        InputChoices(scales),
        TrainingChoices(shape.sizes, (), own_errors[:, best] / 2, noise[1:, best] / 2),
        EnsembleChoices(tuple(zip(names, shares.tolist(), strict=True)), plan.seed),
    )
    return Blended(*training.assemble(finals + trials, shares), residuals @ shares, choices)
