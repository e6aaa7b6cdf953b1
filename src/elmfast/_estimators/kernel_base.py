"""What the kernel regressors and the kernel classifier share."""

from typing import Any

from elmfast._estimators.base import with_parameters
from elmfast._estimators.predictor import Predictor
from elmfast._families.base import Family
from elmfast._families.kernel import KernelFamily


@with_parameters
class KernelModel(Predictor):
    _takes_codes = True

    gamma: Any = "auto"
    kernel: str = "gaussian"
    scale_weights: Any = None
    variable_weights: Any = "auto"
    linear_weight: float | str = "auto"
    input_transform: Any = "auto"
    rough_term: Any = "auto"
    n_centers: int | str | None = "auto"

    def _family(self, seed: int) -> Family:
        return self._from_parameters(KernelFamily, seed=seed)
