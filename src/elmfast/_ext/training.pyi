from collections.abc import Sequence
from typing import TypeAlias

from elmfast._types import Array, Indices

_Columns: TypeAlias = tuple[Array, Array, Array]  # (values, shift, factor), read as (values - shift)·factor
_Layers: TypeAlias = Sequence[tuple[Array, Array]]
_Embedding: TypeAlias = tuple[Indices, Array, Array, Array, Array]

ACTIVATIONS: dict[str, int]

class Network:
    """(weights, bias) layers. Every layer but the last has the activation: one of `ACTIVATIONS`, or "silu".

    With an embedding (starts, is_number, base, steps, scales), input j is a position in its rows of a table, which
    begin at starts[j]. The table has 1, 2 or 4 columns: see `reference.autoencoder.embedding_table`.
    """

    def __init__(
        self, layers: _Layers, activation: str, embedding: _Embedding | None = None, dtype: str = "float64"
    ) -> None: ...
    @property
    def parameters(self) -> Array:
        """All of them, flat and live: copy it to keep a state, and assign to it to go back."""

    @property
    def table(self) -> Array: ...
    def layers(self) -> list[tuple[Array, Array]]: ...
    def blocks(self, flat: Array) -> list[Array]:
        """Views of arrays that are laid out like the parameters: for each layer, a row per node with its bias last."""

    def embedding_in(self, flat: Array) -> tuple[Array, Array]:
        """The same for the embedding's steps and scales."""

class Members:
    """Networks of one shape, each with an embedding."""

    def __init__(self, networks: Sequence[Network]) -> None: ...
    def __call__(self, positions: Array) -> Array:
        """The sum of their outputs."""

class Trainer(Network):
    """A network under training. The rows are float64, and are read where they lie.

    The last layer's outputs go in turn to the terms (targets, share, cross_entropy): linear under half the squared
    error, or logistic under cross-entropy. `memory` is Adam's β₂.
    """

    # These are laid out like the parameters, and live.
    rates: Array  # multiply the rate
    decays: Array  # multiply the decay: at first 1 for the layers' weights, and 0 for all else
    moments: Array  # Adam's two
    gradients: Array  # with an embedding, those of the last eight steps, the newest first

    def __init__(
        self,
        layers: _Layers,
        activation: str,
        inputs: _Columns,
        terms: Sequence[tuple[_Columns, float, bool]],
        row_weights: Array | None,
        batch_size: int,
        adam: bool,
        embedding: _Embedding | None = None,
        dtype: str = "float64",
        memory: float = 0.999,
    ) -> None: ...
    def set_axes(self, index: int, node_axes: Array | None, input_axes: Array | None) -> None:
        """From now on, Adam moves this layer along the columns of these orthogonal matrices. Needs an embedding."""

    def loss(self, rows: Indices) -> float:
        """The mean of weight times loss, without dropout."""

    def epoch(
        self,
        rows: Indices,
        rate: float,
        decay: float = 0,
        dropout: float = 0,
        seed: int = 0,
        rate_change: float = 0,
        shrink: float = 0,
    ) -> float:
        """Step through the rows in order, with a penalty of decay·‖weights‖²/2. Return the mean loss on the way.

        The rate moves by `rate_change` on the way. With an embedding, each step also takes rate·shrink off each weight.
        """
