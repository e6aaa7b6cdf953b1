"""Where the natural tail of the errors ends, and gross errors begin.

Natural errors of one sign are modelled as s·(exp(g·|z|) - 1)/g for a standard normal z (Tukey's g-distribution): normal
for g = 0, and lognormal as g grows. Gross errors are spread evenly up to the largest error (the noise component of
Banfield and Raftery). We fit a histogram with and without them, on a grid. The log likelihood ratio is the evidence
for gross errors, and they begin where they outnumber the natural ones.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from elmfast._numbers import LOOSE_TIE, TINY
from elmfast._types import Array

SUSPICIOUS, CONVINCING = 2.0, 6.0  # log likelihood ratios
_LEAST_GROSS = 3.5  # in robust deviations
_SCALES = 2 ** np.arange(-1.5, 1.6, 0.25)  # times the scale that the smallest errors suggest
_SKEWS = np.array([LOOSE_TIE, 0.15, 0.3, 0.5, 0.8, 1.2, 1.7, 2.3])
_SYMMETRIC_SKEW = 0.5  # two tails wilder than this ruin a squared fit, and dropping both keeps the mean
_SKEW_COST = 2.0  # in log likelihood per unit of g
_GROSS_STARTS = np.array([0, 0.15, 0.3, 0.7])  # as shares of the largest error
_MANY = 5
_EXACT_COUNT = 50  # no real noise follows a formula: a bin says no more than one of this many rows


class Cut(NamedTuple):
    size: float = np.inf  # errors from here on are gross
    evidence: float = 0.0


def _outermost_cut(sizes: Array, skews: Array) -> Cut:
    """The sizes ascend."""
    n, top = len(sizes), sizes[-1]
    scale = np.clip(sizes[n // 4] / 0.32, 0.5, 8)  # 0.32 is the lower quartile of |z|
    edges = np.append(0, top * 2 ** (-np.arange(max(2 * np.log2(2 * top / scale), 2))[::-1].round() / 2))
    counts = np.diff(np.searchsorted(sizes, edges[1:], side="right"), prepend=0)
    beyond = 2 * ndtr(-np.log1p(skews[:, None, None] * edges / (scale * _SCALES[:, None])) / skews[:, None, None])
    beyond[..., -1] = 0  # the last bin is open
    natural = -np.diff(beyond).reshape(-1, len(counts))
    gross = np.diff(np.maximum(edges / top, _GROSS_STARTS[:, None])) / (1 - _GROSS_STARTS[:, None])
    n_gross = np.append(0, np.geomspace(1, 0.65 * n, 12))[:, None, None, None]
    good, bad = (n - n_gross) * natural[:, None], n_gross * gross  # (count, natural tail, start, bin)
    expected, trust = good + bad + TINY, 1 / (1 + counts / _EXACT_COUNT)
    likelihoods = np.log(expected) @ (counts * trust) - expected @ trust
    likelihoods -= _SKEW_COST * np.repeat(skews, len(_SCALES))[:, None]
    count, tail, start = np.unravel_index(likelihoods.argmax(), likelihoods.shape)
    good, bad = good[count, tail, 0], bad[count, 0, start]
    if not bad[-1] > good[-1]:
        return Cut()
    is_gross = (bad > good) | (np.cumsum(good[::-1])[::-1] < 0.1)  # or where no natural error is to be expected
    first = len(counts) - np.argmin(np.append(is_gross[::-1], False))
    return Cut(float(edges[first]), float(likelihoods.max() - likelihoods[0].max()))


def _find_cut(errors: Array, evidence: float, is_wild: bool) -> Cut:
    """For the positive ones of these ascending errors. Gross errors may come in several sizes: the smallest count.

    Two very long tails are natural unless they are `is_wild` noise.
    """
    if not errors[-1] > _LEAST_GROSS:
        return Cut()
    sizes, others = errors[(first := errors.searchsorted(0)) :].clip(max=1e8), -errors[:first][::-1]
    two_tailed = len(others) and 2 * others[int(0.9 * len(others))] > sizes[int(0.9 * len(sizes))]
    skews, cut = _SKEWS[_SKEWS <= _SYMMETRIC_SKEW] if two_tailed and is_wild else _SKEWS, Cut()
    while len(sizes) and sizes[-1] > _LEAST_GROSS and (inner := _outermost_cut(sizes, skews)).evidence >= evidence:
        # An error far smaller than the gross ones is more likely a hard row than one of them.
        size = max(inner.size, _LEAST_GROSS, np.median(sizes[sizes > inner.size]) / 3)
        cut, sizes, evidence = Cut(size, max(inner.evidence, cut.evidence)), sizes[sizes <= size], 1.5 * CONVINCING
    return cut


def find_cuts(errors: Array, evidence: float, is_wild: bool) -> tuple[Cut, Cut]:
    """Above and below, in robust deviations.

    Where gross errors are many, a weak hint of much smaller ones on the other side is no proof.
    """
    ordered = np.sort(errors)
    cuts = [_find_cut(each, evidence, is_wild) for each in (ordered, -ordered[::-1])]
    weaker = int(cuts[1].evidence < cuts[0].evidence)
    weak, strong = cuts[weaker], cuts[1 - weaker]
    if weak.evidence < 2 * CONVINCING and np.count_nonzero(np.abs(errors) > strong.size) >= _MANY:
        cuts[weaker] = weak._replace(size=max(weak.size, strong.size))
    return cuts[0], cuts[1]
