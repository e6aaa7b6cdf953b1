"""The stacked supervised autoencoder: a small network, its descent, and the two phases of training.

Inputs are used as given. Y is (rows, targets). A layer is a pair (weights, bias), with weights (inputs, nodes).
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Layer = tuple[Array, Array]
Term = tuple[Array, float, bool]  # targets, their share of the loss, and whether it is cross-entropy


def _sigmoid(z: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(0.5 * z)


# Each function of z, and its slope from z and the function's value h.
_ACTIVATIONS: dict[str, tuple[Callable[[Array], Array], Callable[[Array, Array], Array]]] = {
    "sigmoid": (_sigmoid, lambda z, h: h * (1 - h)),
    "tanh": (np.tanh, lambda z, h: 1 - h**2),
    "relu": (lambda z: np.maximum(z, 0), lambda z, h: z > 0),
    "sine": (np.sin, lambda z, h: np.cos(z)),
    "silu": (lambda z: z * _sigmoid(z), lambda z, h: h + _sigmoid(z) * (1 - h)),
}


def encode(X: Array, layers: Sequence[Layer], activation: str = "sigmoid") -> Array:
    """The top code of a stack of encoders."""
    for weights, bias in layers:
        X = _ACTIVATIONS[activation][0](X @ weights + bias)
    return X


def embedding_table(starts: Array, is_number: Array, base: Array, steps: Array, scales: Array) -> Array:
    """Input j has the rows from starts[j] on: its scale times (base + shape).

    A category's shape is its steps. A number's is their running sum, centred.
    """
    parts = []
    for start, stop, ordered, scale in zip(starts[:-1], starts[1:], is_number, scales, strict=True):
        walk = steps[start:stop].cumsum(axis=0)
        parts.append(scale * (base[start:stop] + (walk - walk.mean(axis=0) if ordered else steps[start:stop])))
    return np.vstack(parts)


def embed(positions: Array, starts: Array, table: Array) -> Array:
    """Each input's codes, side by side: straight lines through its rows of the table, flat beyond them."""
    parts = np.split(table, starts[1:-1])
    return np.column_stack(
        [np.interp(x, range(len(code)), code) for x, part in zip(positions.T, parts, strict=True) for code in part.T]
    )


def network_gradient(
    layers: Sequence[Layer],
    X: Array,
    terms: Sequence[Term],
    sample_weight: Array,
    *,
    activation: str,
    masks: Sequence[Array] | None = None,
) -> tuple[float, list[Layer]]:
    """The mean of weight times loss over these rows, and its gradient. `masks` multiply the hidden layers' outputs.

    The last layer's outputs z go to the terms in turn. Each adds share·‖z - t‖²/2, or share times the cross-entropy
    -Σ t·log σ(z) + (1 - t)·log(1 - σ(z)).
    """
    function, slope = _ACTIVATIONS[activation]
    inputs, slopes = [X], []
    for k, (weights, bias) in enumerate(layers[:-1]):
        z = inputs[-1] @ weights + bias
        h = function(z)
        inputs.append(h if masks is None else h * masks[k])
        slopes.append(slope(z, h) if masks is None else slope(z, h) * masks[k])
    outputs = inputs[-1] @ layers[-1][0] + layers[-1][1]

    loss, errors, w = 0.0, [], sample_weight[:, None] / len(X)
    for t, share, cross_entropy in terms:
        z, outputs = outputs[:, : t.shape[1]], outputs[:, t.shape[1] :]
        loss += share * (w * (np.logaddexp(0, z) - t * z if cross_entropy else (z - t) ** 2 / 2)).sum()
        errors.append(share * w * ((_sigmoid(z) if cross_entropy else z) - t))

    delta, gradient = np.hstack(errors), []
    for k in reversed(range(len(layers))):
        gradient.append((inputs[k].T @ delta, delta.sum(axis=0)))
        if k:
            delta = delta @ layers[k][0].T * slopes[k - 1]
    return loss, gradient[::-1]


