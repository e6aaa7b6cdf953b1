"""One check per kind of stage: its arrays agree with each other, and with the width of the rows that reach it."""

from collections.abc import Callable
from math import isfinite
from typing import Any

from elmfast._memory import fits_in_memory
from elmfast._saving.shapes import check_arrays, check_choice, check_shape
from elmfast._stages.core import Chain, Dense, Expansion, Radial, Scale, Squash, Sum
from elmfast._stages.mixture import Clip, Mixture, Products, Proximity
from elmfast._stages.random_layer import ACTIVATIONS

# Stages may be shared, so a few lines of header could stand for billions of steps.
_MOST_STAGES = 10_000
_PRECISIONS = ("float64", "float32")
_DENSE_ACTIVATIONS = ("identity", *(name for name in ACTIVATIONS if name != "rbf"))


class Widths:
    """Follows the number of columns through stages, checking each."""

    def __init__(self) -> None:
        self.visits = 0

    def after(self, stage: Any, n_inputs: int) -> int:
        self.visits += 1
        if self.visits > _MOST_STAGES:
            raise ValueError(f"it has more than {_MOST_STAGES:,} stages")
        if type(stage) not in STAGE_CHECKS:
            raise ValueError(f"it has a {type(stage).__name__} in the place of a stage")
        return STAGE_CHECKS[type(stage)](stage, n_inputs, self)


def _scale(stage: Scale, n_inputs: int, widths: Widths) -> int:
    check_arrays(stage, {"inputs": n_inputs}, shift="inputs", factor="inputs")
    return n_inputs


def _squash(stage: Squash, n_inputs: int, widths: Widths) -> int:
    check_shape("Squash.chosen", stage.chosen, "inputs", {"inputs": n_inputs}, "b")
    return n_inputs


def _clip(stage: Clip, n_inputs: int, widths: Widths) -> int:
    check_arrays(stage, {"inputs": n_inputs}, low="inputs", high="inputs")
    return n_inputs


def _dense(stage: Dense, n_inputs: int, widths: Widths) -> int:
    check_choice(stage, "activation", _DENSE_ACTIVATIONS)
    check_choice(stage, "dtype", _PRECISIONS)
    return check_arrays(stage, {"inputs": n_inputs}, weights="inputs nodes", bias="nodes")["nodes"]


def _radial(stage: Radial, n_inputs: int, widths: Widths) -> int:
    check_choice(stage, "kernel", ("gaussian", "wavelet") if stage.center_gammas is None else ("gaussian",))
    check_choice(stage, "dtype", _PRECISIONS)
    check_arrays(
        stage, {"inputs": n_inputs}, centers="nodes inputs", gammas="scales", weights="scales", center_gammas="nodes"
    )
    if min(stage.gammas.tolist()) < 0 or (stage.center_gammas is not None and stage.center_gammas.min() < 0):
        raise ValueError("a Radial stage has a negative gamma")
    # A wavelet layer keeps a sine and a cosine for each scale, input and centre, in panels of up to 64 centres.
    if stage.kernel == "wavelet" and not fits_in_memory(64 * len(stage.gammas) * n_inputs * (stage.n_nodes + 64)):
        raise ValueError("its wavelet kernel needs more memory than this process may use")
    return stage.n_nodes


def _expansion(stage: Expansion, n_inputs: int, widths: Widths) -> int:
    lengths = {"nodes": widths.after(stage.nodes, n_inputs)}
    return check_arrays(stage, lengths, coefficients="nodes outputs", bias="outputs")["outputs"]


def _chain(stage: Chain, n_inputs: int, widths: Widths) -> int:
    for inner in stage.stages:
        n_inputs = widths.after(inner, n_inputs)
    return n_inputs


def _sum(stage: Sum, n_inputs: int, widths: Widths) -> int:
    found = {widths.after(branch, n_inputs) for branch in stage.branches}
    if len(found) != 1:
        raise ValueError(f"the branches of a Sum have {sorted(found)} outputs")
    return found.pop()


def _products(stage: Products, n_inputs: int, widths: Widths) -> int:
    check_shape("Products.factors", stage.factors, "columns degree", {}, "i")
    if not 0 <= stage.factors.min() <= stage.factors.max() <= n_inputs:
        raise ValueError("Products.factors names an input that the model does not have")
    return len(stage.factors)


def _proximity(stage: Proximity, n_inputs: int, widths: Widths) -> int:
    if not isfinite(stage.power):
        raise ValueError("Proximity.power is not finite")
    return check_arrays(stage, {"inputs": n_inputs}, centers="centers inputs")["centers"]


def _mixture(stage: Mixture, n_inputs: int, widths: Widths) -> int:
    n_outputs, rest = divmod(widths.after(stage.models, n_inputs), widths.after(stage.gate, n_inputs))
    if rest:
        raise ValueError("a Mixture's gate does not match its models")
    return n_outputs


STAGE_CHECKS: dict[type, Callable[[Any, int, Widths], int]] = {
    Chain: _chain,
    Clip: _clip,
    Dense: _dense,
    Expansion: _expansion,
    Mixture: _mixture,
    Products: _products,
    Proximity: _proximity,
    Radial: _radial,
    Scale: _scale,
    Squash: _squash,
    Sum: _sum,
}
