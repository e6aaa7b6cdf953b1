"""The kernel ELM regressor."""

from typing import Any

from elmfast._estimators.kernel_base import KernelModel
from elmfast._estimators.solved import SolvedRegressor
from elmfast._types import Seed


class KernelELMRegressor(KernelModel, SolvedRegressor):
    """Kernel ELM."""

    def __init__(
        self,
        *,
        alpha: float | str = "auto",
        gamma: Any = "auto",
        kernel: str = "gaussian",
        scale_weights: Any = None,
        variable_weights: Any = "auto",
        linear_weight: float | str = "auto",
        input_transform: Any = "auto",
        n_centers: int | str | None = "auto",
        loss: str = "auto",
        bandwidth: float | str = "auto",
        max_iter: int = 30,
        tol: float = 1e-3,
        cv: Any = None,
        calibrate: bool | str = "auto",
        standardize: bool = True,
        fit_intercept: bool = True,
        n_threads: int | None = None,
        random_state: Seed = None,
        verbose: bool = False,
    ) -> None:
        self._store_parameters(locals())
