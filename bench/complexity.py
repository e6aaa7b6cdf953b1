"""Measure how time and peak memory grow, from a usual size to ten times it, and check the exponents.

The exit status is 1 when a fitted exponent exceeds its formula's by more than the tolerance.
"""

import argparse
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

import elmfast
from bench.harness import best_time, format_number, format_time, make_rows, markdown_table, traced
from elmfast._data.blocks import Block, even_weights
from elmfast._data.rows import Rows
from elmfast._solvers.features import FeatureSolver
from elmfast._stages.basis import Basis
from elmfast._stages.core import Chain, Radial
from elmfast._stages.kernel import Kernel
from elmfast._threads import use_threads

FACTORS = 10 ** np.linspace(0, 1, 5)
# Timing noise, and the caches that a larger problem outgrows.
TOLERANCE = 0.25
SCALE_ROWS = 1200


class Sweep(NamedTuple):
    work: str
    variable: str
    usual: int
    time_exponent: float
    memory_exponent: float
    call_at: Callable[[int], Callable]
    discount_at: Callable[[int], Callable] | None = None  # a part of the call whose time is left out


def fitting(model, n_rows, n_inputs=8):
    X, y = make_rows(n_rows, n_inputs)
    return lambda: model.fit(X, y)


def predicting(model, n_trained, n_rows, n_inputs=8):
    model.fit(*make_rows(n_trained, n_inputs))
    X, _ = make_rows(n_rows, n_inputs, seed=1)
    return lambda: model.predict(X)


def kernel(gamma=0.1, n_centers=None, **settings):
    return elmfast.KernelELMRegressor(alpha=0.1, gamma=gamma, n_centers=n_centers, random_state=0, **settings)


def with_leaves():
    """The scale is too narrow for the wide fit, so the leaves are kept."""
    return kernel(3.0, "fast")


def mcc_mkelm():
    return elmfast.RandomScaleELMRegressor(alpha=0.5, gamma_max=0.1, bandwidth=1.0, max_iter=1, n_centers=None)


def elm(n_hidden=100):
    return elmfast.ELMRegressor(n_hidden, alpha=0.1, input_scale=1.0, random_state=0)


def autoencoder(width=32):
    epochs = {"pretrain_epochs": 1, "finetune_epochs": 1, "early_stopping": False}
    return elmfast.StackedAutoencoder(hidden_layer_sizes=(width, width), random_state=0, **epochs)


def fuzzy(n_models, init="auto"):
    return elmfast.FuzzyCRegressor(n_models, init=init, alpha=0.1, max_iter=10, tol=0, gate="centers", random_state=0)


def fuzzy_loop(n_rows, n_models):
    return fitting(fuzzy(n_models, np.random.default_rng(0).dirichlet(np.ones(n_models), n_rows)), n_rows)


def cascade(n_compressions=2):
    settings = {"n_hidden": 100, "n_components": 8, "max_iter": 5, "tol": 0, "gate": "centers", "random_state": 0}
    return elmfast.CascadedFuzzyCRegressor(2, n_compressions=n_compressions, loss="squared", **settings)


def scales(count):
    """In no power-of-two ratio, so that each costs an exp."""
    return np.geomspace(0.11, 0.97, count)


def random_scale_solve(count):
    """The estimator draws one scale per centre. Here the centres share `count` of them, under the same solver."""
    X, Y = make_rows(SCALE_ROWS, 8, 1)
    gammas = np.resize(scales(count), SCALE_ROWS)

    def solve():
        with use_threads(None):
            nodes = Radial(X, Kernel.gaussian(), center_gammas=gammas)
            FeatureSolver(Rows.of(Block.even(X, Y)), Basis(Chain(), nodes), 0.5, True).solve(even_weights(len(X)))

    return solve


def gram(count, lower_only=False):
    X, out = make_rows(SCALE_ROWS, 8)[0], np.empty((SCALE_ROWS, SCALE_ROWS))

    def fill():
        with use_threads(None):
            Radial(X, Kernel.gaussian(scales(count), np.ones(count))).layer.columns(X, out, lower_only=lower_only)

    return fill


