"""The parameters that weigh and squash the inputs, which every family shares."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from elmfast._families.base import PilotedFamily
from elmfast._stages.inputs import SQUASHING_ROWS
from elmfast._tuning.kernel_choice import KernelRequest
from elmfast._types import Array, Indices, is_auto, sized


def given_array(value: Any) -> Array | None:
    return None if value is None or is_auto(value) else np.array(value, np.float64, ndmin=1)


class MappedFamily(PilotedFamily):
    """By default the inputs' weights and squashing are learned when the model's scale is."""

    variable_weights: Any
    input_transform: Any

    @property
    def learns_inputs(self) -> bool:
        """Whether the user asked for that."""
        weights = self.variable_weights
        return self.input_transform is True or (isinstance(weights, str) and weights == "learned")

    def for_encoded(self, origins: Indices) -> Self:
        if np.shape(self.variable_weights) != (origins.max() + 1,):
            return self
        return replace(self, variable_weights=np.asarray(self.variable_weights)[origins])

    def input_request(self, n_inputs: int, scale_is_open: bool) -> KernelRequest:
        default = "learned" if scale_is_open else "none"
        weights, transform = self.variable_weights, self.input_transform
        if weights is None or isinstance(weights, str):
            weights = default if weights == "auto" else weights or "none"
        else:
            weights = sized("variable_weights", weights, (n_inputs,))
        if transform is None or isinstance(transform, str | bool | np.bool_):
            transform = default if transform == "auto" else "learned" if transform else "none"
        else:
            transform = sized("input_transform", transform, (max(SQUASHING_ROWS, len(transform)), n_inputs))
            if not (transform[SQUASHING_ROWS - 1, transform[1] > 0] > 0).all():
                raise ValueError("input_transform must have a positive spread wherever it has a knee.")
        return KernelRequest(variable_weights=weights, transform=transform, fit_intercept=self.fit_intercept)
