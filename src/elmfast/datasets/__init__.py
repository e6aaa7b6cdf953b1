"""Generated data for examples, tests and the papers' experiments. Nothing is downloaded."""

from elmfast.datasets._noise import add_outliers, make_sinc
from elmfast.datasets._plant import make_plant
from elmfast.datasets._regimes import make_crossing_curves, make_regimes, make_two_parabolas

__all__ = ["add_outliers", "make_crossing_curves", "make_plant", "make_regimes", "make_sinc", "make_two_parabolas"]
