"""Generated data for examples, tests and the papers' experiments. Nothing is downloaded."""

from elmfast.datasets._noise import add_outliers, make_sinc

__all__ = ["add_outliers", "make_sinc"]
