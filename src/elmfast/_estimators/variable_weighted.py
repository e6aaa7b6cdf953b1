"""The variable-weighted ELM."""

from typing import Any

from elmfast._estimators.base import with_parameters
from elmfast._estimators.elm import ELMRegressor


@with_parameters
class VariableWeightedELMRegressor(ELMRegressor):
    """vwELM: each input is multiplied by its share λⱼ = |ρⱼ|/Σ|ρ| of the correlations with the target.

    The layer is H = g(input_scale·(X·diag(λ)·W + mean(λ)·b)). Because λ sums to 1, the paper's form,
    ``input_scale=1``, runs nearly linear; "auto" undoes that.

    Parameters
    ----------
    variable_weights : "correlation", "learned", "auto", array or None
        "correlation" is the default here. All other parameters are those of `ELMRegressor`.

    Attributes
    ----------
    variable_weights_ : (inputs,) array
        λ. All other attributes are those of `ELMRegressor`.
    """

    variable_weights: Any = "correlation"
