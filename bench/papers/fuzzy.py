"""The CHS-FCR paper's four variants, on its noisy set C and on a simulated penicillin fermentation."""

import numpy as np

from bench.harness import load_table, markdown_table
from elmfast import CascadedFuzzyCRegressor, FuzzyCRegressor
from elmfast.datasets import make_two_parabolas

SET_C_SEEDS = 20
FERMENTATION_SEEDS = 3
TRAINING_ROWS = 3470  # three batches; the fourth is the test
VARIANTS = {"FCR": None, "HS-FCR": 0, "CHS-FCR, 1 compression": 1, "CHS-FCR, 5 compressions": 5}


def variant(n_compressions, degree, **settings):
    settings = {"n_models": 2, "loss": "squared"} | settings
    if n_compressions is None:
        return FuzzyCRegressor(degree=degree, **settings)
    return CascadedFuzzyCRegressor(n_compressions=n_compressions, **settings)


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2, axis=0))


def set_c_cell(n_compressions, data, settings):
    errors = []
    for seed in range(SET_C_SEEDS):
        X, y, _, curves = make_two_parabolas(random_state=seed, return_truth=True, **data)
        model = variant(n_compressions, 2, random_state=seed, **settings(seed)).fit(X, y)
        fitted = model.predict_models(X)
        errors.append(min(rmse(order, curves).max() for order in (fitted, fitted[:, ::-1])))
    return f"{np.median(errors):.3f} ({np.sum(np.array(errors) < 0.15)})"


def set_c():
    cases = {
        "noise ±0.5": ({}, lambda _: {}),
        "one random start": ({}, lambda seed: {"init": np.random.default_rng([seed, 1]).dirichlet([1, 1], 200)}),
        "noise ±2": ({"noise": 2.0}, lambda _: {}),
        "10% outliers": ({"outliers": 0.1}, lambda _: {}),
        "10% outliers, correntropy": ({"outliers": 0.1}, lambda _: {"loss": "correntropy"}),
    }
    rows = [(name, *(set_c_cell(f, *case) for case in cases.values())) for name, f in VARIANTS.items()]
    print(f"Set C: the worse curve's RMSE from the truth, median of {SET_C_SEEDS} seeds (seeds within 0.15)\n")
    print(markdown_table(("Variant", *cases), rows), end="\n\n")


def fermentation_cell(n_compressions, X, y, settings):
    train, test = slice(TRAINING_ROWS), slice(TRAINING_ROWS, None)
    models = (variant(n_compressions, 1, random_state=seed, **settings) for seed in range(FERMENTATION_SEEDS))
    errors = [rmse(model.fit(X[train], y[train]).predict(X[test]), y[test]) for model in models]
    return f"{np.mean(errors):.2f} ± {np.std(errors, ddof=1):.2f}"


def fermentation():
    X, y = load_table("indpensim")
    cases = {
        "one model": {"n_models": 1},
        "three, centres": {"n_models": 3, "gate": "centers"},
        "three, learned gate": {"n_models": 3},
    }
    rows = [(name, *(fermentation_cell(f, X, y, case) for case in cases.values())) for name, f in VARIANTS.items()]
    print(f"indpensim: RMSE on the fourth batch, mean ± deviation of {FERMENTATION_SEEDS} seeds.", end=" ")
    print(f"The training mean scores {rmse(y[:TRAINING_ROWS].mean(), y[TRAINING_ROWS:]):.2f}.\n")
    print(markdown_table(("Variant", *cases), rows))


def main():
    set_c()
    fermentation()
