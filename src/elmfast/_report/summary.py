"""What `summary()` returns."""

from html import escape
from typing import Annotated, Literal

import numpy as np

from elmfast._data.blocks import thinned
from elmfast._diagnosis.diagnosis import Diagnosis
from elmfast._invariants import require
from elmfast._numbers import TINY
from elmfast._records import Record, Sizes
from elmfast._report.check import Check
from elmfast._robust.correntropy import REJECTED
from elmfast._stages.core import Stage
from elmfast._types import NO_INDICES, Array, Indices

MOST_LISTED = 8
_FEW_REJECTED = 5
_HELD_OUT_AS = {
    "independent": "independent",
    "groups": "in groups, which are held out whole",
    "record": "a record in time, held out in blocks",
}


def _figure(value: float | Array) -> str:
    return ", ".join(f"{number:.4g}" for number in np.atleast_1d(value))


def listed(numbers: Indices) -> str:
    return ", ".join(map(str, numbers[:MOST_LISTED].tolist())) + (", …" if len(numbers) > MOST_LISTED else "")


def _positions(rows: Indices) -> str:
    return f"{len(rows):,}, at {listed(rows)}" if len(rows) else "none"


class Printable(Record):
    """Prints as a few plain lines, and as a table in a notebook."""

    def lines(self) -> list[tuple[str, str]]:
        raise NotImplementedError

    def __str__(self) -> str:
        width = max(len(label) for label, _ in self.lines())
        return "\n".join(f"{label:<{width}}  {text}" for label, text in self.lines())

    def _repr_html_(self) -> str:
        cell = '<{0} style="text-align: left">{1}</{0}>'.format
        rows = (f"<tr>{cell('th', escape(label))}{cell('td', escape(text))}</tr>" for label, text in self.lines())
        return f"<table>{''.join(rows)}</table>"


class FitSummary(Printable):
    """What a fit did, and how good it is. An error is a number, one for each of several targets, or None if unmeasured.

    Attributes
    ----------
    held_out_rmse, linear_rmse, mean_rmse
        The errors of the model, of a tuned ridge regression and of the mean, on the same held-out rows.
    held_out_log_loss, linear_log_loss, mean_log_loss
        The same for a classifier. The mean predicts each class's share of the rows.
    rows : "independent", "groups" or "record"
        How the rows were read, and so how they were held out.
    rejected_rows, unused_rows : integer arrays
        Positions in the user's table: of the bad lab values, and of rows that only copy another row's lab value.
    decisions : tuple of str
        What else the fit decided, and why.
    """

    rejected_rows: Annotated[Indices, "*"]
    unused_rows: Annotated[Indices, "*"]
    rows: Literal["independent", "groups", "record"] = "independent"
    decisions: tuple[str, ...] = ()
    held_out_rmse: float | Annotated[Array, "*", np.float64] | None = None
    linear_rmse: float | Annotated[Array, "*", np.float64] | None = None
    mean_rmse: float | Annotated[Array, "*", np.float64] | None = None
    held_out_log_loss: float | None = None
    linear_log_loss: float | None = None
    mean_log_loss: float | None = None

    __repr__ = Printable.__str__

    def check(self, sizes: Sizes) -> None:
        for name in ("rmse", "log_loss"):
            missing = {getattr(self, f"{model}_{name}") is None for model in ("held_out", "linear", "mean")}
            require(len(missing) == 1, f"a FitSummary lacks some of its {name} errors")

    def own_errors(self) -> list[tuple[str, str]]:
        """The name and the text of the model's held-out error, if it was measured."""
        errors = {"held-out RMSE": self.held_out_rmse, "held-out log loss": self.held_out_log_loss}
        return [(name, _figure(error)) for name, error in errors.items() if error is not None]

    def lines(self) -> list[tuple[str, str]]:
        lines = [("Held-out error", "not measured: fit with calibrate=True")]
        for name, unit in (("rmse", "RMSE"), ("log_loss", "log loss")):
            ours, linear, mean = (getattr(self, f"{model}_{name}") for model in ("held_out", "linear", "mean"))
            if ours is not None:
                lines = [(f"Held-out {unit}", _figure(ours)), ("  a linear model's", _figure(linear))]
                lines += [("  the mean's", _figure(mean))]
        lines += [("Rows", _HELD_OUT_AS[self.rows]), ("Rejected rows", _positions(self.rejected_rows))]
        lines += [("Unused rows", _positions(self.unused_rows))]
        return lines + [("" if number else "Decided", text) for number, text in enumerate(self.decisions)]


def rejected_among(robust: Array | None) -> Indices:
    return NO_INDICES if robust is None else np.flatnonzero(robust < REJECTED)


def root_mean_square(residuals: Array, weights: Array) -> float | Array:
    errors = np.sqrt(np.average(np.square(residuals), axis=0, weights=weights))
    return float(errors[0]) if len(errors) == 1 else errors


def errors_of(check: Check) -> dict[str, float | Array]:
    _, Y, weights = check.block
    models = {"held_out": check.residuals, "linear": check.linear_residuals, "mean": check.mean_residuals}
    if not check.of_classes:
        return {f"{name}_rmse": root_mean_square(residuals, weights) for name, residuals in models.items()}
    shares = np.average(Y > 0, axis=0, weights=weights)
    shares = np.append(shares, 1 - shares.sum())  # two classes share one column
    entropy = float(-shares @ np.log(np.maximum(shares, TINY)))
    return {"held_out_log_loss": check.error, "linear_log_loss": check.linear_error, "mean_log_loss": entropy}


def _error_with_rejected(diagnosis: Diagnosis, check: Check, model: Stage, rejected: Indices) -> Array:
    """The model has not seen the rejected rows, so its errors there are held out too."""
    X, Y, weights = diagnosis.rows.take(thinned(rejected, len(check.rows)))
    share = len(rejected) / len(diagnosis.rows.counted)
    good, bad = root_mean_square(check.residuals, check.block.weights), root_mean_square(Y - model(X), weights)
    return np.hypot(np.sqrt(1 - share) * good, np.sqrt(share) * bad)


def summarise(diagnosis: Diagnosis, check: Check | None, model: Stage) -> FitSummary:
    is_rejected = ~diagnosis.kept & (diagnosis.rows.weights > 0)
    rejected = np.flatnonzero(diagnosis.in_users_rows(is_rejected))
    decisions = diagnosis.findings
    if len(rejected):
        decisions += ("The rejected lab values are far off, and the inputs do not tell which rows have such values.",)
    if len(rejected) and check:
        error = _error_with_rejected(diagnosis, check, model, np.flatnonzero(is_rejected))
        decisions += (f"If such values are real, the RMSE to expect is {_figure(error)}.",)
    if 0 < len(rejected) <= _FEW_REJECTED:
        decisions += ('So few rows cannot be told apart from a rare real event. If they are real, use loss="squared".',)
    unused = np.flatnonzero(diagnosis.in_users_rows(np.broadcast_to(diagnosis.unused, is_rejected.shape)))
    return FitSummary(rejected, unused, diagnosis.kind, decisions, **(errors_of(check) if check else {}))  # type: ignore[arg-type]
