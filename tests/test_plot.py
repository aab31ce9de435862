import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from gramian import SurrogateRegressor
from gramian.plot import CoverageDisplay, PredictionDisplay, RelevanceDisplay, SliceDisplay
from tests.helpers import assert_close, make_sinusoid_data

pytestmark = pytest.mark.filterwarnings("error:.*feature names")


@pytest.fixture(scope="module")
def model_and_test_data():
    X, y = make_sinusoid_data(np.random.default_rng(0), 1300)
    X, y = pd.DataFrame(X, columns=[*"abc"]), np.column_stack([X[:, 1], y])
    yield SurrogateRegressor(random_state=0).fit(X[:300], y[:300]), X[300:], y[300:]
    plt.close("all")


def test_prediction_display(model_and_test_data):
    display = PredictionDisplay.from_estimator(*model_and_test_data, target=1)
    assert np.array_equal(display.y, model_and_test_data[2][:, 1])
    assert display.ax_.get_title().startswith("RMSE 0.1")
    with pytest.raises(ValueError, match="y has 5"):
        PredictionDisplay.from_estimator(*model_and_test_data[:2], np.ones(5))


def test_coverage_display(model_and_test_data):
    display = CoverageDisplay.from_estimator(*model_and_test_data, target=1)
    assert_close(display.ax_.lines[1].get_ydata(), display.nominal, 0.08)


@pytest.mark.parametrize(("target", "top_feature"), [(0, "b"), (1, "a")])
def test_relevance_display(model_and_test_data, target, top_feature):
    display = RelevanceDisplay.from_estimator(*model_and_test_data[:2], target=target)
    assert display.ax_.get_yticklabels()[-1].get_text() == top_feature


def test_slice_display(model_and_test_data):
    display = SliceDisplay.from_estimator(
        *model_and_test_data[:2], ["c", 0], at=[0, 0, 0], target=1
    )
    assert [axes.get_xlabel() for axes in display.axes_] == ["c", "a"]
    assert_close(display.mean, [0.3 * display.grid[0] ** 2, np.sin(2 * display.grid[1])], 0.15)


def test_displays_default_to_training_data(rng):
    X = pd.DataFrame({"x": rng.uniform(size=300), "kind": rng.choice([*"abc"], 300)})
    X["day"] = pd.date_range("2020-01-01", periods=300)
    y = np.exp(X["x"] + 2 * (X["kind"] == "b") + rng.normal(0, 0.4, 300))
    model = SurrogateRegressor(random_state=0).fit(X, y)
    display = PredictionDisplay.from_estimator(model)
    assert np.array_equal(display.mean, model.loo_predict()[0])
    assert display.interval.min() > 0
    coverage = CoverageDisplay.from_estimator(model)
    assert_close(coverage.observed, coverage.nominal, 0.08)
    assert RelevanceDisplay.from_estimator(model).relevance.argsort().tolist() == [2, 0, 1]
    slices = SliceDisplay.from_estimator(model, at=X.iloc[0])
    assert [label.get_text() for label in slices.axes_[1].get_xticklabels()] == [*"abc"]
    assert slices.mean[1].argmax() not in (0, 199)
    plt.close("all")


@pytest.mark.parametrize("parse_math", [True, False])
def test_column_names_and_levels_are_not_parsed_as_mathtext(parse_math, rng):
    name, levels = r"cost $\invalid{$", ["$5 to $10", r"$\invalid^$", "under $5"]
    X = pd.DataFrame({name: rng.uniform(size=30), "price": levels * 10})
    model = SurrogateRegressor(random_state=0).fit(X, X[name] + np.arange(30) % 3)
    with plt.rc_context({"text.parse_math": parse_math, "svg.fonttype": "none"}):
        for display, expected_texts in (RelevanceDisplay, [name]), (SliceDisplay, [name, *levels]):
            svg = io.StringIO()
            display.from_estimator(model).figure_.savefig(svg, format="svg")
            for text in expected_texts:
                assert f">{text}</text>" in svg.getvalue()
    plt.close("all")
