"""The fixtures of the benchmarks, and their table.

    @pytest.mark.parametrize("n_rows", [200, 2000])
    def test_kernel_fit(race, n_rows):
        X, y = make_rows(n_rows, 8)
        ours, peer = KernelELMRegressor(alpha=1, gamma=0.1), KernelRidge(kernel="rbf", gamma=0.1)
        race(lambda: ours.fit(X, y), {"KernelRidge": (lambda: peer.fit(X, y), 3)})

A missed target is reported and does not fail the run. `--markdown FILE` also writes the table to a file.
"""

import contextlib
import io
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import elmfast
from bench import harness
from bench.harness import format_number, format_time

HEADER = ("Work", "elmfast", "Peak MB", "Against", "Its time", "Ratio", "Target", "Result")
LINES = pytest.StashKey[list]()


def pytest_addoption(parser):
    parser.addoption("--markdown", type=Path, metavar="FILE", help="also write the table of results to this file")


def pytest_configure(config):
    config.option.benchmark_quiet = True  # our table replaces the plugin's; --benchmark-json and -save still work
    config.stash[LINES] = []


def pytest_terminal_summary(terminalreporter, config):
    if not (lines := config.stash[LINES]):
        return
    with contextlib.redirect_stdout(io.StringIO()) as machine:
        elmfast.show_config()
    verdicts = [line[-1] for line in lines]
    text = (
        f"```text\n{machine.getvalue()}```\n\n{harness.markdown_table(HEADER, lines)}\n\n"
        f"Targets: {verdicts.count('met')} met, {verdicts.count('MISSED')} missed.\n"
    )
    terminalreporter.write(f"\n\n{text}")
    if config.option.markdown:
        config.option.markdown.write_text(text, encoding="utf-8")


def _work(request):
    return request.node.name.removeprefix("test_").replace("[", " [")


def _verdict(value, at_least=None, at_most=None, unit=""):
    """The Target and Result cells."""
    if at_least is not None:
        return f"≥ {format_number(at_least)}{unit}", "met" if value >= at_least else "MISSED"
    if at_most is not None:
        return f"≤ {format_number(at_most)}{unit}", "met" if value <= at_most else "MISSED"
    return "", ""


@pytest.fixture(scope="session", autouse=True)
def _imports_done():
    """Keep lazy imports out of the first benchmark's peak memory."""
    elmfast.KernelELMRegressor(alpha=1, gamma=1).fit(np.eye(3), np.arange(3))


@pytest.fixture
def table():
    """`table(name)` gives (X, y) from the folder that ELMFAST_DATA names, or skips the benchmark."""

    def load(name):
        try:
            return harness.load_table(name)
        except harness.MissingTable as error:
            pytest.skip(str(error))

    return load


@pytest.fixture
def record(request):
    """`record(what, value, at_least=, at_most=, unit=)` adds a figure that is no race: an error, a size, a share."""

    def add(what, value, *, at_least=None, at_most=None, unit=""):
        verdict = _verdict(value, at_least, at_most, unit)
        line = (f"{_work(request)}: {what}", format_number(value) + unit, "", "", "", "", *verdict)
        request.config.stash[LINES].append(line)

    return add


@pytest.fixture
def race(request, benchmark, record):
    """`race(ours, {name: call or (call, target ratio)})` times each side, once in a test.

    `threads` limits every side, and `max_megabytes` is a target for our peak memory. It returns each side's result by
    name, ours under "elmfast", so that the test can assert equal accuracy. `race.seconds` then holds the times.
    """

    def run(ours, peers=None, *, threads=None, max_megabytes=None, budget=harness.BUDGET_SECONDS):
        results, seconds, cells = {}, {}, []
        with threadpool_limits(threads) if threads else contextlib.nullcontext():
            harness.let_blas_rest()
            warm_up, (peak, results["elmfast"]) = harness.timed(lambda: harness.traced(ours))
            rounds, calls = harness.plan(harness.timed(ours)[0], budget) if warm_up < 3 * budget else (1, 1)
            benchmark.pedantic(ours, rounds=rounds, iterations=calls)
            seconds["elmfast"] = best = benchmark.stats["min"]
            for index, (name, peer) in enumerate((peers or {}).items()):
                call, target = peer if isinstance(peer, tuple) else (peer, None)
                if index:
                    harness.let_blas_rest()
                seconds[name], results[name] = harness.best_time(call, budget)
                ratio = seconds[name] / best
                verdict = _verdict(ratio, target, unit="×")
                cells.append((name, format_time(seconds[name]), f"{format_number(ratio)}×", *verdict))
        benchmark.extra_info.update(peak_bytes=peak, seconds=seconds)
        start = (_work(request), format_time(best), format_number(round(peak / 1e6, 2)))
        for index, rest in enumerate(cells or [("",) * 5]):
            request.config.stash[LINES].append((*(("", "", "") if index else start), *rest))
        if max_megabytes is not None:
            record("peak memory", peak / 1e6, at_most=max_megabytes, unit=" MB")
        run.seconds = seconds
        return results

    return run
