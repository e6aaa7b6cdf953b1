"""Time the default estimators on raw frames against CatBoost and LightGBM: fit, predict, error and peak memory.

A table is "smooth:ROWS" or "stepped:ROWS", which are generated, or a CSV file with the target last. A file's `is_test`
column gives its split; without one, a fifth of the rows are tested. Each fit runs in a process of its own.
With --classes the classifiers are timed, and a target that is not labels is cut into that many equal classes.
"""

import argparse
import json
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss

import elmfast
from bench.harness import format_number, format_time, markdown_table

OURS = {"kernel": "KernelELM", "elm": "ELM", "autoencoder": "AutoencoderELM"}
PEERS = ("catboost", "lightgbm")
SIZES = (500, 2000, 10_000, 100_000)
PREDICTED_ROWS = 50_000
MOST_LABELS = 30


def generated(kind, n_rows, seed):
    """Twelve inputs, some skewed and some idle. The stepped table has thresholds, their products and a category."""
    rng = np.random.default_rng(seed)
    U = rng.random((n_rows, 12))
    a, b, c, d, e, f, g, h = U.T[:8]
    frame = pd.DataFrame(np.where(np.arange(12) % 4 == 3, np.exp(3 * U), U)).add_prefix("x")
    if kind == "smooth":
        y = 2 * np.sin(np.pi * a * b) + 4 * (c - 0.5) ** 2 + 2 * d + e + np.sin(6 * f) * np.exp(-2 * g * h)
    else:
        level = (20 * h).astype(int)
        frame["x7"] = pd.Categorical(level.astype(str))
        y = np.floor(4 * a) / 2 + 1.5 * (b > 0.3) * (c < 0.6) + (d > 0.7) * e + np.sin(3 * f) * (g > 0.45)
        y += np.cos(level**2) / 2
    return frame, y + 0.4 * rng.standard_normal(n_rows)


def split(table):
    """Training frame and target, then the test ones."""
    kind, _, size = table.partition(":")
    if kind in ("smooth", "stepped"):
        return *generated(kind, int(size), 0), *generated(kind, PREDICTED_ROWS, 1)
    frame = pd.read_csv(table)
    is_test = frame.pop("is_test") == 1 if "is_test" in frame else np.random.default_rng(0).random(len(frame)) < 0.2
    y = frame.pop(frame.columns[-1]).to_numpy()
    for name in frame.select_dtypes(exclude="number"):
        frame[name] = frame[name].astype(object).fillna("?").astype(str).astype("category")
    return frame[~is_test], y[~is_test], frame[is_test], y[is_test]


def as_classes(y, y_test, count):
    if y.dtype.kind not in "fi" or (np.all(y % 1 == 0) and len(np.unique(y)) <= MOST_LABELS):
        return y, y_test
    borders = np.quantile(y, np.arange(1, count) / count)
    return np.digitize(y, borders), np.digitize(y_test, borders)


