"""The range and ridge of random scales, searched on a layer with few centres."""

from dataclasses import replace

import numpy as np

from elmfast._diagnosis.diagnosis import Diagnosis
from elmfast._stages.basis import Basis
from elmfast._stages.core import Radial
from elmfast._stages.kernel import Kernel
from elmfast._tuning.kernel_choice import KernelChoice, KernelRequest, given_inputs
from elmfast._tuning.layer_search import search_layer
from elmfast._types import Array

_WIDTHS = (256, 512)
_USUAL_MOST_CENTERS = 4000


def random_scale_nodes(centers: Array, gamma_max: float, seed: int) -> Radial:
    gammas = gamma_max * (1 - np.random.default_rng(seed).random(len(centers)))
    return Radial(centers, Kernel.gaussian(), gammas)


def choose_random_scales(
    diagnosis: Diagnosis,
    request: KernelRequest,
    kernel: KernelChoice | None,
    gamma_max: float | None,
    n_centers: int | str | None,
    seed: int,
) -> KernelChoice:
    """The choice's one gamma is gamma_max. `kernel` is the pilot's, if there was one."""
    inputs, start = given_inputs(diagnosis, request), gamma_max
    if kernel is not None:
        inputs, start = kernel.inputs, start or 4 * float(np.exp(kernel.shares @ np.log(kernel.gammas)))
    assert start is not None
    if gamma_max is not None and request.alpha is not None:
        return KernelChoice(inputs, np.array([gamma_max]), np.ones(1), request.alpha)
    count = min(len(diagnosis.counted), n_centers if isinstance(n_centers, int | np.integer) else _USUAL_MOST_CENTERS)
    # The layer's inner products, and so the ridge and the linear term that balance them, grow with its width.
    if request.linear_weight is None:
        inputs = replace(inputs, linear_weight=inputs.linear_weight * count)

    def basis_at(scale: float, width: int) -> Basis:
        # In the rows' own order, a small table's centres draw the very scales that the final model will have.
        centers = diagnosis.trusted(width)
        nodes = random_scale_nodes(inputs.stage(centers.block.X[np.argsort(centers.indices)]), scale, seed)
        return Basis(inputs.stage, nodes, replace(inputs, linear_weight=inputs.linear_weight * width / count).links)

    widths = sorted({min(width, count, len(diagnosis.trusted(width).indices)) for width in _WIDTHS})
    found = search_layer(diagnosis, basis_at, start, 1.0 if gamma_max else 2.0, widths, request.fit_intercept)
    alpha = found.alpha * count / found.width if request.alpha is None else request.alpha
    return KernelChoice(inputs, np.array([found.scale]), np.ones(1), alpha)
