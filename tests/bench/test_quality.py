"""The quality benchmark's generator, metrics, selection and report."""

import numpy as np
import pandas as pd
import pytest

from bench.quality import metrics
from bench.quality.problems import draw_specification, generate_problem
from bench.quality.report import format_report
from bench.quality.results import SURROGATE, Task, append_record, get_results_path
from bench.quality.scores import load_scores
from bench.quality.suites import Selection


@pytest.mark.parametrize("index", range(12))
def test_problem_depends_only_on_its_index(index):
    first, other, second = map(generate_problem, (index, index + 1, index))
    assert first.description == second.description != other.description
    pd.testing.assert_frame_equal(pd.DataFrame(first.X), pd.DataFrame(second.X), check_exact=True)
    np.testing.assert_array_equal(first.y, second.y)
    np.testing.assert_array_equal(first.queries["outside"].y, second.queries["outside"].y)


def test_noise_is_centered_on_the_conditional_mean():
    for index in range(60):
        queries = generate_problem(index).queries["inside"]
        residuals = queries.y - queries.mean
        assert abs(residuals.mean()) <= 4.5 * residuals.std() / len(residuals) ** 0.5, index


def test_outside_queries_exceed_a_training_range():
    for index in range(30):
        problem, column_count = generate_problem(index), draw_specification(index).numeric_count
        X, queries = (
            np.asarray(inputs)[:, :column_count].astype(float)
            for inputs in (problem.X, problem.queries["outside"].X)
        )
        assert ((queries < X.min(axis=0)) | (queries > X.max(axis=0))).any(axis=1).all(), index


def test_error_ratio_floors_both_errors():
    ratios = metrics.compute_error_ratio([1e-6, 2e-3, 0.3, np.nan], [1e-9, 1e-9, 0.1, 0.1])
    np.testing.assert_allclose(ratios, [1, 2, 3, np.nan])


def test_crps_matches_the_sample_estimate(rng):
    first, second = rng.normal(1, 2, (2, 200_000))
    expected = np.abs(first - 0.3).mean() - np.abs(first - second).mean() / 2
    assert metrics.compute_crps(1.0, 2.0, np.array([0.3])) == pytest.approx(expected, rel=0.02)


def test_coverage_includes_the_bounds():
    intervals = np.tile([0.0, 1.0], (4, 1))
    assert metrics.compute_coverage(intervals, np.array([0, 1, 0.5, 1.01]), 1.0) == 0.75


@pytest.mark.parametrize(
    ("mean", "std", "expected"),
    [(10, 99, None), (12, 1, "absurd"), (0, 101, "absurd"), (0, np.inf, "non-finite")],
)
def test_output_classification(mean, std, expected):
    outputs = np.array([mean]), np.array([std]), np.zeros((1, 2))
    assert metrics.classify_output(*outputs, np.array([0.0, 1.0])) == expected


def test_selection_by_number_and_family():
    selection = Selection(("generated",), range(40), frozenset({"noise=count", "1234"}))
    expected = [index for index in range(40) if draw_specification(index).noise == "count"]
    assert selection.list_cases(None) == [f"generated/{index}" for index in [*expected, 1234]]


def test_report_from_stored_records(tmp_path):
    for label, index, model, seed, scores in [
        ("references", 0, "ridge", 0, {"inside_error": 0.4}),
        ("references", 0, "matern_gp", 0, {"inside_error": 0.1}),
        ("old", 0, SURROGATE, 0, {"inside_error": 0.1}),
        ("old", 1, SURROGATE, 0, {"inside_error": 0.1}),
        ("new", 0, SURROGATE, 0, {"inside_error": 0.2}),
        ("new", 0, SURROGATE, 1, {"inside_error": 0.25}),
        ("new", 1, SURROGATE, 0, {"failure": "exception", "message": "IndexError"}),
    ]:
        task = Task(f"generated/{index}", model, seed, {}, None)
        append_record(get_results_path(tmp_path, label), task, scores)
    selection = Selection(("generated",), None, frozenset())
    scores = load_scores(tmp_path, "new", selection).loc["generated/0"]
    assert (scores["inside_ratio"], scores["seed_spread"]) == pytest.approx((2, 0.25))
    report = format_report(tmp_path, ["new", "old"], selection)
    assert "2.000 (1.000)" in report
    assert "generated/0" in report.partition("Largest regressions")[2]
    assert "IndexError" in report.partition("Failures of new")[2]
