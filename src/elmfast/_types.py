"""Type aliases, and the word that leaves a parameter to the data."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Indices: TypeAlias = NDArray[np.intp]
Seed: TypeAlias = int | np.random.RandomState | np.random.Generator | None

NO_INDICES: Indices = np.empty(0, np.intp)


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def is_array(value: Any) -> bool:
    """Of a checked parameter. `np.ndim` is slow on a word."""
    return not (value is None or isinstance(value, str)) and np.ndim(value) > 0


def given(value: Any) -> Any:
    """None for "auto"."""
    return None if is_auto(value) else value


def value_for(value: Any, targets: Indices) -> Any:
    """A parameter's value for a group of targets. A dict holds one for each target's number."""
    return value[targets.item(0)] if type(value) is dict else value


def sized(name: str, value: Any, shape: tuple[int, ...]) -> Array:
    """A copy of an array parameter, whose shape follows from the data and from the other parameters."""
    array = np.array(value, np.float64, order="C")
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, to match the data and the model; got {array.shape}.")
    return array
