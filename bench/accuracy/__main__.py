"""Score a model with its default settings, and fail if its error or its intervals' coverage has slipped."""

import argparse
import json
import os
import sys
import time
import warnings
from pathlib import Path

import numpy as np
from scipy.stats import gmean

import elmfast
from bench.accuracy.suites import COVERAGE, SUITES

RECORDED = Path(__file__).parent / "recorded"
MEAN_SLIP, TASK_SLIP = 1.01, 1.10  # an error over the accepted one
COVERAGE_SLIP = 0.01  # further from the promised share than the accepted coverage


def mean_figures(suite, model, splits):
    each = [suite.measure(model, split) for split in splits]
    return {name: float(f"{np.mean([figures[name] for figures in each]):.5g}") for name in each[0]}


def peers_errors(suite, splits):
    with warnings.catch_warnings(action="ignore"):
        return {name: mean_figures(suite, peer, splits)["error"] for name, peer in suite.peers(splits[0].X).items()}


def mean_coverage(figures):
    return np.mean([each.get("coverage", np.nan) for each in figures])


def slips(found, accepted):
    """In words. Both hold figures by task."""
    tasks = [task for task in found if task in accepted]
    if not tasks:
        return
    ratios = {task: found[task]["error"] / accepted[task]["error"] for task in tasks}
    yield from (f"the error on {task} rose {ratio:.3f}-fold" for task, ratio in ratios.items() if ratio > TASK_SLIP)
    if (mean := gmean(list(ratios.values()))) > MEAN_SLIP:
        yield f"the mean error rose {mean:.3f}-fold"
    now, before = (mean_coverage(figures[task] for task in tasks) for figures in (found, accepted))
    if abs(now - COVERAGE) > abs(before - COVERAGE) + COVERAGE_SLIP:
        yield f"the coverage went from {before:.1%} to {now:.1%}"


def score(suite, model, tasks, peers, accepted, measure_peers):
    """Print our error over each peer's and over the accepted one. Returns the figures by task."""
    found, ratios = {}, {}
    for task in tasks:
        splits = suite.tasks[task]()
        if measure_peers:
            peers[task] = peers_errors(suite, splits)
        start = time.perf_counter()
        found[task] = figures = mean_figures(suite, model, splits)
        line = f"{task:18} {figures['error']:<10.5g} {(time.perf_counter() - start) / len(splits):6.2f} s"
        others = peers[task] | {"best": min(peers[task].values())} if task in peers else {}
        for name, error in (others | ({"accepted": accepted[task]["error"]} if task in accepted else {})).items():
            ratios.setdefault(name, []).append(max(figures["error"] / error, suite.least_ratio))
            line += f"  {name} {figures['error'] / error:.3f}"
        print(line + (f"  covers {figures['coverage']:.1%}" if "coverage" in figures else ""), flush=True)
    means = [f"{name} {gmean(values):.3f} ({max(values):.2f})" for name, values in ratios.items()]
    coverage = mean_coverage(found.values())
    print("geometric mean (worst):", *means, "" if np.isnan(coverage) else f"covers {coverage:.1%}", sep="  ")
    if best := ratios.get("best"):
        wins = f"wins {sum(ratio < 1 for ratio in best)} of {len(best)}"
        print(f"over the best peer: median {np.median(best):.3f}, from {min(best):.2f} to {max(best):.2f}; {wins}")
    return found


def run(name, options):
    suite, path = SUITES[name], RECORDED / f"{name}.json"
    tasks = [task for task in suite.tasks if not options.only or task in options.only]
    if not tasks:
        return []
    model_name = options.model or suite.model
    recorded = json.loads(path.read_text()) if path.exists() else {"peers": {}}
    accepted = recorded.get(model_name, {})
    print(f"\n{name}: {model_name}()" + ("" if accepted else ", of which no figures have been accepted"))
    model = getattr(elmfast, model_name)(random_state=0)
    found = score(suite, model, tasks, recorded["peers"], accepted, options.peers and suite.peers)
    if options.accept:
        recorded[model_name] = accepted = accepted | found
    if options.accept or options.peers:
        path.write_text(json.dumps(recorded, indent=1) + "\n")
    return [f"{name}: {slip}" for slip in slips(found, accepted)]


def main():
    parser = argparse.ArgumentParser("python -m bench.accuracy", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="suite", help=f"of {', '.join(SUITES)}; by default all")
    parser.add_argument("--only", nargs="+", metavar="task", help="run only these tables")
    parser.add_argument("--model", help="an estimator's name, in place of the suite's own")
    parser.add_argument("--accept", action="store_true", help="record our figures as the ones to keep")
    parser.add_argument("--peers", action="store_true", help="measure and record the peers' errors again")
    options = parser.parse_args()
    known_tasks = {task for name in options.suites or SUITES if name in SUITES for task in SUITES[name].tasks}
    if unknown := (set(options.suites) - SUITES.keys()) | (set(options.only or ()) - known_tasks):
        parser.error(f"there is no {', '.join(sorted(unknown))}")
    if "ELMFAST_DATA" not in os.environ:
        parser.error("set ELMFAST_DATA to the folder of public tables")
    slipped = [slip for name in options.suites or SUITES for slip in run(name, options)]
    sys.exit("\n".join(["\nSlipped:", *slipped]) if slipped else 0)


if __name__ == "__main__":
    main()
