"""What a fit has chosen, in sections. An estimator shows each field under its name with an underscore added.

The estimators' docstrings say what each one means.
"""

from functools import cached_property
from math import comb
from typing import Annotated

from elmfast._invariants import require
from elmfast._numbers import TRACE
from elmfast._records import Record, Sizes
from elmfast._stages.core import Dense, Stage
from elmfast._types import Array


class Choices(Record):
    """No other section has a field with the name of a section's first one."""


class InputChoices(Choices):
    variable_weights: Array
    input_transform: Array | None = None


class CenterChoices(Choices):
    n_centers: int
    solver: str
    linear_weight: float


class KernelChoices(Choices):
    scale_weights: Array
    gamma: Array | float
    rough_term: Array | None = None


class RandomScaleChoices(Choices):
    gamma_max: float
    gamma: Array


class LayerChoices(Choices):
    n_hidden: int
    input_scale: float
    hidden_weights: Array
    hidden_bias: Array
    direct_links: bool = False
    picked_nodes: Array | None = None


class TrainingChoices(Choices):
    hidden_layer_sizes: tuple[int, ...]
    pretrain_loss_curves: tuple[Array, ...]
    loss_curve: Array
    validation_loss_curve: Array


class StackChoices(Choices):
    encoder: Annotated[Stage, "inputs *"]
    seed: int


class EnsembleChoices(Choices):
    recipe_shares: tuple[tuple[str, float], ...]
    seed: int


class RegimeChoices(Choices):
    n_models: Annotated[int, "models"]
    memberships: Annotated[Array, "rows? models"]
    fuzziness: Annotated[float, "(1, inf)"]
    gate: str
    target_scale: Annotated[Array, "outputs"]
    objective: Array
    bandwidth: float | None


class PolynomialChoices(Choices):
    degree: Annotated[int, "[1, inf)"]
    coef: Array
    intercept: Array

    def check(self, sizes: Sizes) -> None:
        n_terms = comb(sizes["inputs"] + self.degree, self.degree) - 1
        require(self.coef.size == self.intercept.size * n_terms, "coef_ does not fit the degree")


class CascadeChoices(Choices):
    n_components: int
    hidden: Annotated[Stage, "inputs *"]
    hidden_weights: Array
    hidden_bias: Array
    input_scale: float


class ScoreChoices(Choices):
    probability_slope: Annotated[float, "(0, inf)"]
    score_map: Array | None = None

    @cached_property
    def mapping(self) -> Dense:
        """From the regression's outputs to the scores, which stay about as large."""
        assert self.score_map is not None
        table = self.score_map / slope_of(self.score_map)
        return Dense(table[:-1], table[-1])


def slope_of(score_map: Array) -> float:
    return max(float(score_map.diagonal().mean()), TRACE)
