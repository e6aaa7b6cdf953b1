"""What `fit` asks of a family: to judge the rows, and then to settle every "auto"."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self, dataclass_transform

from elmfast._choices import Choices
from elmfast._diagnosis.diagnosis import Diagnosis
from elmfast._robust.correntropy import Loss
from elmfast._robust.judge import Verdict
from elmfast._solvers.base import Solution, Solver
from elmfast._stages.warp import Warp
from elmfast._tuning.kernel_choice import KernelChoice, KernelRequest, fallback_choice
from elmfast._tuning.kernel_search import Pilot
from elmfast._tuning.on_folds import checked_on_folds
from elmfast._tuning.pilot import judge_by_kernel, search_kernel
from elmfast._tuning.warp import choose_warp
from elmfast._types import Indices, is_auto


class Design(NamedTuple):
    solver: Solver  # of the diagnosis's rows
    alpha: float | None
    choices: Callable[[Solution], tuple[Choices, ...]]  # some are known only from the final solve
    warp: Warp | None = None  # if the tuning has chosen one. The solver's targets have been through it
    optimism: float = 0.0  # how far the tuning flatters a classifier's held-out log loss


@dataclass_transform(frozen_default=True)
@dataclass(frozen=True)
class Family(ABC):
    """Its fields are the estimator's parameters of the same names, and a seed in the place of `random_state`."""

    # Whether equal rows must be merged even when nothing is held out.
    needs_distinct_rows: ClassVar[bool] = False

    # Whether boosted trees may be its partner.
    takes_trees: ClassVar[bool] = False
    # A linear model takes its place if its held-out error is over this many times that model's.
    linear_margin: ClassVar[float] = 1.02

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

    @property
    def is_open(self) -> bool:
        """Whether the model's size, scale and ridge are all left to the data. It may then take partners."""
        return False

    @property
    def splits_targets(self) -> bool:
        """Whether several targets should each have choices of their own."""
        return self.tunes

    def for_encoded(self, origins: Indices) -> Self:
        """With what was given for each of the user's columns repeated for each encoded column."""
        return self

    @abstractmethod
    def judge(self, diagnosis: Diagnosis, loss: Loss) -> Verdict[Any]:
        """The bad lab values, as far as the loss asks for them. The witness is a model that `tune` can start from."""

    @abstractmethod
    def tune(self, diagnosis: Diagnosis, witness: Any, loss: Loss, needs_held_out: bool) -> Design:
        """`witness` is the verdict's, or None."""

    def as_linear(self, alpha: float) -> Self | None:
        """With parameters that make it a ridge regression on the scaled inputs. None if the user's rule that out."""
        return None


class PilotedFamily(Family):
    """Its witness is the pilot: a kernel that is tuned on a sample, and that also learns which inputs matter."""

    def request(self, n_inputs: int) -> KernelRequest:
        """What is given of the pilot, and what is to be learned."""
        return KernelRequest()

    def needs_pilot(self, request: KernelRequest, loss: Loss) -> bool:
        return self.tunes

    @abstractmethod
    def design(self, diagnosis: Diagnosis, kernel: KernelChoice, needs_held_out: bool) -> Design:
        """From the pilot's kernel. If there was no pilot, that holds just what the user has given."""

    def judge(self, diagnosis: Diagnosis, loss: Loss) -> Verdict[Pilot | None]:
        if not self.needs_pilot(request := self.request(diagnosis.rows.n_inputs), loss):
            return Verdict(diagnosis.kept, None)
        if loss.is_robust:
            return judge_by_kernel(diagnosis, request)  # type: ignore[return-value]
        return Verdict(diagnosis.kept, search_kernel(diagnosis, request))

    def tune(self, diagnosis: Diagnosis, witness: Pilot | None, loss: Loss, needs_held_out: bool) -> Design:
        if witness is None:
            return self.design(
                diagnosis, fallback_choice(diagnosis, self.request(diagnosis.rows.n_inputs)), needs_held_out
            )
        pilot, warp = choose_warp(diagnosis, witness) if loss.tries_warp else (witness, None)
        diagnosis = diagnosis.warped(warp)
        design = self.design(diagnosis, checked_on_folds(diagnosis, pilot), needs_held_out)
        return design._replace(warp=warp, optimism=pilot.optimism)