def default_model(name, frame, threads, kind):
    """The model, and what its `predict` needs to keep to the threads. `kind` is "Regressor" or "Classifier"."""
    if name == "catboost":
        import catboost

        categories = list(frame.select_dtypes("category"))
        limit = {"thread_count": threads}
        make = getattr(catboost, f"CatBoost{kind}")
        return make(cat_features=categories, verbose=0, allow_writing_files=False, **limit), limit
    if name == "lightgbm":
        import lightgbm

        return getattr(lightgbm, f"LGBM{kind}")(verbose=-1, n_jobs=threads), {}
    return getattr(elmfast, OURS[name] + kind)(random_state=0, n_threads=threads), {}


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def measure(name, table, threads, cpu, classes):
    X, y, X_test, y_test = split(table)
    y, y_test = as_classes(y, y_test, classes) if classes else (y.astype(float), y_test)
    kind = "Classifier" if classes else "Regressor"
    clock = time.process_time if cpu else time.perf_counter

    def seconds_of(call):
        start = clock()
        call()
        return clock() - start

    model, limit = default_model(name, X, threads, kind)
    default_model(name, X, threads, kind)[0].fit(
        X[:: len(X) // 100 + 1], y[:: len(X) // 100 + 1]
    )  # lazy imports, threads
    before = peak_megabytes()
    fits = [seconds_of(lambda: model.fit(X, y))]
    memory = peak_megabytes() - before
    while sum(fits) < 0.5:
        fits.append(seconds_of(lambda: model.fit(X, y)))
    many = X_test.iloc[np.arange(PREDICTED_ROWS) % len(X_test)]
    predict = min(seconds_of(lambda: model.predict(many, **limit)) for _ in range(3)) / len(many)
    if classes:
        error = float(log_loss(y_test, model.predict_proba(X_test, **limit), labels=model.classes_))
    else:
        error = float(np.sqrt(np.mean((model.predict(X_test, **limit) - y_test) ** 2)))
    return {"rows": len(X), "fit": min(fits), "predict": predict, "error": error, "memory": memory}


def report(results, tables, models):
    """Each of our models' figures, with its ratio to each peer's."""
    peers, lines = [name for name in models if name in PEERS], []
    formats = {"fit": format_time, "predict": format_time, "error": "{:.4g}".format}
    for name in (name for name in models if name in OURS):
        ratios = []
        for table in tables:
            ours, theirs = results[f"{name} {table}"], [results[f"{peer} {table}"] for peer in peers]
            ratios.append([[ours[key] / each[key] for each in theirs] for key in formats])
            cells = [
                f"{show(ours[key])} ({', '.join(f'{ratio:.3g}' for ratio in of_key)})"
                for (key, show), of_key in zip(formats.items(), ratios[-1], strict=True)
            ]
            memory = f"{ours['memory']:.0f} ({', '.join(format_number(round(each['memory'])) for each in theirs)})"
            lines.append((name, Path(table).stem, f"{ours['rows']:,}", *cells, memory))
        for label, summary in (("geometric mean", np.exp(np.log(ratios).mean(axis=0))), ("worst", np.max(ratios, 0))):
            lines.append((name, label, "", *(", ".join(f"{ratio:.3g}" for ratio in each) for each in summary), ""))
    header = ("Model", "Table", "Rows", "Fit", "Predict, a row", "Test error", "MB above the data")
    return f"{markdown_table(header, lines)}\n\nIn brackets: ours over that of {', '.join(peers)}; for memory, theirs."


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.defaults", description=__doc__)
    generated_tables = [f"{kind}:{size}" for kind in ("smooth", "stepped") for size in SIZES]
    parser.add_argument("tables", nargs="*", default=generated_tables, help="default: %(default)s")
    parser.add_argument("--models", nargs="+", default=[*OURS, *PEERS], choices=[*OURS, *PEERS])
    parser.add_argument("--classes", type=int, metavar="COUNT", help="the error is then the log loss, not the RMSE")
    parser.add_argument("--threads", type=int, default=2, help="for every model; default: %(default)s")
    parser.add_argument("--cpu", action="store_true", help="count CPU time, which other work on the machine moves less")
    parser.add_argument("--peers", type=Path, metavar="JSON", help="keep the peers' figures here, and reuse them")
    options = parser.parse_args()
    if options.classes:
        options.models = [name for name in options.models if name != "autoencoder"]
    results = json.loads(options.peers.read_text()) if options.peers and options.peers.exists() else {}
    for table in options.tables:
        for name in options.models:
            if name in OURS or f"{name} {table}" not in results:
                with ProcessPoolExecutor(1, get_context("spawn")) as process:
                    run = process.submit(measure, name, table, options.threads, options.cpu, options.classes)
                    results[f"{name} {table}"] = run.result()
                if options.peers:
                    options.peers.write_text(json.dumps(results, indent=1))
    print(report(results, options.tables, options.models))


if __name__ == "__main__":
    main()
