"""Joins the stored records of a build and of the references into one row for each case."""

from pathlib import Path

import numpy as np
import pandas as pd

from bench.quality.metrics import compute_error_ratio, compute_seed_spread
from bench.quality.references import SIMPLE_REFERENCES, TABULAR_REFERENCES
from bench.quality.results import REFERENCE_LABEL, get_results_path, read_records
from bench.quality.suites import Selection, get_suite

REGIONS = "inside", "outside"
TEXT_COLUMNS = "case", "model", "description", "families", "failure", "message"
NUMERIC_COLUMNS = (
    *("seed", "row_count", "query_count", "y_std", "published_score", "fit_seconds", "best_y"),
    *("inside_error", "outside_error", "inside_coverage", "outside_coverage"),
    *("observed_error", "claimed_error", "crps", "refusal_count"),
)


def read_table(output_directory: Path, label: str, selection: Selection) -> pd.DataFrame:
    """Return the selected records of `label`, with NaN for each absent field."""
    records = read_records(get_results_path(output_directory, label)).values()
    selected = [record for record in records if selection.includes_case(record["case"])]
    table = pd.DataFrame(selected, columns=[*TEXT_COLUMNS, *NUMERIC_COLUMNS])
    return table.astype(dict.fromkeys(NUMERIC_COLUMNS, float))


def load_scores(output_directory: Path, label: str, selection: Selection) -> pd.DataFrame:
    """Return the scores of the build `label` at seed 0, indexed by case.

    `failure`, `message` and `seed_spread` cover all seeds. A ratio is NaN where the fit or all
    references have no result.
    """
    fits = read_table(output_directory, label, selection)
    references = read_table(output_directory, REFERENCE_LABEL, selection)
    scores = fits[fits["seed"] == 0].set_index("case")
    by_case = fits.sort_values("seed").groupby("case")
    scores["suite"] = scores.index.map(get_suite)
    for column in "failure", "message":
        scores[column] = by_case[column].first().reindex(scores.index)
    spreads = by_case["inside_error"].agg(compute_seed_spread)
    scores["seed_spread"] = spreads.reindex(scores.index)
    scores["claimed_ratio"] = compute_error_ratio(scores["claimed_error"], scores["observed_error"])

    def compute_reference_ratio(names: tuple[str, ...], column: str) -> np.ndarray:
        best = references[references["model"].isin(names)].groupby("case")[column].min()
        return compute_error_ratio(scores[column], best.reindex(scores.index))

    for region in REGIONS:
        scores[f"{region}_ratio"] = compute_reference_ratio(SIMPLE_REFERENCES, f"{region}_error")
    scores["tabular_ratio"] = compute_reference_ratio(TABULAR_REFERENCES, "inside_error")
    return scores
