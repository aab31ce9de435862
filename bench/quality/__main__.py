"""Measure the default surrogate beside simple references, and beside another build."""

import argparse
import json
import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from bench.quality.real_sets import UCI_SETS
from bench.quality.references import SIMPLE_REFERENCES
from bench.quality.report import format_report
from bench.quality.results import (
    BASELINE_LABEL,
    REFERENCE_LABEL,
    SURROGATE,
    Task,
    delete_records,
    get_results_path,
)
from bench.quality.runner import WorkerStartError, run_tasks
from bench.quality.suites import SUITES, Selection, get_index, get_suite

DEFAULT_PROBLEM_COUNT = 400
QUICK_PROBLEM_COUNT = 150
SECOND_SEED_INTERVAL = 5
DEFAULT_DATA_SUITES = "real", "arylation", "emulation"
STAGES = "references", "baseline", "current"


def parse_arguments(command_line: list[str] | None) -> argparse.Namespace:
    """Return the validated options."""
    parser = argparse.ArgumentParser(prog="python -m bench.quality", description=__doc__)
    add = parser.add_argument
    add("--suite", nargs="+", choices=SUITES, help="default: generated, and 3 more with --data")
    add("--only", nargs="+", default=[], metavar="NAME", help="sets, problem numbers or families")
    add("--quick", action="store_true", help=f"only {QUICK_PROBLEM_COUNT} generated problems")
    add("--problems", type=int, metavar="N", help=f"default: {DEFAULT_PROBLEM_COUNT}")
    add("--start", type=int, default=0, metavar="K", help="index of the first generated problem")
    add("--seeds", type=int, metavar="N", help="values of random_state for every case")
    add("--data", type=Path, metavar="DIR", help="directory of the real data sets")
    add("--output", type=Path, default=Path(".benchmarks/quality"), metavar="DIR")
    add("--label", default="current", help="name of this build's results file")
    add("--params", type=json.loads, default={}, metavar="JSON", help="this build's arguments")
    add("--baseline", metavar="PYTHON", help="interpreter that has the build to compare with")
    add("--stages", nargs="+", choices=STAGES, default=STAGES, help="default: all")
    add("--resume", action="store_true", help="reuse this build's stored results too")
    add("--report", nargs="+", metavar="LABEL", help="print 1 or 2 stored builds; run nothing")
    add("--jobs", type=int, default=os.process_cpu_count(), help="worker processes")
    add("--timeout", type=float, default=1800, help="seconds for one fit and its predictions")
    options = parser.parse_args(command_line)
    for name in "problems", "seeds", "jobs", "timeout":
        if (value := getattr(options, name)) is not None and value <= 0:
            parser.error(f"--{name} must be positive, got {value}")
    if options.start < 0:
        parser.error(f"--start must be non-negative, got {options.start}")
    if not isinstance(options.params, dict):
        parser.error(f"--params must be a JSON object, got {options.params!r}")
    if options.label in (BASELINE_LABEL, REFERENCE_LABEL):
        parser.error(f"--label {options.label} is reserved")
    if options.baseline and not shutil.which(options.baseline):
        parser.error(f"--baseline {options.baseline} is not an executable")
    if options.data and not options.data.is_dir():
        parser.error(f"--data {options.data} is not a directory")
    if options.report:
        if len(options.report) > 2:
            parser.error(f"--report takes 1 or 2 labels, got {len(options.report)}")
        for label in options.report:
            if not (path := get_results_path(options.output, label)).exists():
                parser.error(f"--report {label}: {path} does not exist")
    elif not options.data and set(options.suite or ()) - {"generated"}:
        parser.error(f"--suite {' '.join(options.suite)} requires --data")
    return options


def build_selection(options: argparse.Namespace) -> Selection:
    """Return the selected cases. By default `--report` selects all that are stored."""
    if options.report:
        suites = SUITES
    else:
        suites = "generated", *(DEFAULT_DATA_SUITES if options.data and not options.quick else ())
    count = options.problems or (QUICK_PROBLEM_COUNT if options.quick else DEFAULT_PROBLEM_COUNT)
    has_range = not options.report or options.problems or options.quick or options.start
    indices = range(options.start, options.start + count) if has_range else None
    return Selection(
        tuple(dict.fromkeys(options.suite or suites)), indices, frozenset(options.only)
    )


def list_references(case: str) -> tuple[str, ...]:
    """Return the names of the references to fit to `case`."""
    if case.removeprefix("real/") in UCI_SETS:
        return *SIMPLE_REFERENCES, "extra_trees"
    return SIMPLE_REFERENCES if get_suite(case) in ("generated", "real", "arylation") else ()


def list_seeds(case: str, seed_count: int | None) -> range:
    """Return the values of `random_state` for `case`."""
    has_second_seed = get_suite(case) == "generated" and get_index(case) % SECOND_SEED_INTERVAL == 0
    return range(seed_count or (2 if has_second_seed else 1))


def run_stages(options: argparse.Namespace, cases: list[str]) -> None:
    """Fit the references, the baseline and the current build, as far as they are requested."""
    data = str(options.data.resolve()) if options.data else None
    options.output.mkdir(parents=True, exist_ok=True)

    def run_label(label: str, tasks: list[Task], python: str | None) -> None:
        path = get_results_path(options.output, label)
        run_tasks(tasks, path, python, options.jobs, options.timeout)

    def list_surrogate_tasks(params: dict) -> list[Task]:
        return [
            Task(case, SURROGATE, seed, params, data)
            for case in cases
            for seed in list_seeds(case, options.seeds)
        ]

    if "references" in options.stages:
        tasks = [Task(case, name, 0, {}, data) for case in cases for name in list_references(case)]
        run_label(REFERENCE_LABEL, tasks, options.baseline)
        uci_cases = [case for case in cases if case.removeprefix("real/") in UCI_SETS]
        if uci_cases and find_spec("catboost"):  # the baseline's interpreter need not have it
            tasks = [Task(case, "catboost", 0, {}, data) for case in uci_cases]
            run_label(REFERENCE_LABEL, tasks, None)
    if "baseline" in options.stages and options.baseline:
        run_label(BASELINE_LABEL, list_surrogate_tasks({}), options.baseline)
    if "current" in options.stages:
        if not options.resume:
            delete_records(get_results_path(options.output, options.label), cases)
        run_label(options.label, list_surrogate_tasks(options.params), None)


def main(command_line: list[str] | None = None) -> None:
    """Run the benchmark, and print its report."""
    options = parse_arguments(command_line)
    selection, labels = build_selection(options), options.report
    if not labels:
        if not (cases := selection.list_cases(options.data)):
            sys.exit(f"No available case matches suites={selection.suites}, only={options.only}.")
        try:
            run_stages(options, cases)
        except WorkerStartError as error:
            sys.exit(str(error))
        labels = [options.label] if "current" in options.stages else []
        labels += [BASELINE_LABEL] if options.baseline else []
    if labels:
        print(format_report(options.output, labels, selection), end="")


if __name__ == "__main__":
    main()
