"""One member of the ensemble: an embedding and a small stack, trained to a recipe.

The loss is half the squared error, plus a Gaussian prior on the weights, on the embedding's bends and on one scale
for each input. A product of two things under such priors is sparse, so idle inputs fade. The prior and the dropout
grow with the noise, which is the held-out error so far: they restrain a noisy fit, and vanish on a clean one.
The learned scales, and the decay that is kept apart from the gradient, follow RealMLP (Holzmüller et al., 2024).
"""

from math import sqrt
from typing import NamedTuple

import numpy as np

from elmfast._autoencoder.axes import Axes
from elmfast._autoencoder.descent import require_no_divergence
from elmfast._autoencoder.inputs import Embedded
from elmfast._data.blocks import unless_even
from elmfast._ext.training import Members, Trainer
from elmfast._numbers import SEEDS
from elmfast._types import Array, Indices


class Recipe(NamedTuple):
    name: str
    rate: float  # at its peak
    prior: float  # the precision for the layers' weights
    shrink: float  # decay apart from the gradient, per unit of the rate
    dropout: float  # per unit of noise
    bend_rate: float  # the embedding's, over the layers'
    bend_prior: float  # likewise
    first_bends: float  # their random size at the start
    scale_prior: float
    on_line: bool = False  # whether it learns what a linear model leaves


# Tables differ most in their noise and their roughness, and no one recipe suits them all.
RECIPES = (
    Recipe("balanced", 0.03, 1.2, 0.03, 0.3, 2.5, 0.2, 0.4, 1.1),
    Recipe("smooth", 0.05, 0.4, 0.1, 0.0, 0.6, 5.0, 0.4, 0.6, on_line=True),
    Recipe("cautious", 0.025, 2.5, 0.1, 0.2, 0.7, 1.0, 1.0, 3.0, on_line=True),
    Recipe("rough", 0.05, 0.5, 0.02, 0.0, 1.6, 0.2, 1.2, 1.2),
)
_WARM_UP, _COOL_DOWN = 0.05, 0.8  # shares of the steps, over which the rate rises from 0 and falls to 0
_OUTPUT_RATE, _CATEGORY_RATE = 0.2, 3.0
_ADAM_MEMORY = 0.95
FIRST_ROUND = 8  # steps


class Shape(NamedTuple):
    sizes: tuple[int, ...]
    batch_rows: int
    steps: int
    rate: float | None = None  # in place of each recipe's
    decay: float = 0.0  # on top of each recipe's
    dropout: float = 0.0  # likewise

    @property
    def rounds(self) -> Indices:
        """The steps at which the noise and the axes are brought up to date: often at first, when they change fast."""
        count = int(np.clip(sqrt(self.steps) / 4, 3, 14))
        return np.unique(np.r_[FIRST_ROUND, np.round(self.steps * np.linspace(0, 1, count + 1) ** 1.5)]).astype(np.intp)


class Lesson(NamedTuple):
    """What all members learn from."""

    inputs: Embedded
    positions: Array
    weights: Array
    redundancy: float  # how many rows it takes to say something new


def _first_layers(sizes: list[int], n_inputs: int, rng: np.random.Generator) -> list[tuple[Array, Array]]:
    gains = [2 / sqrt(n_inputs), *(1.4 / sqrt(size) for size in sizes[1:-2]), 0.1 / sqrt(sizes[-2])]
    weights = [gain * rng.standard_normal(sizes[k : k + 2]) for k, gain in enumerate(gains)]
    return list(zip(weights, [*map(rng.standard_normal, sizes[1:-1]), np.zeros(sizes[-1])], strict=True))


class Member:
    def __init__(self, lesson: Lesson, recipe: Recipe, shape: Shape, targets: Array, rows: Indices, seed: int) -> None:
        """`targets` have unit size."""
        self.lesson, self.recipe, self.shape, self.targets, self.rows = lesson, recipe, shape, targets, rows
        self.rng, self.queue = np.random.default_rng(seed), rows[:0]
        (_, starts, is_number, base), positions = lesson.inputs, lesson.positions
        n_inputs, n_targets, lengths = len(is_number), targets.shape[1], np.diff(starts)

        terms = [((targets, np.zeros(n_targets), np.ones(n_targets)), 1 / n_targets, False)]
        sizes = [n_inputs * base.shape[1], *shape.sizes, n_targets]

        def by_knot(of_numbers: Array | float, of_categories: Array | float) -> Array:
            return np.repeat(np.where(is_number, of_numbers, of_categories), lengths)[:, None]

        # A number's steps add up to a random walk, whose size must not depend on the count of knots.
        unit = by_knot(1 / np.sqrt(lengths), 1.0)
        steps = self.rng.standard_normal(base.shape) * unit * by_knot(recipe.first_bends, 0.3)
        self.trainer = trainer = Trainer(
            _first_layers(sizes, n_inputs, self.rng),
            "silu",
            (positions, np.zeros(n_inputs), np.ones(n_inputs)),
            terms,
            unless_even(lesson.weights),
            shape.batch_rows,
            True,
            (starts, is_number, base, steps, np.ones(n_inputs)),
            "float32",
            _ADAM_MEMORY,
        )
        trainer.blocks(trainer.rates)[-1][:] = _OUTPUT_RATE
        bend_rates = recipe.bend_rate * np.sqrt(np.maximum(lengths / 32, 1))
        trainer.embedding_in(trainer.rates)[0][:] = unit * by_knot(bend_rates, _CATEGORY_RATE)
        step_decays, scale_decays = trainer.embedding_in(trainer.decays)
        # Of many levels, each is expected to matter less.
        step_decays[:], scale_decays[:] = by_knot(recipe.bend_prior * lengths, np.sqrt(lengths)), recipe.scale_prior
        self.axes = Axes(trainer)

    @property
    def scales(self) -> Array:
        """How far each input moves the first layer's nodes, over its knots."""
        tables = np.split(self.trainer.table, self.lesson.inputs.starts[1:-1])
        weights = np.split(self.trainer.layers()[0][0], len(tables))
        return np.array([(table @ own).std(axis=0).mean() for table, own in zip(tables, weights, strict=True)])

    def _rate(self, step: int) -> float:
        done = step / self.shape.steps
        return (self.shape.rate or self.recipe.rate) * min((done + 0.002) / _WARM_UP, 1, (1 - done) / _COOL_DOWN)

    def train(self, start: int, stop: int, noise: float) -> float:
        """One round of steps. Returns its mean loss."""
        recipe, count = self.recipe, (stop - start) * min(self.shape.batch_rows, len(self.targets))
        n_epochs = max(0, -((len(self.queue) - count) // len(self.rows)))
        epochs = self.rng.permuted(np.tile(self.rows, (n_epochs, 1)), axis=1)
        order, self.queue = np.split(np.append(self.queue, epochs), [count])
        decay = recipe.prior * noise * self.lesson.redundancy / len(self.rows) / self.targets.shape[1]
        rate, seed = self._rate(start), int(self.rng.integers(SEEDS))
        dropout = 1 - (1 - recipe.dropout * noise) * (1 - self.shape.dropout)
        loss = self.trainer.epoch(
            order, rate, decay + self.shape.decay, dropout, seed, self._rate(stop) - rate, recipe.shrink
        )
        if self.shape.rate or self.shape.decay:
            require_no_divergence(loss, "a member", self.shape.rate or recipe.rate, self.shape.decay)
        if stop < self.shape.steps:
            self.axes.follow()
        return loss

    def predict(self, rows: Indices) -> Array:
        return Members([self.trainer])(self.lesson.positions[rows])
