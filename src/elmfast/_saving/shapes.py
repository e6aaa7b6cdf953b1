"""Shape rules for the arrays in a file. A name in a rule stands for one length, which its first use fixes.

Only the length called "entries" may be 0.
"""

from functools import cache
from typing import Any

import numpy as np

from elmfast._ext.columns import all_finite
from elmfast._types import Array


@cache
def _axes(rule: str) -> tuple[str | int, ...]:
    return tuple(int(axis) if axis.isdigit() else axis for axis in rule.split())


def check_shape(what: str, array: Any, rule: str, lengths: dict[str, int], kind: str = "f") -> None:
    """`kind` is NumPy's letter; "f" stands for float64."""
    if type(array) is not np.ndarray or array.dtype.kind != kind or (kind == "f" and array.itemsize != 8):
        found = array.dtype if isinstance(array, np.ndarray) else type(array).__name__
        raise ValueError(f"{what} has the wrong type, {found}")
    axes = _axes(rule)
    if len(axes) != array.ndim:
        raise ValueError(f"{what} has shape {array.shape}, not ({', '.join(map(str, axes))})")
    for axis, length in zip(axes, array.shape, strict=False):
        wanted = lengths.setdefault(axis, length) if isinstance(axis, str) else axis
        if length != wanted:
            raise ValueError(f"{what} has shape {array.shape}, but the model has {wanted} {axis}")
        if length == 0 and axis != "entries":
            raise ValueError(f"{what} has no {axis}")


def check_finite(what: str, array: Array) -> None:
    if not all_finite(array.ravel("K")):
        raise ValueError(f"{what} holds NaN or infinity")


def check_arrays(record: Any, lengths: dict[str, int], **rules: str) -> dict[str, int]:
    """Each named field, unless it is None, is a finite float64 array of its rule's shape."""
    for name, rule in rules.items():
        array = getattr(record, name)
        if array is not None:
            what = f"{type(record).__name__}.{name}"
            check_shape(what, array, rule, lengths)
            check_finite(what, array)
    return lengths


def check_choice(record: Any, name: str, choices: tuple[str, ...]) -> None:
    if getattr(record, name) not in choices:
        raise ValueError(f"{type(record).__name__}.{name} is {getattr(record, name)!r}, not one of {choices}")
