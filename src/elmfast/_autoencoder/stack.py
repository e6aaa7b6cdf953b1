"""Train a stack of encoders: each one alone on the joint loss, then all together through a temporary linear head."""

from math import ceil, log2, sqrt
from typing import Any, NamedTuple

import numpy as np

from elmfast._autoencoder.descent import Curves, Descent
from elmfast._choices import TrainingChoices
from elmfast._data.blocks import Block, stack_rows, unless_even
from elmfast._data.summary import Summary, require_squarable
from elmfast._ext.training import Trainer
from elmfast._memory import require_memory
from elmfast._stages.core import Chain, Dense, Scale
from elmfast._stages.inputs import standard_scale
from elmfast._types import Array, Indices

_Columns = tuple[Array, Array, Array]
_Layer = tuple[Array, Array]


class _Manner(NamedTuple):
    """What suits an activation. A sigmoid is a tanh of twice the width and half the height: its weights are larger."""

    input_gain: float  # of the initial weights, on standardised inputs
    code_gain: float  # and on codes
    center: float  # of its codes
    precision: float  # of the prior on the weights, for the automatic decay


_MANNERS = {
    "sigmoid": _Manner(2.0, 4.0, 0.5, 2.0),
    "tanh": _Manner(1.0, 1.0, 0.0, 15.0),
    "sine": _Manner(1.0, 1.0, 0.0, 15.0),
    "relu": _Manner(1.0, 1.0, 0.0, 30.0),
}
_PEAK_RATES = {"adam": 0.01, "sgd": 0.1}


class StackPlan(NamedTuple):
    """The estimators' parameters of the same names, with None for "auto"."""

    hidden_layer_sizes: tuple[int, ...] | None
    supervision: float
    activation: Any
    reconstruction_loss: str | None
    pretrain_epochs: int | None
    pretrain_batch_size: int | None
    finetune_epochs: int | None
    finetune_batch_size: int | None
    optimizer: str
    learning_rate: float | None
    weight_decay: float | None
    dropout: float
    n_iter_no_change: int


class Stack(NamedTuple):
    encoder: Chain  # a Scale, then a Dense for each layer
    choices: TrainingChoices


