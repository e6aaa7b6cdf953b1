"""Values to JSON and back. Arrays go to one run of bytes, in the order in which the JSON names them."""

import math
import re
from collections.abc import Callable
from datetime import timedelta
from operator import itemgetter
from typing import Any

import numpy as np

from elmfast._invariants import require
from elmfast._records import Record
from elmfast._saving.layout import KIND_OF, RECORDS, attributes_of
from elmfast._types import Array

_ALIGNMENT = 64
_NUMERIC = re.compile(r"\|[biu]1|<[iuf][248]|<[mM]8\[\w{1,2}\]")
_PRECISIONS = {"float32": np.float32, "float64": np.float64}
_SCALARS = (type(None), bool, int, float, str)
# By its kind, what makes a small value of its decoded content.
_READERS: dict[str, Callable[[Any], Any]] = {
    "tuple": tuple,
    "dict": dict,
    "float": float,
    "dtype": _PRECISIONS.__getitem__,
    "scalar": itemgetter(()),
    "timedelta": lambda parts: timedelta(*parts),
}
# Records may be shared, so a few lines of header could stand for billions of steps.
_MOST_REPEATED_VALUES = 200_000


class Encoder:
    """An array or a record that occurs twice is written once, and is one object again after loading."""

    def __init__(self) -> None:
        self.pieces: list[Array] = []
        self.numbers: dict[int, int] = {}
        self.written: list[Any] = []  # keeps their ids unique

    def data(self) -> Array:
        return np.concatenate([np.empty(0, np.uint8), *self.pieces])

    def encode_each(self, values: dict[str, Any]) -> dict[str, Any]:
        encoded = {}
        for name, value in values.items():
            try:
                encoded[name] = self.encode(value)
            except TypeError as error:
                raise TypeError(f"{name}: {error}") from None
        return encoded

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.timedelta64 | np.datetime64):
            return {"scalar": self.encode(np.asarray(value))}
        if isinstance(value, timedelta):
            return {"timedelta": [value.days, value.seconds, value.microseconds]}
        if isinstance(value, np.number | np.bool_ | np.str_):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": str(value)}
        if isinstance(value, _SCALARS):
            return value
        if isinstance(value, list | range):
            return [self.encode(item) for item in value]
        if isinstance(value, tuple):
            return {"tuple": [self.encode(item) for item in value]}
        if isinstance(value, dict):
            return {"dict": [[self.encode(key), self.encode(item)] for key, item in value.items()]}
        if isinstance(value, type | np.dtype) and np.dtype(value).name in _PRECISIONS:
            return {"dtype": np.dtype(value).name}
        if id(value) in self.numbers:
            return {"same": self.numbers[id(value)]}
        if kind := KIND_OF.get(type(value)):
            fields = {name: getattr(value, attribute) for name, attribute in attributes_of(kind).items()}
            encoded: Any = {"record": [kind, self.encode_each(fields)]}
        elif hasattr(value, "__array__"):
            encoded = self._array(np.asarray(value))
        else:
            raise TypeError(f"the model format has no place for a {type(value).__name__}")
        self.numbers[id(value)] = len(self.written)
        self.written.append(value)
        return encoded

    def _array(self, array: Array) -> Any:
        if array.dtype.kind in "OU" and array.ndim == 1:
            return {"labels": ["str" if array.dtype.kind == "U" else "object", self.encode(array.tolist())]}
        array = array.astype(array.dtype.newbyteorder("<"), copy=False)
        if not _NUMERIC.fullmatch(array.dtype.str):
            raise TypeError(f"the model format has no place for an array of {array.dtype}")
        # BLAS rounds by the layout, so the layout is kept.
        order: Any = "F" if array.flags.fnc else "C"
        self.pieces += [array.ravel(order).view(np.uint8), np.zeros(-array.nbytes % _ALIGNMENT, np.uint8)]
        return {"array": [array.dtype.str, array.shape, order]}


class Decoder:
    """`upgrade` takes the name and the fields of a record in an older format to its kind and fields in today's."""

    def __init__(self, data: Array, upgrade: Callable[..., tuple[str, dict[str, Any]]] | None = None) -> None:
        self.data, self.position, self.upgrade = data, 0, upgrade
        self.read: list[tuple[Array | Record, int]] = []  # each with the number of values in it
        self.n_values = self.n_repeated = 0

    def decode_each(self, encoded: dict[str, Any]) -> dict[str, Any]:
        return {name: self.decode(value) for name, value in encoded.items()}

    def decode(self, encoded: Any) -> Any:
        self.n_values += 1
        if type(encoded) is not dict:
            return [self.decode(item) for item in encoded] if type(encoded) is list else encoded
        ((kind, content),) = encoded.items()
        if kind in ("array", "labels", "record"):
            before, value = self.n_values, getattr(self, f"_{kind}")(*content)
            self.read.append((value, self.n_values - before))
            return value
        if kind == "same":
            value, size = self.read[content]
            self.n_values, self.n_repeated = self.n_values + size, self.n_repeated + size
            require(self.n_repeated <= _MOST_REPEATED_VALUES, "it repeats its records too often")
            return value
        require(kind in _READERS, f"it holds a value of the unknown kind {kind!r}")
        return _READERS[kind](self.decode(content))

    def _record(self, kind: str, encoded: dict[str, Any]) -> Any:
        """A field that the file lacks takes its default."""
        fields = self.decode_each(encoded)
        if self.upgrade:
            kind, fields = self.upgrade(kind, fields)
            if not kind:
                return fields
        require(kind in RECORDS, f"it holds a {kind!r}, which this version of elmfast does not know")
        attributes = attributes_of(kind)
        return RECORDS[kind][0](**{attributes[name]: value for name, value in fields.items()})

    def _array(self, code: str, shape: list[int], order: Any) -> Array:
        require(_NUMERIC.fullmatch(code), f"arrays of type {code!r} are not allowed")
        if len(shape) > 4 or not all(type(length) is int and length >= 0 for length in shape):
            raise ValueError(f"{shape} is not the shape of an array")
        start, size = self.position, math.prod(shape) * (dtype := np.dtype(code)).itemsize
        self.position += size + -size % _ALIGNMENT
        require(self.position <= len(self.data), f"an array of shape {tuple(shape)} needs more bytes than the file has")
        return np.ndarray(shape, dtype, self.data, start, order=order)

    def _labels(self, kind: str, encoded: list[Any]) -> Array:
        labels = self.decode(encoded)
        if kind == "str" and len(labels) * max(map(len, labels), default=0) > 1 << 24:
            raise ValueError("its labels are too long")
        if not all(isinstance(label, str if kind == "str" else _SCALARS) for label in labels):
            raise ValueError("a label is not a string or a number")
        return np.array(labels, {"str": str, "object": object}[kind])
