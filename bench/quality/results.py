"""Tasks, and the JSON-lines files that store one record for each."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# Increment after a change to a problem, a reference or a score: older records are then ignored.
BENCHMARK_VERSION = 1
SURROGATE = "surrogate"
REFERENCE_LABEL = "references"
BASELINE_LABEL = "baseline"

type Record = dict[str, Any]
type Key = tuple[str, str, int]


@dataclass(frozen=True)
class Task:
    """One model to fit to one case."""

    case: str
    model: str  # SURROGATE, or the name of a reference
    seed: int
    params: dict[str, Any]  # arguments of SurrogateRegressor
    data: str | None  # the data directory

    @property
    def key(self) -> Key:
        return self.case, self.model, self.seed


def get_results_path(output_directory: Path, label: str) -> Path:
    """Return the path of the file of the build `label`."""
    return output_directory / f"{label}.jsonl"


def read_records(path: Path) -> dict[Key, Record]:
    """Return the last record of each task in `path`, which need not exist."""
    records = {}
    for line in path.read_text(encoding="utf-8").splitlines() if path.exists() else ():
        try:
            record = json.loads(line)
        except json.JSONDecodeError:  # truncated by an interrupted run
            continue
        if record["version"] == BENCHMARK_VERSION:
            records[record["case"], record["model"], record["seed"]] = record
    return records


def append_record(path: Path, task: Task, scores: Record) -> None:
    """Append the `scores` of `task` to `path`."""
    record = {"case": task.case, "model": task.model, "seed": task.seed, "params": task.params}
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(record | scores | {"version": BENCHMARK_VERSION}) + "\n")


def delete_records(path: Path, cases: Iterable[str]) -> None:
    """Remove all records of `cases` from `path`."""
    deleted = set(cases)
    kept = [record for record in read_records(path).values() if record["case"] not in deleted]
    path.write_text("".join(json.dumps(record) + "\n" for record in kept), encoding="utf-8")
