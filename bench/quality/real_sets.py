"""Problems from the public data sets in the data directory."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from bench.data import load_arrays
from bench.quality.problems import Inputs, Problem, Queries

UCI_SETS = (
    *("airfoil", "autompg", "concrete", "elevators", "energy", "gas", "housing", "kin40k"),
    *("machine", "pendulum", "protein", "pumadyn32nm", "skillcraft", "solar", "wine", "yacht"),
)
ARRAY_SETS = (*UCI_SETS, "argo2016", "bike_counts", "heaton_satellite", "jason3")
TABLE_TARGETS = {
    "ames": "Sale_Price",
    "chem_proc_yield": "yield",
    "credit_data": "Assets",
    "diamonds": "price",
    "hotel_rates": "avg_price_per_room",
    "nassCDS": "dead",
    "nycflights": "dep_delay",
    "rwm5yr": "docvis",
    "txhousing": "sales",
}
# The time column, the target, and the number of final rows to forecast.
DATED_SERIES = {"us_births": ("date", "births", 365), "vic_elec": ("Time", "Demand", 336)}
EMULATION_ROWS = {1000: slice(1000, 2000), 5000: slice(2000, 7000)}
EMULATION_TEST_COUNT = 1000
CONTESTED_SCORE = 0.00105


def split_problem(X: Inputs, y: np.ndarray, is_test: np.ndarray) -> Problem:
    """Return the problem of predicting the rows in the mask `is_test` from the others."""
    queries = {"inside": Queries(X[is_test], y[is_test], y[is_test])}
    description = f"{np.count_nonzero(~is_test)} x {X.shape[1]}"
    return Problem(description, X[~is_test], y[~is_test], queries, float(y[~is_test].std()))


def load_array_set(path: Path, fold: int | None = None) -> Problem:
    """Return an .npz set, tested on `fold` or by default on its `test` rows."""
    return split_problem(*load_arrays(path, fold))


def load_drag(path: Path, row_count: int) -> Problem:
    """Return the drag of naca0012, from its first `row_count` training rows."""
    X, y, is_test = load_arrays(path)
    rows = np.r_[np.flatnonzero(~is_test)[:row_count], np.flatnonzero(is_test)]
    return split_problem(X[rows], y[rows, 1], is_test[rows])


def load_table(path: Path, target: str) -> Problem:
    """Return a CSV table, with missing numbers replaced by the training rows' medians."""
    X = pd.read_csv(path).dropna(subset=target)
    is_test, y = X.pop("test").to_numpy(bool), X.pop(target)
    if not pd.api.types.is_numeric_dtype(y):
        y = y == y.value_counts().idxmin()  # the indicator of the rarer class
    X = X.fillna(X[~is_test].median(numeric_only=True))
    return split_problem(X, y.to_numpy(float), is_test)


def read_arylation(path: Path) -> tuple[pd.DataFrame, np.ndarray]:
    """Return all reaction conditions of direct_arylation, and their yields."""
    X = pd.read_csv(path)
    y = X.pop("yield").to_numpy(float)
    return X, y


def load_arylation(path: Path, row_count: int, draw: int) -> Problem:
    """Return `row_count` random rows of direct_arylation, tested on all the others."""
    X, y = read_arylation(path)
    is_test = np.ones(len(y), dtype=bool)
    is_test[np.random.default_rng(draw).choice(len(y), row_count, replace=False)] = False
    return replace(split_problem(X, y, is_test), y_std=float(y.std()))


def list_contested_functions(path: Path, row_count: int) -> list[str]:
    """Return the functions in the score table `path` that enter the emulation ratio."""
    scores = pd.read_csv(path, index_col=0)[[f"best_{row_count}", f"v0.1_{row_count}"]]
    return list(scores.index[scores.max(axis=1) > CONTESTED_SCORE])


def load_emulation(path: Path, row_count: int, name: str) -> Problem:
    """Return the emulation function `name`, with the best published CRPS."""
    scores = pd.read_csv(path.with_suffix(".csv"), index_col=0).loc[name]
    with np.load(path) as file:
        X, y = file["U"][:, : scores["d"]], file[name]
    rows = np.r_[:EMULATION_TEST_COUNT, EMULATION_ROWS[row_count]]
    problem = split_problem(X[rows], y[rows], rows < EMULATION_TEST_COUNT)
    best_score = float(scores[f"best_{row_count}"])
    return replace(problem, y_std=float(y.std()), published_score=best_score)


def load_abcd_series(path: Path, name: str) -> Problem:
    """Return the series `name`, with the RMSE of the published kernel search."""
    table = pd.read_csv(path)
    rows = table[table["series"] == name]
    problem = split_problem(
        rows[["x"]].to_numpy(float), rows["y"].to_numpy(float), rows["test"].to_numpy(bool)
    )
    scores = pd.read_csv(path.with_name("abcd_scores.csv"), index_col=0)["kernel_search_rmse"]
    return replace(problem, published_score=float(scores[name]) / problem.y_std)


def load_dated_series(path: Path, time_column: str, target: str, horizon: int) -> Problem:
    """Return the forecast of the last `horizon` rows from the date alone."""
    table = pd.read_csv(path, parse_dates=[time_column])
    is_test = np.arange(len(table)) >= len(table) - horizon
    return split_problem(table[[time_column]], table[target].to_numpy(float), is_test)
