"""A worker process: reads tasks from stdin and writes their records to stdout, as JSON lines."""

import json
import os
import sys
import traceback
import warnings
from functools import cache
from pathlib import Path
from time import process_time
from typing import Any

import numpy as np
import pandas as pd

from bench.quality import metrics
from bench.quality.problems import Problem
from bench.quality.references import predict_reference
from bench.quality.results import SURROGATE, Record, Task
from bench.quality.suites import get_suite, load_problem
from gramian import SurrogateRegressor
from gramian.design import suggest

CAMPAIGN_SUGGESTION_COUNT = 25


@cache
def warm_up_surrogate() -> None:
    """Fit once, so that no measured fit includes lazy imports."""
    X = np.random.default_rng(0).random((20, 2))
    SurrogateRegressor(random_state=0).fit(X, np.sin(3 * X).sum(axis=1))


def evaluate_reference(name: str, problem: Problem) -> Record:
    """Return the error of the reference `name` in each region."""
    return {
        f"{region}_error": metrics.compute_rmse(mean, problem.queries[region].mean) / problem.y_std
        for region, mean in predict_reference(name, problem).items()
    }


def evaluate_surrogate(problem: Problem, params: dict[str, Any]) -> Record:
    """Return the scores of `SurrogateRegressor(**params)` on `problem`."""
    warm_up_surrogate()
    model = SurrogateRegressor(categorical_features=problem.categorical_features, **params)
    start = process_time()
    model.fit(problem.X, problem.y)
    record: Record = {"fit_seconds": process_time() - start}
    all_targets = np.concatenate([problem.y, *(queries.y for queries in problem.queries.values())])
    for region, queries in problem.queries.items():
        mean, std = model.predict(queries.X, return_std=True)
        intervals = model.predict_quantiles(queries.X, [0.025, 0.975])
        record[f"{region}_error"] = metrics.compute_rmse(mean, queries.mean) / problem.y_std
        record[f"{region}_coverage"] = metrics.compute_coverage(intervals, queries.y, problem.y_std)
        if failure := metrics.classify_output(mean, std, intervals, all_targets):
            record.setdefault("failure", failure)
            record.setdefault("message", f"{region} the data")
        if region == "inside":
            record["observed_error"] = metrics.compute_rmse(mean, queries.y) / problem.y_std
            record["crps"] = metrics.compute_crps(mean, std, queries.y) / problem.y_std
    return record | {"claimed_error": float(model.validation_.rmse) / problem.y_std}


def evaluate_campaign(problem: Problem, params: dict[str, Any]) -> Record:
    """Return the largest y after the training rows and sequential suggestions from the queries.

    If `suggest` refuses the candidates, the step is counted and repeated without untried levels.
    """
    pool = problem.queries["inside"]
    X, y = pd.concat([problem.X, pool.X], ignore_index=True), np.r_[problem.y, pool.y]
    is_evaluated = np.arange(len(y)) < len(problem.y)
    labels, refusal_count = X.select_dtypes(exclude="number"), 0
    for step in range(CAMPAIGN_SUGGESTION_COUNT):
        model = SurrogateRegressor(**params).fit(X[is_evaluated], y[is_evaluated])
        try:
            suggestion = suggest(model, X[~is_evaluated], goal="maximum", random_state=step)
        except ValueError:
            refusal_count += 1
            has_tried_levels = labels.isin(labels[is_evaluated].to_dict("list")).all(axis=1)
            candidates = X[has_tried_levels & ~is_evaluated]
            suggestion = suggest(model, candidates, goal="maximum", random_state=step)
        is_evaluated |= X.eq(suggestion.iloc[0]).all(axis=1).to_numpy()
    return {"best_y": float(y[is_evaluated].max()), "refusal_count": refusal_count}


def run_task(task: Task) -> Record:
    """Return the scores of `task` with a description of its problem, or its exception."""
    record: Record = {}
    start = process_time()
    try:
        problem = load_problem(task.case, Path(task.data) if task.data else None)
        record |= {
            "description": problem.description,
            "families": problem.families,
            "row_count": len(problem.y),
            "query_count": len(problem.queries["inside"].y),
            "y_std": problem.y_std,
            "published_score": problem.published_score,
        }
        params = task.params | {"random_state": task.seed}
        if task.model != SURROGATE:
            record |= evaluate_reference(task.model, problem)
        elif get_suite(task.case) == "campaign":
            record |= evaluate_campaign(problem, params)
        else:
            record |= evaluate_surrogate(problem, params)
    except Exception as error:
        record |= {
            "failure": "exception",
            "message": f"{type(error).__name__}: {error}",
            "traceback": traceback.format_exc(),
        }
    return record | {"total_seconds": process_time() - start}


def serve_tasks() -> None:
    """Answer each line of stdin. Whatever a model prints goes to stderr."""
    warnings.simplefilter("ignore")
    with os.fdopen(os.dup(sys.stdout.fileno()), "w") as responses:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        print("ready", file=responses, flush=True)
        for line in sys.stdin:
            print(json.dumps(run_task(Task(**json.loads(line)))), file=responses, flush=True)


if __name__ == "__main__":
    serve_tasks()
