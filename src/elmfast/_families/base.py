"""What `fit` asks of a family."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self, dataclass_transform

from elmfast._diagnosis.diagnosis import Diagnosis
from elmfast._robust.correntropy import Reweighted
from elmfast._solvers.base import HeldOut, Solution, Solver
from elmfast._stages.core import Stage
from elmfast._tuning.kernel_choice import KernelChoice, KernelRequest
from elmfast._types import Indices, is_auto


class Design(NamedTuple):
    solver: Solver  # of the diagnosis's rows
    attributes: dict[str, Any]  # the fitted attributes that report the choices
    # For a model that learns from the targets before the solver does, so that the solver's own residuals flatter.
    honest_residuals: Callable[[HeldOut], HeldOut] | None = None
    solved: Reweighted | None = None  # for a family that has judged the rows and solved by itself


@dataclass_transform(frozen_default=True)
@dataclass(frozen=True)
class Family(ABC):
    """Its fields are the estimator's parameters of the same names, and a seed in the place of `random_state`."""

    # Whether equal rows must be merged even when nothing is held out.
    needs_distinct_rows: ClassVar[bool] = False

    alpha: Any
    standardize: bool
    fit_intercept: bool
    seed: int

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True)(cls)

    @property
    def tunes(self) -> bool:
        """Whether any choice is left to the data."""
        return is_auto(self.alpha)

    def for_encoded(self, origins: Indices) -> Self:
        """With what was given for each of the user's columns repeated for each encoded column."""
        return self

    def pilot_request(self, n_inputs: int) -> KernelRequest | None:
        """The kernel search whose result `design` starts from, if it needs one."""
        return None

    @abstractmethod
    def design(self, diagnosis: Diagnosis, pilot: KernelChoice | None, needs_held_out: bool) -> Design:
        """Settle every "auto"."""

    def as_linear(self, alpha: float) -> Self | None:
        """With parameters that make it a ridge regression on the scaled inputs. None if the user's rule that out."""
        return None

    def restrained(self, model: Stage, diagnosis: Diagnosis) -> Stage:
        """A regressor's final model, with whatever keeps it from absurd predictions."""
        return model

    def describe(self, solution: Solution) -> dict[str, Any]:
        """The fitted attributes that report the final solve."""
        return {}
