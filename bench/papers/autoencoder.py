"""The experiments of the SSupAE-vwELM paper: five models on ten tables, and the two sweeps on concrete.

As in the paper, tables are scaled to [0, 1] and cross-validated in five folds. Each fold has its own seed. The paper
gives its settings for concrete alone, so every table gets those layers, batches and counts of steps.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import product

import numpy as np
from joblib import cpu_count

from bench.harness import load_table, markdown_table
from elmfast import ELMRegressor, StackedAutoencoder

TABLES = (
    "abalone", "air_quality_co", "boston", "concrete", "stock", "bank8fm", "cpu_act", "kin8nm", "wine_red", "yacht",
)  # fmt: skip
FOLDS = range(5)
LAYERS = (40, 30, 20, 10, 5)
DEPTHS = (
    (40, 20, 5),
    (40, 30, 15, 5),
    LAYERS,
    (40, 33, 26, 19, 12, 5),
    (40, 34, 28, 22, 16, 10, 5),
    (40, 35, 30, 25, 20, 15, 10, 5),
)
NODES = 35
CONCRETE_ROWS = 824
# Each model's supervision (None is no stack) and variable weights.
MODELS = {
    "ELM": (None, None),
    "SAE-ELM": (0.0, None),
    "SAE-vwELM": (0.0, "correlation"),
    "SSupAE-ELM": (0.5, None),
    "SSupAE-vwELM": (0.5, "correlation"),
}
HEADS = {"tuned ridge and scale": {}, "as printed: no ridge, scale 1": {"alpha": 0, "input_scale": 1.0}}


@cache
def features(table, fold, supervision, layers):
    """(training inputs, targets, test inputs, targets) of a head. Models that differ in the head share one stack."""
    X, y = ((values - values.min(axis=0)) / np.ptp(values, axis=0) for values in load_table(table))
    order = np.random.default_rng(0).permutation(len(y))
    test = order[fold :: len(FOLDS)]
    train = order[~np.isin(order, test)]
    if supervision is not None:
        share = CONCRETE_ROWS / len(train)
        stack = StackedAutoencoder(
            layers,
            supervision=supervision,
            pretrain_epochs=round(100 * share),
            pretrain_batch_size=80,
            finetune_epochs=round(1000 * share),
            finetune_batch_size=8,
            n_threads=1,
            random_state=fold,
        )
        X = stack.fit(X[train], y[train]).transform(X)
    return X[train], y[train], X[test], y[test]


def rmse(head, X, y, X_test, y_test):
    return np.sqrt(np.mean((head.fit(X, y).predict(X_test) - y_test) ** 2))


def error(table, fold, model, n_hidden=NODES, layers=LAYERS, **head):
    supervision, weights = MODELS[model]
    fixed = {"input_transform": None, "loss": "squared", "standardize": False, "calibrate": False, "n_threads": 1}
    elm = ELMRegressor(n_hidden, variable_weights=weights, random_state=fold, **fixed, **head)
    return rmse(elm, *features(table, fold, supervision, layers))


def grid(function, *axes):
    """The function over the product of the axes, on every core: the training loop releases the GIL."""
    with ThreadPoolExecutor(cpu_count()) as pool:
        return np.reshape(list(pool.map(lambda point: function(*point), product(*axes))), [len(axis) for axis in axes])


def spread(errors):
    return f"{np.mean(errors):.4f} ± {np.std(errors, ddof=1):.4f}"


def geometric_mean(values):
    return np.exp(np.mean(np.log(values)))


def compare_models():
    for title, head in HEADS.items():
        errors = grid(lambda m, t, f, head=head: error(t, f, m, **head), MODELS, TABLES, FOLDS)
        means = errors.mean(axis=2)
        rows = [[table, *map(spread, errors[:, i])] for i, table in enumerate(TABLES)]
        rows.append(["over SSupAE-vwELM", *(f"{geometric_mean(mean / means[-1]):.3f}" for mean in means)])
        rows.append(["tables won", *np.bincount(means.argmin(axis=0), minlength=len(MODELS))])
        rows.append(["folds lost to SSupAE-vwELM", *(errors[:-1] > errors[-1]).sum(axis=(1, 2)), ""])
        print(f"\nTest RMSE, mean ± deviation over five folds; {NODES} nodes, {title}\n")
        print(markdown_table(["Table", *MODELS], rows))


def compare_with_default_elm():
    """On the first fold alone: its tuning costs more than a stack does."""

    def ratio(table):
        model = ELMRegressor(calibrate=False, n_threads=1, random_state=0)
        return rmse(model, *features(table, 0, None, LAYERS)) / error(table, 0, "SSupAE-vwELM")

    ratios = grid(ratio, TABLES)
    print(
        f"\nELMRegressor with its defaults has {geometric_mean(ratios):.3f} of SSupAE-vwELM's error "
        f"({ratios.min():.2f} to {ratios.max():.2f}), and wins on {np.sum(ratios < 1)} tables."
    )


def sweep_depth():
    errors = grid(lambda layers, fold: error("concrete", fold, "SSupAE-vwELM", layers=layers), DEPTHS, FOLDS)
    rows = [["-".join(map(str, layers)), spread(of_folds)] for layers, of_folds in zip(DEPTHS, errors, strict=True)]
    print(f"\nConcrete by depth\n\n{markdown_table(['Layers', 'Test RMSE'], rows)}")


def sweep_nodes():
    widths = range(1, 51)
    errors = grid(lambda h, n, fold: error("concrete", fold, "SSupAE-vwELM", n, **h), HEADS.values(), widths, FOLDS)
    rows = [[n, *map(spread, errors[:, n - 1])] for n in (1, 2, 3, 5, 10, 20, 35, 50)]
    rows.append(["best of 1 to 50", *(errors.mean(axis=2).argmin(axis=1) + 1)])
    print(f"\nConcrete by ELM nodes\n\n{markdown_table(['Nodes', *HEADS], rows)}")


def main():
    compare_models()
    compare_with_default_elm()
    sweep_depth()
    sweep_nodes()


if __name__ == "__main__":
    main()
