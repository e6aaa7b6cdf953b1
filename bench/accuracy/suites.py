"""The suites. To add one, list it in SUITES, then run it with --peers and with --accept."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import log_loss, root_mean_squared_error

from bench.accuracy import peers, records, tables

COVERAGE = 0.9


def regression(model, split):
    predicted = model.fit(split.X, split.y).predict(split.X_test)
    figures = {"error": root_mean_squared_error(split.y_test, predicted)}
    if hasattr(model, "predict_interval"):
        lower, upper = model.predict_interval(split.X_test, COVERAGE)
        figures["coverage"] = np.mean((lower <= split.y_test) & (split.y_test <= upper))
    return figures


def classification(model, split):
    probabilities = model.fit(split.X, split.y).predict_proba(split.X_test)
    return {"error": log_loss(split.y_test, probabilities, labels=np.unique(split.y))}


class Suite(NamedTuple):
    tasks: dict[str, Callable[[], list[Any]]]  # each reads its splits
    peers: Callable[[Any], dict[str, Any]] | None  # None if their errors are published ones
    measure: Callable[[Any, Any], dict[str, float]] = regression  # "error" on one split, and perhaps "coverage"
    model: str = "KernelELMRegressor"
    least_ratio: float = 0.0  # in the mean over the tasks, so that one easy table cannot carry it


def each(names, read, **options):
    return {name: partial(read, name, **options) for name in names.split()}


def soft_sensing(online):
    recipes, replay = (partial(function, online=online) for function in (records.recipes, records.replay))
    return Suite(records.RECORDS, recipes, replay, "SoftSensor")


NUMERIC = (
    "machine_cpu auto_mpg boston concrete yacht stock wine_red wine_white abalone air_quality_co bank8fm cpu_act kin8nm"
)
FRAMES = (
    "bike_sharing brazilian_houses california cars elevators energy_efficiency grid_stability king_county "
    "miami_housing moneyball naval pol power_plant sarcos student_por"
)
CLASSES = "clf_credit_g clf_diabetes clf_phoneme clf_segment clf_spambase clf_splice clf_vehicle"
ARENA = "fiat food_delivery fish_toxicity airfoil concrete diamonds insurance houses protein wine"
FUTURE = {
    "debutanizer": partial(tables.past_and_future, "debutanizer", 1200, lags=(0, 4, 8, 12, 16)),
    "debutanizer_lab": partial(
        tables.past_and_future, "debutanizer", 1200, lags=(0, 4, 8, 12), target_lags=(8, 9, 10, 11)
    ),
    "air_quality_co": partial(tables.past_and_future, "air_quality_co", 2000, 4000),
    "sru_so2": partial(tables.past_and_future, "sru_so2", 3000, 5000, lags=(0, 5, 7, 9)),
    "indpensim": partial(tables.past_and_future, "indpensim", 3470),
    "gas_turbine_co": partial(tables.past_and_future, "gas_turbine_co", 3000, 6000),
}
SPECTRA = {
    "cassava": partial(tables.marked, "nir_cassava", "spectra", "year == 2013", ["year"]),
    "wheat": partial(tables.marked, "nir_wheat", "spectra", "set == 'test'", ["set"]),
    "tecator": partial(tables.marked, "nir_tecator", "spectra", "set == 'test'", ["set"]),
    "tablets": partial(tables.marked, "nir_tablets", "spectra", "batch % 4 == 0", ["batch", "scale"]),
}

SUITES = {
    "clean": Suite(each(NUMERIC, tables.numeric), peers.general),
    "dirty": Suite(each(NUMERIC, tables.numeric, bad_share=0.2), peers.robust),
    "future": Suite(FUTURE, peers.untuned),
    "frames": Suite(each(FRAMES, tables.raw_frame), peers.boosters, least_ratio=0.5),
    "classes": Suite(
        each(CLASSES, tables.raw_frame),
        partial(peers.boosters, kind="Classifier"),
        classification,
        "KernelELMClassifier",
        least_ratio=0.5,
    ),
    "spectra": Suite(SPECTRA, peers.chemometric, least_ratio=0.5),
    "records": soft_sensing(online=True),
    "frozen": soft_sensing(online=False),
    # TabArena publishes the errors of its default CatBoost, and of the leader among its 68 methods.
    "arena": Suite(
        each(ARENA, tables.marked, folder="arena", is_test="is_test == 1", labels=["is_test"]), None, least_ratio=0.5
    ),
}
