"""The cases of each suite, and their selection. A case is named "suite/.../name"."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd

from bench.quality import real_sets
from bench.quality.problems import (
    Problem,
    draw_specification,
    generate_problem,
    generate_two_direction_problem,
)

SUITES = "generated", "real", "arylation", "emulation", "projection", "forecast", "campaign"
ARYLATION_FILE = "direct_arylation.csv.gz"
ARYLATION_ROW_COUNTS = 20, 40, 100
ARYLATION_DRAW_COUNT = 12
CAMPAIGN_COUNT = 20

type Loader = Callable[[], Problem]


def get_suite(case: str) -> str:
    """Return the suite of `case`."""
    return case.partition("/")[0]


def get_index(case: str) -> int:
    """Return the number that ends `case`: a generated problem's index, or a draw's seed."""
    return int(case.rpartition("/")[2])


def iterate_data_cases(suite: str, directory: Path) -> Iterator[tuple[str, Path, Loader]]:
    """Yield the name, the required file and the loader of each case of a suite of real data."""
    match suite:
        case "real":
            for name in real_sets.ARRAY_SETS:
                path = directory / f"{name}.npz"
                yield name, path, partial(real_sets.load_array_set, path)
            for name, target in real_sets.TABLE_TARGETS.items():
                path = directory / f"{name}.csv.gz"
                yield name, path, partial(real_sets.load_table, path, target)
        case "arylation":
            path = directory / ARYLATION_FILE
            for size in ARYLATION_ROW_COUNTS:
                for draw in range(ARYLATION_DRAW_COUNT):
                    load = partial(real_sets.load_arylation, path, size, draw)
                    yield f"{size}/{draw}", path, load
        case "campaign":
            path = directory / ARYLATION_FILE
            for draw in range(CAMPAIGN_COUNT):
                yield str(draw), path, partial(real_sets.load_arylation, path, 15, draw)
        case "emulation" if (scores_path := directory / "emulation.csv").exists():
            path = directory / "emulation.npz"
            for size in real_sets.EMULATION_ROWS:
                for name in real_sets.list_contested_functions(scores_path, size):
                    load = partial(real_sets.load_emulation, path, size, name)
                    yield f"{size}/{name}", path, load
        case "projection":
            for name in "kin40k", "protein", "elevators":
                path = directory / f"{name}.npz"
                yield f"{name}_fold_3", path, partial(real_sets.load_array_set, path, fold=3)
            path = directory / "naca0012.npz"
            yield "naca0012_drag", path, partial(real_sets.load_drag, path, 300)
            yield "two_directions", directory, generate_two_direction_problem
        case "forecast":
            for name, columns in real_sets.DATED_SERIES.items():
                path = directory / f"{name}.csv.gz"
                yield name, path, partial(real_sets.load_dated_series, path, *columns)
            if (scores_path := directory / "abcd_scores.csv").exists():
                path = directory / "abcd_series.csv.gz"
                for name in pd.read_csv(scores_path)["series"]:
                    yield f"abcd/{name}", path, partial(real_sets.load_abcd_series, path, name)


def find_loaders(suite: str, directory: Path) -> dict[str, Loader]:
    """Return the loader of each case of `suite` whose file exists in `directory`."""
    cases = iterate_data_cases(suite, directory)
    return {f"{suite}/{name}": load for name, path, load in cases if path.exists()}


def load_problem(case: str, data_directory: Path | None = None) -> Problem:
    """Return the problem named `case`, such as "generated/17" or "arylation/40/3"."""
    if get_suite(case) == "generated":
        return generate_problem(get_index(case))
    if data_directory is None:
        raise ValueError(f"case={case!r} requires data_directory.")
    return find_loaders(get_suite(case), data_directory)[case]()


@dataclass(frozen=True)
class Selection:
    """The cases that the command line asks for."""

    suites: tuple[str, ...]
    indices: range | None  # of generated problems; None for no restriction
    names: frozenset[str]  # cases, parts of cases or families; empty for no restriction

    def includes_case(self, case: str) -> bool:
        """Return whether `case` is selected. A named index may lie outside `indices`."""
        suite, *parts = case.split("/")
        if suite not in self.suites:
            return False
        if self.names & {case, *parts}:
            return True
        if suite != "generated":
            return not self.names
        index = get_index(case)
        if self.indices is not None and index not in self.indices:
            return False
        return not self.names or bool(self.names & set(draw_specification(index).families))

    def list_cases(self, data_directory: Path | None) -> list[str]:
        """Return the selected cases whose data are available."""
        numbers: Iterable[str] = (name.removeprefix("generated/") for name in self.names)
        indices = {*(self.indices or ()), *(int(text) for text in numbers if text.isdecimal())}
        cases = [f"generated/{index}" for index in sorted(indices)]
        if data_directory is not None:
            cases += [case for suite in self.suites for case in find_loaders(suite, data_directory)]
        return [case for case in cases if self.includes_case(case)]
