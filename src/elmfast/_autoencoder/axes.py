"""The axes along which Adam moves a layer's weights.

Adam scales each weight's step by itself, so it is slow where the slopes of several weights move together, as they do
for correlated inputs. SOAP (Vyas et al., 2024) runs Adam in the eigenvectors of the gradients' scatter, on the side
of the nodes and on the side of the inputs. Here the scatter comes from the last few steps of each round of training.
"""

import numpy as np

from elmfast._ext.training import Trainer
from elmfast._numbers import EPSILON, LOOSE_TIE
from elmfast._types import Array

_WIDEST = 200  # a wider side costs more to turn than it gains
_MEMORY = 0.5  # of the earlier rounds' scatter


class Axes:
    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer
        self.known: dict[tuple[int, bool], tuple[Array, Array]] = {}  # a layer and its side: the scatter and the axes

    def _turn(self, key: tuple[int, bool], gradients: Array, moments: Array) -> Array | None:
        """New axes for the arrays' last dimension. The moments are carried over to them, in place."""
        if not 1 < (size := gradients.shape[-1]) <= _WIDEST:
            return None
        slopes = gradients.reshape(-1, size)
        scatter = slopes.T @ slopes
        scatter /= scatter.trace() + EPSILON**2
        if key in self.known:  # one step of the power method is enough to follow them
            earlier, old = self.known[key]
            scatter += _MEMORY * earlier
            axes = np.linalg.qr(scatter @ old + LOOSE_TIE * old)[0]
            turn = old.T @ axes
        else:
            turn = axes = np.linalg.eigh(scatter)[1][:, ::-1].copy()
        self.known[key] = scatter, axes
        moments[0], moments[1] = moments[0] @ turn, moments[1] @ turn**2
        return axes

    def follow(self) -> None:
        trainer = self.trainer
        layers = zip(trainer.blocks(trainer.gradients), trainer.blocks(trainer.moments), strict=True)
        for index, (gradients, moments) in enumerate(layers):
            node_axes = self._turn((index, False), gradients.swapaxes(1, 2), moments.swapaxes(1, 2))
            trainer.set_axes(index, node_axes, self._turn((index, True), gradients, moments))
