"""Whether a logarithm would suit the target, and how strong a one.

Each candidate is applied to both the targets and their held-out predictions (Carroll and Ruppert's "transform both
sides"), and scored by the normal likelihood of what is left, with the transform's Jacobian. That needs no new fit.
The best candidate then gets a search of its own, and must win on held-out rows in the target's own units.
"""

import numpy as np

from elmfast._data.blocks import even_weights
from elmfast._diagnosis.diagnosis import Diagnosis
from elmfast._numbers import TINY
from elmfast._stages.warp import Warp
from elmfast._tuning.kernel_search import Pilot
from elmfast._tuning.pilot import search_kernel
from elmfast._types import Array

_SOFTNESSES = (0.3, 1.0)  # the origin's distance from the short end of the targets, over the mean's
_LEAST_GAIN, _LEAST_GAIN_PER_ROW = 10.0, 0.15  # in log likelihood


def _promising_warp(Y: Array, residuals: Array) -> tuple[Warp | None, float]:
    """The best candidate, and its gain in log likelihood per row."""
    if Y.shape[1] > 1 or not np.ptp(Y):
        return None, 0.0
    mean = Y.mean()
    end, far_end = sorted((Y.min(), Y.max()), key=lambda value: abs(value - mean))
    best, best_gain = None, max(_LEAST_GAIN, _LEAST_GAIN_PER_ROW * len(Y))
    for softness in _SOFTNESSES:
        unit = softness * (mean - end)
        warp = Warp(float(end - unit), float(unit), float(np.log1p((far_end - end) / unit)))
        Z = warp(Y)
        shrinkage = np.square(residuals / unit).sum() / (np.square(Z - warp(Y - residuals)).sum() + TINY)
        if (gain := len(Y) / 2 * np.log(shrinkage + TINY) - Z.sum()) > best_gain:
            best, best_gain = warp, gain
    return best, best_gain / len(Y)


def choose_warp(diagnosis: Diagnosis, plain: Pilot) -> tuple[Pilot, Warp | None]:
    """The pilot for the warped target and the warp, or else the plain pilot."""
    # A record's neighbours flatter the comparison, and a drift in the logarithm would be multiplied.
    if diagnosis.in_time or plain.tested is None or plain.residuals is None:
        return plain, None
    warp, gain = _promising_warp(plain.tested.block.Y, plain.residuals)
    if warp is None:
        return plain, None
    warped = search_kernel(diagnosis.warped(warp), plain.request)
    assert warped.tested is not None
    assert warped.residuals is not None
    _, ours, theirs = np.intersect1d(warped.tested.indices, plain.tested.indices, return_indices=True)
    if not len(ours):
        return plain, None
    Y, residuals = plain.tested.block.Y[theirs], warped.residuals[ours]
    errors = warp.keeping_the_mean(Y, warp(Y) - residuals, even_weights(len(Y))).residuals(Y, residuals)
    # A few large values make this noisy. A barely likelier warp must win clearly, and a far likelier one not lose.
    excess = np.square(errors) - np.square(plain.residuals[theirs])
    if excess.sum() > min(1, 4 * gain - 1) * np.hypot.reduce(excess, axis=None):
        return plain, None
    return warped, warp
