"""A kernel: a sum of terms, each a profile of a distance between two rows, at several scales.

    k(x, z) = Σ_terms Σ_r weights[r]·profile(gammas[r]·distance),    distance = Σ_columns metric[k]·gap(x[k], z[k])

| profile   | gap      | profile(t)                                                        |
| gaussian  | (x - z)² | exp(-t)                                                           |
| laplacian | |x - z|  | exp(-t), which has a corner at 0 and so can follow steps          |
| wavelet   | (x - z)² | exp(-t) times cos(1.75·√(2·tₖ)) for each number's part tₖ of t    |

In a column of categories the gap is 1 between different codes and 0 between equal ones, whatever the profile. That is
the distance between one-hot rows, at a cost that does not grow with the levels.
"""

from typing import Annotated, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from elmfast._ext.layers import radial_layer
from elmfast._records import Record
from elmfast._types import Array


class Profile(NamedTuple):
    power: int  # of the difference in a gap
    frequency: float = 0.0

    @property
    def steepness(self) -> float:
        """It falls from its peak as fast as exp(-t) would with this many times its gamma."""
        return 1 + self.frequency**2


PROFILES = {"gaussian": Profile(2), "laplacian": Profile(1), "wavelet": Profile(2, 1.75)}


class Term(Record):
    profile: Literal["gaussian", "laplacian", "wavelet"]
    gammas: Annotated[Array, "scales", "[0, inf)"]
    weights: Annotated[Array, "scales"]
    metric: Annotated[Array, "inputs", "[0, inf)"] | None = None  # 0 leaves a column out, and None is all 1

    def n_used(self, n_columns: int) -> int:
        return n_columns if self.metric is None else int(np.count_nonzero(self.metric))


class Kernel(Record):
    terms: Annotated[tuple[Term, ...], "terms"]
    categories: Annotated[Array, "inputs", np.bool_] | None = None  # the columns that hold codes

    @classmethod
    def gaussian(cls, gammas: ArrayLike = 1.0, weights: ArrayLike = 1.0) -> "Kernel":
        return cls((Term("gaussian", np.array(gammas, np.float64, ndmin=1), np.array(weights, np.float64, ndmin=1)),))

    @property
    def diagonal(self) -> float:
        """k(x, x), which is the same for every row."""
        return float(sum(term.weights.sum() for term in self.terms))

    def gram(self, X: Array, Z: Array | None = None) -> Array:
        return radial_layer(X if Z is None else Z, self).columns(X)

    def entry_cost(self, n_columns: int) -> float:
        """Of making one value, in floating-point operations of a float64 matrix product."""
        cost = 0.0
        for term in self.terms:
            profile, n_used = PROFILES[term.profile], term.n_used(n_columns)
            per_scale = 46 + 6 * n_used if profile.frequency else 16
            cost += 25 + (2.5 if profile.power == 2 else 4) * n_used + per_scale * len(term.gammas)
        return cost

    def reads(self, n_columns: int) -> Array:
        """Whether any term reads each column."""
        return np.any([np.ones(n_columns) if term.metric is None else term.metric for term in self.terms], axis=0)
