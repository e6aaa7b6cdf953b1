"""What every estimator shares: checked parameters, and a fitted state that is replaced whole or not at all."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from inspect import signature
from typing import Any, ClassVar, Generic, TypeVar, dataclass_transform

from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from elmfast._estimators.parameters import Rule, check_parameter
from elmfast._progress import show_progress
from elmfast._records import Record
from elmfast._threads import use_threads

Kind = TypeVar("Kind")
State = TypeVar("State", bound=Record)


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(field,))
def with_parameters(cls: type[Kind]) -> type[Kind]:
    """Makes the class's annotated attributes, and those of its bases, the keyword parameters of its `__init__`."""
    return dataclass(cls, kw_only=True, eq=False, repr=False)


@cache
def _fields_among(kind: Any, owner: Any) -> list[str]:
    return [name for name in signature(kind).parameters if hasattr(owner, name)]


class Estimator(BaseEstimator, Generic[State]):
    """All that a fit leaves behind is one record, `fitted_`. The other fitted attributes show its fields."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    # For parameters that only this estimator has, or that it restricts.
    _own_rules: ClassVar[dict[str, Rule]] = {}

    n_threads: int | None
    verbose: bool
    fitted_: State

    def _from_parameters(self, kind: Callable[..., Kind], **others: Any) -> Kind:
        """A dataclass whose fields, but for the `others`, are our parameters of the same names."""
        owner: Any = type(self)
        return kind(**{name: getattr(self, name) for name in _fields_among(kind, owner)} | others)

    def __getattr__(self, name: str) -> Any:
        if name == "fitted_":
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")
        if name.endswith("_") and not name.startswith("_"):
            fitted = self.fitted_
            with suppress(AttributeError):
                return fitted.shown(name[:-1])
        return object.__getattribute__(self, name)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "fitted_")

    def _changed_parameters(self) -> dict[str, Any]:
        """Those that are not the very objects of the defaults."""
        fields = self.__dataclass_fields__
        return {
            name: value for name, value in vars(self).items() if name in fields and value is not fields[name].default
        }

    def _check_parameters(self) -> None:
        for name, value in self._changed_parameters().items():
            check_parameter(name, value, self._own_rules.get(name))

    def _check_fitted(self) -> None:
        """Raise ValueError if a sound fitted state, from a file, is not one that this estimator can use."""

    @contextmanager
    def _working(self, label: str = "") -> Iterator[None]:
        self._check_parameters()
        with use_threads(self.n_threads), show_progress(self.verbose, label or type(self).__name__):
            yield
