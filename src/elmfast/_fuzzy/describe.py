"""The regimes in words: each one's equation, its share of the rows, and where it holds."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from elmfast._numbers import ROUNDING, TIE
from elmfast._report.summary import FitSummary, Printable
from elmfast._stages.core import Stage
from elmfast._types import Array

_MOST_TERMS = 10
_MOST_SIDES = 4
_SLIGHT = 0.03  # a share of the rows that is not worth more words
_FAINT = 0.1  # likewise, a share of an effect


class Regime(Printable):
    """One model of a fuzzy regressor.

    Attributes
    ----------
    equation : str
        In the units and names of the user's columns, one line for each target. The largest effects come first.
    coefficients : array of shape (targets, terms)
    intercept : array of shape (targets,)
    terms : tuple of str
    share : float
        Of the training rows, those that are nearest to this model.
    where : str
        A few conditions on the inputs that come closest to the gate's own border.
    """

    equation: str
    coefficients: Array
    intercept: Array
    terms: tuple[str, ...]
    share: float
    where: str

    __repr__ = Printable.__str__

    def lines(self) -> list[tuple[str, str]]:
        equation = [("", line) for line in self.equation.split("\n")]
        return [("Regime", f"{self.share:.0%} of the rows, {self.where}"), *equation]


class RegimeSummary(FitSummary):
    """A `FitSummary`, with one `Regime` for each model in `regimes`."""

    regimes: tuple[Regime, ...] = ()

    __repr__ = Printable.__str__

    def lines(self) -> list[tuple[str, str]]:
        numbered = [
            (label and f"{label} {i}", text) for i, each in enumerate(self.regimes) for label, text in each.lines()
        ]
        return numbered + super().lines()


def _term(coefficient: float, name: str) -> str:
    return f"{'-' if coefficient < 0 else '+'} {abs(coefficient):.4g}·{name}"


class Equation(NamedTuple):
    intercept: Array  # (targets,)
    coefficients: Array  # (targets, terms)
    terms: tuple[str, ...]
    spreads: Array  # of the terms
    missed: Array | None = None  # for a line that only describes a curve: its RMSE from that curve

    def _line(self, target: int) -> str:
        row = self.coefficients[target]
        order = np.argsort(-np.abs(row) * self.spreads, kind="stable")
        parts = [_term(row[j], self.terms[j]) for j in order if row[j]]
        if len(parts) > _MOST_TERMS + 1:
            parts[_MOST_TERMS:] = [f"+ {len(parts) - _MOST_TERMS} smaller terms"]
        name, text = (
            f"y[{target}]" if len(self.intercept) > 1 else "y",
            " ".join([f"{self.intercept[target]:.4g}", *parts]),
        )
        return (
            f"{name} = {text}"
            if self.missed is None
            else f"{name} ≈ {text} (a curve, ±{self.missed[target]:.2g} from this line)"
        )

    def __str__(self) -> str:
        return "\n".join(map(self._line, range(len(self.intercept))))


def nearest_line(curve: Callable[[Array], Array], X: Array, weights: Array, names: list[str]) -> Equation:
    """The least-squares line through a curve at these weighted rows."""
    spreads, weights = X.std(axis=0) * (np.ptp(X, axis=0) > 0), weights + ROUNDING
    if weights.sum() < 4 * X.shape[1]:  # too few rows to tell every slope, so step along each input too
        steps = np.average(X, axis=0, weights=weights) + np.diag(spreads)
        X, weights = np.vstack([X, steps]), np.append(weights, np.full(len(steps), weights.mean()))
    share, outputs = weights / weights.sum(), curve(X)
    center, level, root = share @ X, share @ outputs, np.sqrt(share)[:, None]
    units = np.divide(1, spreads, out=np.zeros(len(spreads)), where=spreads > 0)
    slopes = np.linalg.lstsq((X - center) * units * root, (outputs - level) * root, 1e-4)[0] * units[:, None]
    missed = np.sqrt(share @ (outputs - level - (X - center) @ slopes) ** 2)
    is_line = (missed <= TIE * np.abs(outputs).max(axis=0)).all()
    return Equation(level - center @ slopes, slopes.T, tuple(names), spreads, None if is_line else missed)


def _roundest_between(low: float, high: float) -> float:
    rounded = (float(f"{(low + high) / 2:.{digits}g}") for digits in range(1, 18))
    return next((value for value in rounded if low < value < high), low)


def _across(slopes: Array, X: Array, names: list[str]) -> tuple[str, Array]:
    """The few inputs that make up a sloping border, as a sum that the first of them leads, and that sum's values."""
    effects = np.abs(slopes) * X.std(axis=0)
    order = np.argsort(-effects, kind="stable")[:_MOST_TERMS]
    lead, *rest = order[effects[order] >= _FAINT * effects.max()]
    ratios = [float(f"{slopes[j] / (slopes[lead] or 1):.3g}") for j in rest]
    terms = [_term(ratio, names[j]) for ratio, j in zip(ratios, rest, strict=True)]
    return " ".join([names[lead], *terms]), X[:, lead] + X[:, rest] @ ratios


def where(gate: Stage, X: Array, names: list[str], model: int) -> str:
    """Fence in the rows that the gate gives to the model, one side at a time, as Friedman and Fisher's PRIM does.

    A side cuts along one input or, if that is clearly worse, along the gate's border with another model.
    """
    memberships, n_inputs = softmax(gate(X), axis=1), X.shape[1]
    own, inside, sides = memberships.argmax(axis=1) == model, np.ones(len(X), bool), {}
    if memberships[:, model].std() < _FAINT * memberships[:, model].mean() or not own.any():
        return "anywhere: the inputs do not tell where" if memberships.shape[1] > 1 else "everywhere"
    scores = nearest_line(gate, X, np.ones(len(X)), names)
    borders = scores.coefficients[model] - np.delete(scores.coefficients, model, axis=0)
    sums = [_across(slopes, X, names) for slopes in borders]
    names, X = names + [name for name, _ in sums], np.column_stack([X, *(values for _, values in sums)])
    for _ in range(_MOST_SIDES):
        if (n_others := np.sum(inside & ~own)) <= _SLIGHT * own.sum() or not own[inside].any():
            break
        # The model's rows weigh as much as the others, or a small regime's best fence would hold nothing.
        worth, order = np.where(own, 1 / own.sum(), -1 / n_others)[inside], np.argsort(X[inside], axis=0)
        values, below = np.take_along_axis(X[inside], order, axis=0), np.cumsum(worth[order], axis=0)
        gains = np.where(values[1:] > values[:-1], [below[:-1] - below[-1], -below[:-1]], 0)
        gains[:, :, n_inputs:] -= _SLIGHT
        if gains.max() < 2 * _FAINT:
            break
        above, row, column = np.unravel_index(gains.argmax(), gains.shape)
        cut, name = _roundest_between(*values[row : row + 2, column]), names[column]
        is_flag = np.isin(X[:, column], (0, 1)).all()
        flag, bound = f"{'' if above else 'not '}{name}", f"{name} {'>' if above else '≤'} {cut:.15g}"
        sides[column, above] = flag if is_flag else bound
        inside &= (X[:, column] > cut) == above
    if not sides:
        return "nearly everywhere" if own.mean() > 0.5 else "in scattered places"
    agreement = np.sum(own & inside) / np.sum(own | inside)
    return ("where " if agreement > 1 - _FAINT else f"roughly ({agreement:.0%} overlap) where ") + " and ".join(
        sides.values()
    )
