"""Each input as a position among its knots, and the table of codes that a member starts from.

A number's knots are quantiles, and a category's are its levels. A member learns a few codes at every knot, and draws
straight lines between them: the piecewise-linear embedding of Gorishniy, Rubachev and Babenko (2022). A number's codes
start as its standardised value and its normal score, so a member is a plain network until the data bend them.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from elmfast._data.blocks import MANY_ROWS, thinned
from elmfast._numbers import TIE
from elmfast._stages.ranks import Ranks, mid_ranks
from elmfast._types import Array, Indices

_TAIL = 0.002  # of the rows: a knot this near each end keeps a long tail from stretching the last piece
_MARGIN = 2.0  # deviations beyond the training range, over which the codes carry on along their trend
_PLAIN = 3.0  # deviations. Further out the standardised value grows as a logarithm


def rounded(values: Array, bits: int) -> Array:
    """Training amplifies the last bits of its data, and a change of units must not change those."""
    return np.floor(values * 2**bits + 0.5001) / 2**bits


class Embedded(NamedTuple):
    positions: Ranks
    starts: Indices  # each input's first row in the table, and then the count of rows
    is_number: Array
    base: Array  # (rows, codes)


def _number(values: Array, n_knots: int) -> tuple[Array, Array]:
    """The knots, and their two first codes. `values` ascend."""
    tie = TIE * (values[-1] - values[0])
    knots = values[np.diff(values, prepend=-np.inf) > tie]
    if len(knots) > n_knots:
        shares = np.sort([_TAIL, 1 - _TAIL, *np.linspace(0, 1, n_knots)])
        knots = values[np.round(shares * (len(values) - 1)).astype(np.intp)]
        knots = knots[np.diff(knots, prepend=-np.inf) > tie]
    ranks = mid_ranks(values, knots)
    scores = ndtri(np.pad(ranks, 1, "edge").clip(_TAIL, 1 - _TAIL)) * (len(knots) > 2)

    edge = len(values) // 100
    bulk = values.clip(values[edge], values[-1 - edge]) if values[-1 - edge] - values[edge] > tie else values
    deviation = bulk.std()
    knots = np.r_[knots[0] - _MARGIN * deviation, knots, knots[-1] + _MARGIN * deviation]
    scaled = (knots - bulk.mean()) / (deviation or 1)
    plain = scaled.clip(-_PLAIN, _PLAIN)
    return knots, np.column_stack([plain + np.sign(scaled) * np.log1p(np.abs(scaled - plain)), scores])


def embed(X: Array, levels: Array, varies: Array) -> Embedded:
    """A stuck column is left out. A wide table gets fewer codes for each input, since they set the cost."""
    columns = np.flatnonzero(varies) if varies.any() else np.zeros(1, np.intp)
    n_codes = 4 if len(columns) <= 32 else 2 if len(columns) <= 96 else 1
    n_knots = int(np.clip(np.sqrt(len(X)) / 1.4, 12, 128))
    # The extremes join the sample, or a rare flag could look stuck.
    sample = X if len(X) <= MANY_ROWS else np.vstack([thinned(X, MANY_ROWS), X.min(0), X.max(0)])
    knots, heights, codes = [], [], []
    for column in columns:
        if levels[column]:  # an unknown level is -1, and takes the first row
            at, first = np.array([-1, levels[column] - 1]), np.zeros((levels[column] + 1, 2))
        else:
            at, first = _number(np.sort(sample[:, column]), n_knots)
        knots.append(at * 1.0)
        heights.append(np.linspace(0, len(first) - 1, len(at)))
        codes.append(first)
    longest = max(map(len, knots))
    padded = (np.array([each[np.minimum(range(longest), len(each) - 1)] for each in part]) for part in (knots, heights))
    base = np.pad(rounded(np.vstack(codes), 12), ((0, 0), (0, 2)))[:, :n_codes]
    return Embedded(Ranks(columns, *padded), np.cumsum([0, *map(len, codes)]), levels[columns] == 0, base)