def train_network(
    layers: Sequence[Layer],
    X: Array,
    terms: Sequence[Term],
    sample_weight: Array | None = None,
    *,
    orders: Iterable[Array],
    batch_size: int,
    learning_rate: float,
    activation: str = "sigmoid",
    optimizer: str = "adam",
    weight_decay: float = 0.0,
    dropout: float = 0.0,
    rng: np.random.Generator | None = None,
) -> tuple[list[Layer], list[float]]:
    """One epoch for each order of the rows, on the loss plus weight_decay·‖weights‖²/2. Also returns their losses."""
    w = np.ones(len(X)) if sample_weight is None else sample_weight
    layers = [(weights.copy(), bias.copy()) for weights, bias in layers]
    parameters = [array for layer in layers for array in layer]
    means, squares = [np.zeros_like(p) for p in parameters], [np.zeros_like(p) for p in parameters]
    rng, losses, step = np.random.default_rng(rng), [], 0
    for order in orders:
        total = 0.0
        for start in range(0, len(order), batch_size):
            rows, masks, step = order[start : start + batch_size], None, step + 1
            if dropout:
                masks = [(rng.random((len(rows), len(bias))) >= dropout) / (1 - dropout) for _, bias in layers[:-1]]
            batch = [(t[rows], share, cross_entropy) for t, share, cross_entropy in terms]
            loss, gradient = network_gradient(layers, X[rows], batch, w[rows], activation=activation, masks=masks)
            total += loss * len(rows)
            slopes = [g for (dw, db), (W, _) in zip(gradient, layers, strict=True) for g in (dw + weight_decay * W, db)]
            for p, g, mean, square in zip(parameters, slopes, means, squares, strict=True):
                if optimizer == "adam":
                    mean += 0.1 * (g - mean)
                    square += 0.001 * (g * g - square)
                    g = mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
                p -= learning_rate * g
        losses.append(total / len(order))
    return layers, losses


def stacked_autoencoder(
    X: Array,
    Y: Array,
    sample_weight: Array | None = None,
    *,
    hidden_layer_sizes: Sequence[int],
    supervision: float,
    pretrain_epochs: int,
    pretrain_batch_size: int,
    finetune_epochs: int,
    finetune_batch_size: int,
    rng: np.random.Generator,
    activation: str = "sigmoid",
    **descent: Any,
) -> list[Layer]:
    """SSupAE's encoders, for X and Y in [0, 1]; `supervision=0` is SAE. `descent` goes to `train_network`.

    Each layer learns (1 - supervision)·reconstruction + supervision·regression, through a decoder and a head that
    are then dropped. Fine-tuning goes through a linear head, also dropped. SSupAE-vwELM is vwELM on `encode`.
    """

    def draw(n_inputs: int, n_nodes: int) -> Layer:
        return rng.standard_normal((n_inputs, n_nodes)) / np.sqrt(n_inputs), np.zeros(n_nodes)

    def train(layers: list[Layer], inputs: Array, terms: list[Term], epochs: int, batch_size: int) -> list[Layer]:
        start = [*layers, draw(len(layers[-1][1]), sum(targets.shape[1] for targets, _, _ in terms))]
        orders = (rng.permutation(len(X)) for _ in range(epochs))
        settings: dict[str, Any] = {"orders": orders, "batch_size": batch_size, "activation": activation, "rng": rng}
        return train_network(start, inputs, terms, sample_weight, **settings, **descent)[0][:-1]

    stack: list[Layer] = []
    for n_nodes in hidden_layer_sizes:
        codes = encode(X, stack, activation)
        terms = [(codes, 1 - supervision, supervision > 0 and activation == "sigmoid"), (Y, supervision, True)]
        stack += train([draw(codes.shape[1], n_nodes)], codes, terms, pretrain_epochs, pretrain_batch_size)
    return train(stack, X, [(Y, 1.0, False)], finetune_epochs, finetune_batch_size)
