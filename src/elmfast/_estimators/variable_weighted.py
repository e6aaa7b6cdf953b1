"""The variable-weighted ELM."""

from typing import Any

import numpy as np

from elmfast._estimators.elm import ELMRegressor
from elmfast._types import Seed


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

    def __init__(
        self,
        n_hidden: int | str = "auto",
        *,
        activation: str = "sigmoid",
        alpha: float | str = "auto",
        input_scale: float | str = "auto",
        variable_weights: Any = "correlation",
        input_transform: Any = "auto",
        target_transform: Any = "auto",
        direct_links: bool | str = "auto",
        hidden_weights: Any = None,
        hidden_bias: Any = None,
        picked_nodes: Any = "auto",
        loss: str = "auto",
        bandwidth: float | str = "auto",
        max_iter: int = 30,
        tol: float = 1e-3,
        forgetting: float | str = 1.0,
        cv: Any = None,
        calibrate: bool | str = "auto",
        standardize: bool = True,
        fit_intercept: bool = True,
        dtype: Any = np.float64,
        n_threads: int | None = None,
        random_state: Seed = None,
        verbose: bool = False,
    ) -> None:
        self._store_parameters(locals())
