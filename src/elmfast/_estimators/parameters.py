"""What each parameter may be. One name means one thing in every estimator, so there is one table."""

from collections.abc import Callable
from contextlib import suppress
from math import inf
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from elmfast._data.rows import Rows
from elmfast._invariants import check_record
from elmfast._numbers import SEEDS
from elmfast._stages.partners import Partner
from elmfast._stages.random_layer import ACTIVATIONS
from elmfast._stages.warp import Warp
from elmfast._types import Seed, is_auto


class Rule(NamedTuple):
    wanted: str
    accepts: Callable[[Any], bool]

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(f"{self.wanted} or {other.wanted}", lambda value: self.accepts(value) or other.accepts(value))


def one_of(*words: str) -> Rule:
    return Rule(", ".join(map(repr, words)), lambda value: isinstance(value, str) and value in words)


def number(wanted: str, accepts: Callable[[Any], bool], kinds: tuple[type, ...] = (float, int, Real)) -> Rule:
    return Rule(wanted, lambda value: isinstance(value, kinds) and not isinstance(value, bool) and accepts(value))


def whole_number(lowest: int) -> Rule:
    return number(f"an integer of at least {lowest}", lambda value: value >= lowest, (int, Integral))


def numbers(wanted: str, ndim: int, accepts: Callable[[Any], Any] = np.isfinite) -> Rule:
    def accepts_array(value: Any) -> bool:
        try:
            array = np.asarray(value, np.float64)
            return array.ndim == ndim and array.size > 0 and bool(np.isfinite(array).all() and np.all(accepts(array)))
        except (TypeError, ValueError):
            return False

    return Rule(wanted, accepts_array)


def _is_float_type(value: Any) -> bool:
    return isinstance(value, str | type | np.dtype) and value in ("float32", "float64", np.float32, np.float64, float)


def _are_bounds(value: Any) -> bool:
    with suppress(TypeError, ValueError):
        low, high = np.array(value, np.float64)
        return low.ndim <= 1 and not np.any(low > high)
    return False


def _are_partners(value: Any) -> bool:
    return isinstance(value, tuple | list) and all(isinstance(each, Partner) for each in value)


AUTO = one_of("auto")
NONE = Rule("None", lambda value: value is None)
FLAG = Rule("True, False", lambda value: isinstance(value, bool | np.bool_))
POSITIVE = number("a positive number", lambda value: 0 < value < inf)
NON_NEGATIVE = number("a number of at least 0", lambda value: 0 <= value < inf)
SCALES = numbers("a sequence of positive numbers", 1, lambda array: array > 0)
WEIGHTS = numbers("a sequence of numbers of at least 0, not all 0", 1, lambda array: (array >= 0) & array.any())
SPLITS = Rule(
    "a splitter, or a list of (train, test) indices",
    lambda value: not isinstance(value, str) and (hasattr(value, "split") or hasattr(value, "__iter__")),
)
GENERATOR = Rule(
    "a NumPy random generator", lambda value: isinstance(value, np.random.RandomState | np.random.Generator)
)

RULES: dict[str, Rule] = {
    "activation": one_of(*ACTIVATIONS),
    "alpha": AUTO | NON_NEGATIVE,
    "bandwidth": AUTO | POSITIVE,
    "bounds": AUTO | NONE | Rule("(lowest, highest), either of which may be None", _are_bounds),
    "calibrate": AUTO | FLAG,
    "cv": NONE | whole_number(2) | SPLITS,
    "direct_links": AUTO | FLAG,
    "dtype": Rule("float64, float32", _is_float_type),
    "fit_intercept": FLAG,
    "forgetting": AUTO | number("a number in (0, 1]", lambda value: 0 < value <= 1),
    "gamma": AUTO | POSITIVE | SCALES,
    "gamma_max": AUTO | POSITIVE,
    "hidden_bias": NONE | numbers("one number per node", 1),
    "hidden_weights": NONE | numbers("an (inputs, nodes) array", 2),
    "input_scale": AUTO | POSITIVE,
    "input_transform": AUTO | NONE | FLAG | numbers("a fitted input_transform_", 2),
    "kernel": one_of("gaussian", "wavelet"),
    "linear_weight": AUTO | NON_NEGATIVE,
    "loss": one_of("auto", "squared", "correntropy"),
    "max_iter": whole_number(1),
    "n_centers": one_of("auto", "fast") | NONE | whole_number(1),
    "n_hidden": AUTO | whole_number(1),
    "n_threads": NONE | whole_number(1),
    "partners": AUTO | NONE | Rule("a fitted partners_", _are_partners),
    "picked_nodes": AUTO | NONE | numbers("a fitted picked_nodes_", 2),
    "random_state": NONE | whole_number(0) | GENERATOR,
    "rough_term": AUTO | NONE | FLAG | numbers("a fitted rough_term_", 1, lambda array: array >= 0),
    "scale_weights": NONE | AUTO | WEIGHTS,
    "standardize": FLAG,
    "target_transform": AUTO
    | NONE
    | numbers("a fitted target_transform_", 1, lambda array: check_record(Warp(*array), {}) == {}),
    "tol": NON_NEGATIVE,
    "variable_weights": NONE | one_of("auto", "correlation", "learned") | WEIGHTS,
    "verbose": FLAG | whole_number(0),
}


def check_parameter(name: str, value: Any, rule: Rule | None = None) -> None:
    """A subclass may add parameters that have no rule."""
    if (rule := rule or RULES.get(name)) and not rule.accepts(value):
        raise ValueError(f"{name} must be {rule.wanted}; got {value!r}.")


def given_partners(partners: Any, rows: Rows) -> tuple[Partner, ...] | None:
    """None leaves them to the data."""
    if is_auto(partners):
        return None
    for partner in partners or ():
        check_record(partner, {"inputs": rows.n_inputs, "outputs": rows.n_targets})
    return tuple(partners or ())


def seed_from(seed: Seed) -> int:
    """For all the draws of one fit. None draws from NumPy's global state, so that `np.random.seed` repeats a fit."""
    if isinstance(seed, int | np.integer):
        return int(seed)
    return int((seed.integers if isinstance(seed, np.random.Generator) else check_random_state(seed).randint)(SEEDS))
