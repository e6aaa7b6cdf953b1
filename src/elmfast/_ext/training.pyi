from collections.abc import Sequence
from typing import TypeAlias

from elmfast._types import Array, Indices

_Columns: TypeAlias = tuple[Array, Array, Array]  # (values, shift, factor), read as (values - shift)·factor

ACTIVATIONS: dict[str, int]

class Trainer:
    """The (weights, bias) layers under training. Arrays are float64, and are read where they lie.

    Every layer but the last has the activation. The last one's outputs go in turn to the terms
    (targets, share, cross_entropy): linear under half the squared error, or logistic under cross-entropy.
    """

    def __init__(
        self,
        layers: Sequence[tuple[Array, Array]],
        activation: str,
        inputs: _Columns,
        terms: Sequence[tuple[_Columns, float, bool]],
        row_weights: Array | None,
        batch_size: int,
        adam: bool,
    ) -> None: ...
    @property
    def parameters(self) -> Array:
        """All of them, flat and live: copy it to keep a state, and assign to it to go back."""

    def layers(self) -> list[tuple[Array, Array]]: ...
    def loss(self, rows: Indices) -> float:
        """The mean of weight times loss, without dropout."""

    def epoch(self, rows: Indices, rate: float, decay: float = 0, dropout: float = 0, seed: int = 0) -> float:
        """Step through the rows in order, with a penalty of decay·‖weights‖²/2. Return the mean loss on the way."""