def coarse_to_fine(count):
    return elmfast.CoarseToFineELMRegressor(alpha=0.1, gamma=scales(count), n_centers=None)


SWEEPS = [
    Sweep("MCC-MKELM fit (eq. 18)", "rows", 500, 3, 2, lambda n: fitting(mcc_mkelm(), n)),
    Sweep("Random-scale solve (eq. 18)", "scales", 3, 0, 0, random_scale_solve),
    Sweep("Sum kernel, Gram matrix (eq. 19)", "scales", 3, 1, 0, gram),
    Sweep(
        "Sum kernel, rest of the fit (eq. 19)",
        "scales",
        *(3, 0, 0),
        lambda count: fitting(kernel(scales(count)), SCALE_ROWS),
        lambda count: gram(count, lower_only=True),
    ),
    Sweep("Coarse to fine fit (eq. 20)", "scales", 3, 1, 1, lambda R: fitting(coarse_to_fine(R), SCALE_ROWS // 2)),
    Sweep("Kernel fit, exact", "rows", 1000, 3, 2, lambda n: fitting(kernel(), n)),
    Sweep("Kernel fit, exact", "inputs", 30, 1, 1, lambda d: fitting(kernel(1 / d), 1000, d)),
    Sweep("Kernel fit, 300 centres", "rows", 20_000, 1, 1, lambda n: fitting(kernel(n_centers=300), n)),
    Sweep("Kernel predict", "rows", 10_000, 1, 1, lambda n: predicting(kernel(), 1000, n)),
    Sweep("Kernel predict", "centres", 400, 1, 0, lambda n: predicting(kernel(), n, 5000)),
    Sweep("Kernel fit, fast", "rows", 20_000, 1, 1, lambda n: fitting(with_leaves(), n, 4)),
    Sweep("Kernel predict, fast", "training rows", 20_000, 0, 0, lambda n: predicting(with_leaves(), n, 50_000, 4)),
    Sweep("ELM fit", "rows", 100_000, 1, 0, lambda n: fitting(elm(), n, 20)),
    Sweep("ELM fit", "nodes", 150, 2, 2, lambda n: fitting(elm(n), 20_000)),
    Sweep("ELM fit", "inputs", 30, 1, 1, lambda d: fitting(elm(), 10_000, d)),
    Sweep("ELM predict", "nodes", 200, 1, 0, lambda n: predicting(elm(n), 3000, 10_000)),
    Sweep("Autoencoder fit", "rows", 4000, 1, 1, lambda n: fitting(autoencoder(), n)),
    Sweep("Autoencoder fit", "nodes", 30, 2, 2, lambda n: fitting(autoencoder(n), 2000)),
    Sweep("Fuzzy fit from a given start", "rows", 50_000, 1, 1, lambda n: fuzzy_loop(n, 3)),
    Sweep("Fuzzy fit from a given start", "models", 2, 1, 1, lambda n: fuzzy_loop(50_000, n)),
    # The search tries a few starts for each model, and a start's steps are linear in the models.
    Sweep("Fuzzy fit with its search of starts", "models", 2, 2, 1, lambda n: fitting(fuzzy(n), 20_000)),
    Sweep("Cascaded fuzzy fit", "compressions", 2, 1, 0, lambda n: fitting(cascade(n), 10_000)),
]


def exponent(sizes, values):
    """The slope on log axes. The smallest size is left out: fixed costs would flatter it."""
    return float(np.polyfit(np.log(sizes[1:]), np.log(values[1:]), 1)[0])


def measure(sweep):
    sizes, seconds, peaks = np.round(sweep.usual * FACTORS).astype(int).tolist(), [], []
    for size in sizes:
        call = sweep.call_at(size)
        discount = best_time(sweep.discount_at(size), 0.05)[0] if sweep.discount_at else 0
        seconds.append(best_time(call, 0.1)[0] - discount)
        peaks.append(traced(call)[0])
    return {
        "sizes": sizes,
        "time": {"values": seconds, "exponent": exponent(sizes, seconds), "formula": sweep.time_exponent},
        "memory": {"values": peaks, "exponent": exponent(sizes, peaks), "formula": sweep.memory_exponent},
    }


def exceeds(result):
    return [kind for kind in ("time", "memory") if result[kind]["exponent"] > result[kind]["formula"] + TOLERANCE]


def report(results):
    def cells(result):
        sizes, time, memory = result["sizes"], result["time"], result["memory"]
        yield f"{sizes[0]:,} to {sizes[-1]:,}"
        yield from (format_time(time["values"][-1]), f"{time['exponent']:.2f} ({time['formula']})")
        yield from (format_number(memory["values"][-1] / 1e6), f"{memory['exponent']:.2f} ({memory['formula']})")
        yield "EXCEEDS in " + " and ".join(exceeds(result)) if exceeds(result) else "within"

    header = ("Work", "Sizes", "Last time", "Exponent (formula)", "Last peak MB", "Exponent (formula)", "Result")
    return markdown_table(header, [(name, *cells(result)) for name, result in results.items()])


def comparison(results, saved):
    def cells(now, before):
        for kind in ("time", "memory"):
            yield f"{now[kind]['values'][-1] / before[kind]['values'][-1]:.2f}×"
            yield f"{now[kind]['exponent'] - before[kind]['exponent']:+.2f}"

    shared = [name for name in results if name in saved and saved[name]["sizes"] == results[name]["sizes"]]
    header = ("Against the saved run", "Last time", "Exponent", "Last peak", "Exponent")
    return markdown_table(header, [(name, *cells(results[name], saved[name])) for name in shared])


def draw(results, path):
    from matplotlib.figure import Figure

    n_rows = -(-len(results) // 4)
    figure = Figure((15, 2.9 * n_rows), layout="constrained")
    figure.suptitle("Growth over the usual size. Dashed: the formula's slope, through the second point.")
    for index, (name, result) in enumerate(results.items(), 1):
        axes, sizes = figure.add_subplot(n_rows, 4, index), np.array(result["sizes"])
        for kind, colour in (("time", "C0"), ("memory", "C1")):
            curve = result[kind]
            growth = np.array(curve["values"]) / curve["values"][0]
            label = f"{kind}: {curve['exponent']:.2f} (formula {curve['formula']})"
            axes.loglog(sizes, growth, "o-", color=colour, label=label)
            axes.loglog(sizes, growth[1] * (sizes / sizes[1]) ** curve["formula"], "--", color=colour, alpha=0.6)
        axes.set(title=name.rpartition(" by ")[0], xlabel=name.rpartition(" by ")[2], ylim=(0.3, 1500))
        axes.set_xticks(sizes[::2], [f"{size:,}" for size in sizes[::2]])
        axes.set_xticks([], minor=True)
        axes.legend(loc="upper left", fontsize="small")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=80)


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.complexity", description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="run the sweeps whose name contains this")
    parser.add_argument("--plot", type=Path, default=Path("build/complexity.png"), help="default: %(default)s")
    parser.add_argument("--save", type=Path, metavar="JSON", help="keep this run")
    parser.add_argument("--compare", type=Path, metavar="JSON", help="compare with a kept run")
    options = parser.parse_args()
    saved = json.loads(options.compare.read_text()) if options.compare else None
    named = {f"{sweep.work} by {sweep.variable}": sweep for sweep in SWEEPS}
    chosen = [name for name in named if options.only.lower() in name.lower()]
    if not chosen:
        parser.error(f"no sweep's name contains {options.only!r}")
    elmfast.show_config()
    results = {name: measure(named[name]) for name in chosen}
    print(f"\n{report(results)}\n")
    if saved:
        print(f"{comparison(results, saved)}\n")
    if options.save:
        options.save.write_text(json.dumps(results, indent=1))
    draw(results, options.plot)
    print(f"The curves are in {options.plot}.")
    return int(any(map(exceeds, results.values())))


if __name__ == "__main__":
    sys.exit(main())
