"""The ELM regressors."""

from typing import Any

import numpy as np

from elmfast._estimators.elm_base import ELMModel
from elmfast._estimators.solved import SolvedRegressor
from elmfast._types import Seed


class ELMRegressor(ELMModel, SolvedRegressor):
    """ELM."""

    def __init__(
        self,
        n_hidden: int | str = "auto",
        *,
        activation: str = "sigmoid",
        alpha: float | str = "auto",
        input_scale: float | str = "auto",
        variable_weights: Any = "auto",
        input_transform: Any = "auto",
        direct_links: bool = False,
        hidden_weights: Any = None,
        hidden_bias: Any = None,
        loss: str = "auto",
        bandwidth: float | str = "auto",
        max_iter: int = 30,
        tol: float = 1e-3,
        forgetting: float = 1.0,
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
