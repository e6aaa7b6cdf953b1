"""What lets a regressor be one fit for each group of its targets. See `_targets/parts.py`."""

from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from elmfast._data.survey import Reading
from elmfast._estimators.base import Estimator
from elmfast._invariants import check_attributes, require
from elmfast._records import Sizes
from elmfast._targets.parts import Attributes, Part, by_target, positions, value_for
from elmfast._types import Array, Indices

_FOR_ALL_TARGETS = ("cv", "dtype", "n_threads", "random_state", "verbose")
_OF_THE_TABLE = ("n_features_in_", "feature_names_in_", "target_is_1d_")


class SeveralTargets(Estimator):
    # Whether the estimator's methods read each fit through `_each_part`.
    _splits_targets: ClassVar[bool] = False

    parts_: tuple[Part, ...]

    if not TYPE_CHECKING:  # or mypy would let any name pass

        def __getattr__(self, name: str) -> Any:
            parts = self.__dict__.get("parts_")
            return by_target(parts, name) if parts and name in parts[0].fitted else object.__getattribute__(self, name)

    def _given_by_target(self) -> dict[str, dict[int, Any]]:
        if not self._splits_targets or dict not in map(type, self.__dict__.values()):
            return {}
        return {name: value for name, value in self.__dict__.items() if type(value) is dict and name[-1] != "_"}

    def _twin(self, targets: Indices, fitted: Attributes | None = None) -> Self:
        """A model of these targets alone."""
        twin = object.__new__(type(self))
        twin.__dict__ = {name: value_for(value, targets) for name, value in self.__dict__.copy().items()} | (
            fitted or {}
        )
        twin.__dict__.pop("parts_", None)
        return twin

    def _each_part(self) -> list[Self]:
        parts = self.__dict__.get("parts_")
        return [self._twin(part.targets, part.fitted) for part in parts] if parts else [self]

    def _in_targets_order(self, of_parts: list[Array]) -> Array:
        """Arrays whose last axis is each part's targets, as one."""
        if "parts_" not in self.__dict__:
            return of_parts[0]
        return np.concatenate(of_parts, axis=-1)[..., positions(self.parts_)]

    def _update_fitted(self, changed: Attributes) -> None:
        """A young stream is fitted anew, and may then be split where it was whole, or the other way round."""
        if ("parts_" in changed) == ("parts_" in self.__dict__):
            return self.__dict__.update(changed)
        self.__dict__ = {
            name: value for name, value in self.__dict__.items() if name[-1] != "_" or name in _OF_THE_TABLE
        } | changed

    def _hidden_layer(self, X: Any) -> Array:
        """The groups' layers stand side by side."""
        self._require_fitted()
        bases = [vars(each)["basis_"] for each in self._each_part()]
        if len(bases) == 1:
            return self._apply(bases[0].hidden, X)
        return self._apply(lambda rows: np.hstack([basis.hidden(rows) for basis in bases]), X)

    def _check_parameters(self) -> None:
        if not (given := self._given_by_target()):
            return super()._check_parameters()
        n_targets = max(1, *map(len, given.values()))
        for name, values in given.items():
            require(name not in _FOR_ALL_TARGETS, f"{name} cannot be a dict: it is the same for all targets.")
            require(
                values.keys() == set(range(n_targets)),
                f"{name} must have the keys 0 to {n_targets - 1}, one for each target.",
            )
        for target in np.arange(n_targets)[:, None]:
            self._twin(target)._check_parameters()

    def _reading(self, n_columns: int) -> Reading:
        if not (given := self._given_by_target()):
            return super()._reading(n_columns)
        targets = np.arange(max(map(len, given.values())))[:, None]
        return max(self._twin(target)._reading(n_columns) for target in targets)

    def _check_fitted(self, sizes: Sizes) -> None:
        super()._check_fitted(sizes)
        if "parts_" not in self.__dict__:
            return
        targets = sorted(target for part in self.parts_ for target in part.targets.tolist())
        require(targets == list(range(sizes["outputs"])), "parts_ does not hold each target once")
        for part in self.parts_:
            require("model_" in part.fitted and "parts_" not in part.fitted, "a part holds no fit")
            part_sizes = {"inputs": sizes["inputs"], "columns": sizes["columns"], "outputs": len(part.targets)}
            check_attributes(type(self), part.fitted, part_sizes)
