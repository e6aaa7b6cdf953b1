"""The epochs of one network's training: row order, rate, decay, early stopping and divergence."""

from math import cos, pi
from typing import NamedTuple

import numpy as np

from elmfast._ext.training import Trainer
from elmfast._numbers import SEEDS
from elmfast._progress import progress
from elmfast._types import Array, Indices

# Targets have about unit size, and so has the loss of a network that has learned nothing.
_DIVERGED_LOSS = 1e6


class Curves(NamedTuple):
    training: Array
    validation: Array  # empty without early stopping


class Descent(NamedTuple):
    epochs: int
    rate: float
    anneals: bool  # whether the rate falls to 0 along half a cosine
    decay: float
    decay_per_loss: float  # more decay, in proportion to the last epoch's loss
    dropout: float
    patience: int

    def run(self, trainer: Trainer, rows: Indices, held_back: Indices, rng: np.random.Generator, label: str) -> Curves:
        """With held-back rows, the trainer ends in the state that was best on them."""
        training: list[float] = []
        validation: list[float] = []
        best_epoch, best_state = 0, None
        for epoch in progress(range(self.epochs), label):
            rate = self.rate * (1 + cos(pi * epoch / self.epochs)) / 2 if self.anneals else self.rate
            decay = self.decay + self.decay_per_loss * min(training[-1], 0.5) if training else self.decay
            seed = int(rng.integers(SEEDS)) if self.dropout else 0
            training.append(trainer.epoch(rng.permutation(rows), rate, decay, self.dropout, seed))
            require_no_divergence(training[-1], f"epoch {epoch + 1} of {label}", self.rate, self.decay)
            if len(held_back):
                validation.append(trainer.loss(held_back))
                if best_state is None or validation[-1] < validation[best_epoch]:
                    best_epoch, best_state = epoch, trainer.parameters.copy()
                elif epoch - best_epoch >= self.patience:
                    break
        if best_state is not None:
            trainer.parameters[:] = best_state
        # No loss has seen the last step yet.
        require_no_divergence(np.abs(trainer.parameters).max(), f"the last epoch of {label}", self.rate, self.decay)
        return Curves(np.array(training), np.array(validation))


def require_no_divergence(size: float, where: str, rate: float, decay: float) -> None:
    if not size < _DIVERGED_LOSS:
        remedy = f"lower learning_rate, which is {rate:g}" + (", or weight_decay." if decay else ".")
        raise ValueError(f"Training diverged in {where}: {remedy}")
