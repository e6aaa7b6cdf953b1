"""Check values against their annotations, so that a model from a file is safe to hand to compiled code.

An annotation may give a shape, as names of lengths. Within one record a name stands for one length, which its first
use fixes. "inputs" and "outputs" are the model's, and are handed down to the records that it holds.

    Annotated[Array, "inputs nodes"]     finite float64 numbers of that shape
    Annotated[Array, "rows?", np.bool_]  any values of that type; a name that ends in "?" may be 0
    Annotated[Array, "* inputs+1"]       any length, and a sum of known lengths
    Annotated[int, "rows"]               the length itself
    Annotated[Stage, "inputs nodes"]     a stage that maps so many columns to so many, as a matrix would
    Annotated[Schema, "columns inputs"]  a record whose "inputs" and "outputs" are these lengths

Whatever a shape cannot say goes in the record's `check` method.
"""

from collections.abc import Mapping
from functools import cache
from numbers import Integral, Real
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np

from elmfast._ext.columns import all_finite
from elmfast._records import Record, Sizes
from elmfast._types import Array, Indices

_CLASSES = {Array: np.ndarray, Indices: np.ndarray, Any: object, float: Real, int: Integral, bool: bool | np.bool_}


def require(holds: Any, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


@cache
def _annotations(kind: type) -> dict[str, Any]:
    return get_type_hints(kind, include_extras=True)


@cache
def _options(annotation: Any, axes: str | None = None, dtype: Any = None) -> list[tuple[Any, ...]]:
    """For each member of a union: its class, its arguments, the names of its axes, and the type of its entries."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _options(*arguments)
    if origin in (Union, UnionType):
        return [option for member in arguments for option in _options(member, axes, dtype)]
    kind = _CLASSES.get(annotation, origin or annotation)
    return [(kind, arguments, axes and axes.split(), np.integer if annotation == Indices else dtype)]


def _match(what: str, shape: tuple[int, ...], axes: list[str], sizes: Sizes) -> None:
    require(len(shape) == len(axes), f"{what} has shape {shape}, not ({', '.join(axes)})")
    for axis, length in zip(axes, shape, strict=True):
        if axis == "*":
            continue
        if "+" in axis or axis.isdigit():
            wanted = sum(int(term) if term.isdigit() else sizes[term] for term in axis.split("+"))
        else:
            wanted = sizes.setdefault(axis.rstrip("?"), length)
        require(length == wanted, f"{what} has shape {shape}, but the model has {wanted} {axis}")
        require(length > 0 or (length == 0 and axis.endswith("?")), f"{what} has no {axis}")


def _check_array(what: str, array: Array, axes: list[str], dtype: Any, sizes: Sizes) -> None:
    if not np.issubdtype(array.dtype, dtype or np.float64):
        raise ValueError(f"{what} has the wrong type, {array.dtype}")
    _match(what, array.shape, axes, sizes)
    require(dtype or all_finite(array.ravel("K")), f"{what} holds NaN or infinity")


def _check_value(what: str, value: Any, annotation: Any, sizes: Sizes) -> None:
    for kind, arguments, axes, dtype in _options(annotation):  # noqa: B007
        if (np.isscalar(value) and value in arguments) if kind is Literal else isinstance(value, kind):
            break
    else:
        raise ValueError(f"{what} cannot be {value!r:.40}")
    if isinstance(value, tuple):
        each = arguments if arguments and ... not in arguments else (arguments[:1] or (Any,)) * len(value)
        require(len(each) == len(value), f"{what} has {len(value)} entries, not {len(each)}")
        for item, item_annotation in zip(value, each, strict=True):
            _check_value(what, item, item_annotation, sizes)
    elif hasattr(value, "output_width"):  # a stage
        axes = axes or ["inputs", "*"]
        _match(what, (sizes[axes[0]], value.output_width(sizes[axes[0]])), axes, sizes)
    elif isinstance(value, Record):
        roles = dict(zip(("inputs", "outputs"), axes or ("inputs", "outputs"), strict=True))
        found = check_record(value, {role: sizes[name] for role, name in roles.items() if name in sizes})
        for role in roles.keys() & found.keys() if axes else ():
            _match(what, (found[role],), [roles[role]], sizes)
    elif axes and isinstance(value, np.ndarray):
        _check_array(what, value, axes, dtype, sizes)
    elif axes and isinstance(value, int):
        _match(what, (value,), axes, sizes)


def check_attributes(owner: type, values: Mapping[str, Any], sizes: Sizes) -> None:
    """In the order of the class's annotations. Adds the lengths that it finds to `sizes`."""
    annotations = _annotations(owner)
    for name in [name for name in annotations if name in values] + [name for name in values if name not in annotations]:
        _check_value(f"{owner.__name__}.{name}", values[name], annotations.get(name, Any), sizes)


def check_record(record: Record, sizes: Sizes) -> Sizes:
    check_attributes(type(record), record.__getstate__(), sizes)
    record.check(sizes)
    return sizes