def layer_sizes(n_rows: int, n_targets: int) -> tuple[int, int]:
    width = min(max(8 * round(sqrt(n_rows) / 8), 48), 128)
    return max(width, n_targets), max(width // 2, n_targets)


def batch_size(n_rows: int) -> int:
    return min(max(2 ** round(log2(n_rows / 100)), 32), 256)


def epochs(n_rows: int, batch_rows: int, effort: float) -> int:
    """What a network learns depends on the count of steps, far more than on the count of passes."""
    steps = 5000 * max(1, n_rows / 2000) ** (1 / 3)
    return ceil(effort * min(max(steps / ceil(n_rows / batch_rows), 5), 500))


def _unit_range(summary: Summary) -> Scale:
    span = summary.high - summary.low
    return Scale(summary.low, np.divide(1, span, out=np.zeros_like(span), where=summary.inverse_deviation > 0))


def _read_as(values: Array, scale: Scale) -> _Columns:
    return values, scale.shift, scale.factor


class _StackTraining:
    """The table is read where it lies and scaled a tile at a time. Besides it, only one layer's codes are held."""

    def __init__(
        self, plan: StackPlan, block: Block, held_back: Indices, rng: np.random.Generator, redundancy: float
    ) -> None:
        self.plan, self.rng, self.manner, self.held_back = plan, rng, _MANNERS[plan.activation], held_back
        counts = block.weights > 0
        counts[held_back] = False
        self.rows, self.weights = np.flatnonzero(counts), block.weights / block.weights[counts].mean()
        self.effective_rows = len(self.rows) / redundancy / np.square(self.weights[counts]).mean()

        self.X, self.Y = block.X, block.Y
        self.x_summary = require_squarable(Summary.of(self.X, self.weights), "X")
        self.y_summary = require_squarable(Summary.of(self.Y, self.weights), "y")
        self.scale = standard_scale(self.x_summary)
        # A stuck column is left out, so that it changes neither the random draws nor the loss.
        self.used = self.scale.factor != 0 if self.scale.factor.any() else np.arange(self.X.shape[1]) == 0
        if not self.used.all():
            self.X = np.compress(self.used, self.X, axis=1)
            self.x_summary = Summary.of(self.X, self.weights)
        self.inputs = _read_as(self.X, standard_scale(self.x_summary))

    def _draw(self, n_inputs: int, n_nodes: int, gain: float, center: float) -> _Layer:
        weights = self.rng.standard_normal((n_inputs, n_nodes)) * (gain / sqrt(n_inputs))
        return weights, -center * weights.sum(axis=0)

    def _descend(
        self, layers: list[_Layer], inputs: _Columns, terms: list[tuple[_Columns, float, bool]], label: str, last: bool
    ) -> tuple[list[_Layer], Curves]:
        """Train one network, and drop its output layer. `last` marks the fine-tuning."""
        plan, n_rows = self.plan, len(self.rows)
        batch_rows = (plan.finetune_batch_size if last else plan.pretrain_batch_size) or batch_size(n_rows)
        n_epochs = plan.finetune_epochs if last else plan.pretrain_epochs
        # With the noise taken from the running loss, this decay is a Gaussian prior on the weights. Each encoder's
        # shrinkage compounds the others', so they share one precision out.
        precision = self.manner.precision / max(len(layers) - 1, 2)
        prior = 2 * precision / (self.effective_rows * self.Y.shape[1]) if last else 0.0
        descent = Descent(
            epochs=epochs(n_rows, batch_rows, 1 if last else 0.1) if n_epochs is None else n_epochs,
            rate=plan.learning_rate or _PEAK_RATES[plan.optimizer],
            anneals=plan.learning_rate is None,
            decay=plan.weight_decay or 0.0,
            decay_per_loss=prior if plan.weight_decay is None else 0.0,
            dropout=plan.dropout,
            patience=plan.n_iter_no_change,
        )
        trainer = Trainer(
            layers, plan.activation, inputs, terms, unless_even(self.weights), batch_rows, plan.optimizer == "adam"
        )
        curves = descent.run(trainer, self.rows, self.held_back, self.rng, label)
        return trainer.layers()[:-1], curves

    def _chain(self, scale: Scale, layers: list[_Layer]) -> Chain:
        return Chain((scale, *(Dense(weights, bias, self.plan.activation) for weights, bias in layers)))

    def _codes(self, layers: list[_Layer]) -> _Columns:
        """From the table, not from the codes below, which can then be gone already."""
        encode, widths = self._chain(standard_scale(self.x_summary), layers), [len(bias) for _, bias in layers]
        # A quarter of the usual block, since the chain holds two at once.
        codes = stack_rows(lambda which: encode(self.X[which]), len(self.X), 4 * max(self.X.shape[1], *widths))
        return codes, np.zeros(widths[-1]), np.ones(widths[-1])

    def pretrain(self, below: list[_Layer], n_nodes: int) -> tuple[_Layer, Curves]:
        plan, manner = self.plan, self.manner
        if below:
            encoder = self._draw(len(below[-1][1]), n_nodes, manner.code_gain, manner.center)
        else:
            encoder = self._draw(self.X.shape[1], n_nodes, manner.input_gain, 0.0)
        if plan.pretrain_epochs == 0:
            return encoder, Curves(np.empty(0), np.empty(0))
        inputs = self._codes(below) if below else self.inputs
        targets = inputs if below else _read_as(self.X, _unit_range(self.x_summary))
        suited = "cross_entropy" if plan.supervision > 0 and plan.activation == "sigmoid" else "squared"
        terms = []
        if plan.supervision < 1:
            terms.append((targets, 1 - plan.supervision, (plan.reconstruction_loss or suited) == "cross_entropy"))
        if plan.supervision > 0:
            terms.append((_read_as(self.Y, _unit_range(self.y_summary)), plan.supervision, True))
        # The decoder and the regression head, side by side.
        outputs = self._draw(n_nodes, sum(values.shape[1] for (values, _, _), _, _ in terms), 1.0, manner.center)
        label = f"pre-training layer {len(below) + 1}"
        (encoder,), curves = self._descend([encoder, outputs], inputs, terms, label, last=False)
        return encoder, curves

    def finetune(self, layers: list[_Layer]) -> tuple[list[_Layer], Curves]:
        n_targets = self.Y.shape[1]
        if self.plan.finetune_epochs == 0 or n_targets == 0:
            return layers, Curves(np.empty(0), np.empty(0))
        head = self._draw(len(layers[-1][1]), n_targets, 1.0, self.manner.center)
        term = (_read_as(self.Y, standard_scale(self.y_summary)), 1 / n_targets, False)
        return self._descend([*layers, head], self.inputs, [term], "fine-tuning", last=True)

    def encoder(self, layers: list[_Layer]) -> Chain:
        weights = np.zeros((len(self.used), len(layers[0][1])))
        weights[self.used] = layers[0][0]
        return self._chain(self.scale, [(weights, layers[0][1]), *layers[1:]])


def train_stack(
    plan: StackPlan, block: Block, held_back: Indices, rng: np.random.Generator, redundancy: float
) -> Stack:
    """`block.Y` has no columns when there is no target. The `held_back` rows decide when to stop, and teach nothing.

    `redundancy` is how many rows it takes to say something new, as in a record that is sampled faster than it moves.
    """
    training = _StackTraining(plan, block, held_back, rng, redundancy)
    (n_rows, n_inputs), n_targets = block.X.shape, block.Y.shape[1]
    sizes = plan.hidden_layer_sizes or layer_sizes(len(training.rows), n_targets)
    n_weights = sum(a * b for a, b in zip((n_inputs, *sizes), (*sizes, n_targets), strict=True))
    # Each weight has copies, two moments and up to 16 shards' gradients.
    require_memory(24 * n_weights + n_rows * max(sizes), "Lower hidden_layer_sizes")
    layers: list[_Layer] = []
    pretraining = []
    for n_nodes in sizes:
        layer, curves = training.pretrain(layers, n_nodes)
        layers.append(layer)
        pretraining.append(curves.training)
    layers, finetuning = training.finetune(layers)
    return Stack(training.encoder(layers), TrainingChoices(sizes, tuple(pretraining), *finetuning))
