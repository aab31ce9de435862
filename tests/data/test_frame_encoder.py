"""Data frames with text, categorical, boolean and date columns."""

import io
import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest

from gramian import SurrogateRegressor
from gramian import kernels as gk
from gramian._data.frame_encoder import FrameEncoder
from tests.cases import (
    add_noise,
    compute_coverage,
    compute_rmse,
    evaluate_test_function,
    fit_surrogate,
    sample_unit_cube,
)
from tests.helpers import assert_close, compute_finite_differences

PHASE_BY_METAL = {"iron": 0.0, "lead": 2.0, "tin": 0.1, "zinc": 2.1, "gold": -1.0}


def make_mixed_frame(rng, n):
    days = rng.integers(0, 1000, n)
    frame = pd.DataFrame(
        {
            "load": rng.uniform(size=n),
            "metal": rng.choice(list(PHASE_BY_METAL), n),
            "coated": rng.random(n) < 0.5,
            "day": np.datetime64("2020-01-01") + days.astype("timedelta64[D]"),
        }
    )
    phase = frame["metal"].map(PHASE_BY_METAL).to_numpy(float)
    return frame, np.sin(4 * frame["load"].to_numpy() + phase) + frame["coated"] * days / 1000


@cache
def get_fitted_model():
    return fit_surrogate(*make_mixed_frame(np.random.default_rng(1), 150))


def write_csv_buffer(frame):
    return io.StringIO(frame.to_csv(index=False))


def import_polars():
    return pytest.importorskip("polars")


FRAME_CONVERTERS = {
    "categories": lambda frame: frame.astype({"metal": "category", "coated": "boolean"}),
    "objects": lambda frame: frame.astype(object),
    "time zone": lambda frame: frame.assign(day=frame["day"].dt.tz_localize("UTC")),
    "pandas CSV": lambda frame: pd.read_csv(write_csv_buffer(frame)),
    "polars CSV": lambda frame: import_polars().read_csv(write_csv_buffer(frame)),
    "polars CSV with dates": lambda frame: import_polars().read_csv(
        write_csv_buffer(frame), try_parse_dates=True
    ),
}


@pytest.mark.parametrize("representation", FRAME_CONVERTERS)
def test_frame_representations_give_same_model(representation, rng):
    (X, y), (X_test, y_true) = (
        make_mixed_frame(np.random.default_rng(1), 150),
        make_mixed_frame(rng, 300),
    )
    assert compute_rmse(get_fitted_model(), X_test, y_true) < 0.02
    assert_close(
        get_fitted_model().predict(FRAME_CONVERTERS[representation](X_test)),
        get_fitted_model().predict(X_test),
        1e-6,
    )
    assert (
        compute_rmse(
            fit_surrogate(FRAME_CONVERTERS[representation](X), y),
            FRAME_CONVERTERS[representation](X_test),
            y_true,
        )
        < 0.02
    )


def test_category_embedding_outperforms_one_hot(rng):
    def compute_response(x, category_codes):
        return np.where(
            category_codes % 2, np.cos(6 * x[:, 0] + 0.1 * category_codes), 3 * x.prod(axis=1)
        )

    (x, x_test), category_codes = (sample_unit_cube(rng, n) for n in (60, 600)), np.arange(600) % 6
    y, y_true = compute_response(x, category_codes[:60]), compute_response(x_test, category_codes)
    model = fit_surrogate(np.column_stack([x, category_codes[:60]]), y, categorical_features=[2])
    one_hot = fit_surrogate(np.hstack([x, np.eye(6)[category_codes[:60]]]), y)
    error = compute_rmse(model, np.column_stack([x_test, category_codes]), y_true)
    assert error < 0.3 * compute_rmse(
        one_hot, np.hstack([x_test, np.eye(6)[category_codes]]), y_true
    )


@pytest.mark.parametrize("categorical_features", [["code"], [1], [False, True]], ids=str)
def test_categorical_features_marks_integer_column(categorical_features, rng):
    X = pd.DataFrame({"x": rng.uniform(size=80), "code": rng.choice([7, 3, 900, 12], 80)})
    y = X["x"] ** 2 + X["code"].map({3: 1, 7: -1, 12: 1, 900: -1})
    model = fit_surrogate(X, y, categorical_features=categorical_features)
    mean, std = model.predict(pd.DataFrame({"x": [0.0, 0], "code": [12, 11]}), return_std=True)
    assert mean[0] == pytest.approx(1, abs=0.01)
    assert std[1] == pytest.approx(1, abs=0.2)


def test_ordered_categories_are_interpolated(library, rng):
    order = ["poor", "fair", "good", "fine", "best"]

    def make_frame(x, ranks):
        grades = [order[rank] for rank in ranks]
        if library is not pd:
            return library.DataFrame({"x": x, "grade": grades}).cast({"grade": library.Enum(order)})
        return pd.DataFrame({"x": x, "grade": pd.Categorical(grades, order, ordered=True)})

    x, ranks = rng.uniform(size=60), rng.choice([0, 1, 3, 4], 60)
    mean, std = fit_surrogate(make_frame(x, ranks), x + ranks**2 / 4).predict(
        make_frame([0.5] * 2, [1, 2]), True
    )
    assert mean == pytest.approx([0.75, 1.5], abs=0.2)
    assert std[1] > std[0]


@pytest.mark.parametrize(
    ("column", "value"), [("metal", "brass"), ("metal", None), ("coated", None)]
)
def test_unknown_category_is_mixture_of_known(column, value, rng):
    model, (X_test, y_true) = get_fitted_model(), make_mixed_frame(rng, 400)
    X_unknown = X_test.astype({column: object})
    X_unknown.loc[::2, column] = value
    mean, std = model.predict(X_unknown, return_std=True)
    assert_close(mean[1::2], model.predict(X_test[1::2]), 1e-7)
    assert np.median(std[::2]) > 10 * np.median(std[1::2])
    assert np.std((mean - y_true)[::2] / std[::2]) == pytest.approx(1, abs=0.2)
    X_subset = X_unknown[:5]
    covariance, draws = (
        model.predict(X_subset, return_cov=True)[1],
        model.sample_y(X_subset, 20_000),
    )
    assert_close(covariance.diagonal(), std[:5] ** 2, 1e-6)
    assert_close(np.cov(draws), covariance, 0.05)
    assert_close(
        model.predict_quantiles(X_subset, [0.02, 0.98]), np.quantile(draws, [0.02, 0.98], 1).T, 0.02
    )

    def predict_with_load_offset(load):
        return np.array(
            model.predict(X_subset.assign(load=X_subset["load"] + load[0]), return_std=True)
        )

    gradients = np.array(model.predict(X_subset, True, False, True, True)[2:])
    assert_close(
        gradients[..., 0],
        compute_finite_differences(predict_with_load_offset, [0], 1e-3)[..., 0],
        1e-3,
    )
    assert not gradients[..., 1].any()


def test_missing_training_value_is_category(rng):
    X, y = make_mixed_frame(rng, 150)
    X.loc[X["metal"] == "gold", "metal"] = None
    assert compute_rmse(fit_surrogate(X[:120], y[:120]), X[120:], y[120:]) < 0.1


@pytest.mark.parametrize("n", [100, 2500])
@pytest.mark.slow
def test_id_and_inactive_columns_preserve_accuracy(n, rng):
    X = sample_unit_cube(rng, n + 500)
    y, numeric_frame = add_noise(rng, evaluate_test_function(X), 0.1), pd.DataFrame(X)
    inactive_columns = {
        "id": [f"run {i}" for i in range(len(X))],
        "batch": rng.integers(n // 4, size=len(X)),
    }
    frame = (
        numeric_frame.rename(columns=str).assign(**inactive_columns).astype({"batch": "category"})
    )
    model = fit_surrogate(frame[:n], y[:n])
    assert compute_rmse(model, frame[n:], evaluate_test_function(X[n:])) < 1.1 * compute_rmse(
        fit_surrogate(X[:n], y[:n]), X[n:], evaluate_test_function(X[n:])
    )
    assert compute_coverage(model, frame[n:], y[n:]) > 0.9


@pytest.mark.slow
def test_high_cardinality_feature(rng):
    X, category_codes = sample_unit_cube(rng, 4000), rng.integers(300, size=4000)
    y_true, X = (
        evaluate_test_function(X) + rng.normal(size=300)[category_codes],
        np.column_stack([X, category_codes]),
    )
    y = add_noise(rng, y_true, 0.1)
    model = fit_surrogate(X[:3000], y[:3000], categorical_features=[2])
    assert np.abs(model.predict(X[3000:]) - y_true[3000:]).mean() < 0.05
    assert 0.92 < compute_coverage(model, X[3000:], y[3000:]) < 0.98


def test_partial_fit_learns_new_category(rng):
    X, y = make_mixed_frame(rng, 160)
    is_gold = X["metal"] == "gold"
    model = pickle.loads(pickle.dumps(fit_surrogate(X[~is_gold], y[~is_gold])))
    assert compute_rmse(model, X[is_gold], y[is_gold]) > 0.3
    model.partial_fit(X[is_gold][:15], y[is_gold][:15])
    assert compute_rmse(model, X[is_gold][15:], y[is_gold][15:]) < 0.05


def test_custom_kernel_receives_one_hot_columns(rng):
    X, y = make_mixed_frame(rng, 150)
    X = X[["load", "metal"]]
    assert fit_surrogate(X, y, kernel=1.0 * gk.RBF(np.ones(6))).score(X, y) > 0.7


def test_summary_uses_column_names(capsys):
    get_fitted_model().summary()
    assert "Inputs:    load, metal, coated, day\n" in capsys.readouterr().out
    assert get_fitted_model().length_scale_.shape == (4,)


def replace_cell(frame, column, value):
    frame = frame.astype({column: object})
    frame.loc[7, column] = value
    return frame


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("load", None, "NaN at row 7, column 'load'"),
        ("day", None, "NaN at row 7, column 'day'"),
        ("load", "n/a", "Column 'load' .*'n/a'"),
    ],
)
def test_invalid_cell_error_names_location(column, value, message, rng):
    X, y = make_mixed_frame(rng, 50)
    with pytest.raises(ValueError, match=message):
        SurrogateRegressor().fit(replace_cell(X, column, value), y)
    with pytest.raises(ValueError, match=message):
        get_fitted_model().predict(replace_cell(X, column, value))


def test_invalid_categorical_features_and_columns(rng):
    X, y = make_mixed_frame(rng, 50)
    with pytest.raises(ValueError, match="categorical_features must be"):
        fit_surrogate(X, y, categorical_features=["color"])
    with pytest.raises(ValueError, match="same order"):
        get_fitted_model().predict(X[X.columns[::-1]])
    with pytest.raises(ValueError, match="Column 'day' must hold dates"):
        get_fitted_model().predict(X.assign(day=3))
    with pytest.raises(ValueError, match="NaN at row 7, column 'coated'"):
        pickle.loads(pickle.dumps(get_fitted_model())).partial_fit(
            replace_cell(X, "coated", None), y
        )
    with pytest.warns(UserWarning, match="No level in column 'metal' is known"):
        get_fitted_model().predict(X.assign(metal=X["metal"].str.upper()))
    integer_named_frame = pd.DataFrame(sample_unit_cube(rng, 50), columns=[1, 0])
    with pytest.raises(ValueError, match="same order"):
        fit_surrogate(integer_named_frame, y).predict(integer_named_frame[[0, 1]])


@pytest.mark.parametrize(
    "convert", [lambda X: X, lambda X: import_polars().DataFrame(X.to_dict("list"))]
)
def test_inverse_transform_round_trip(convert, rng):
    X = make_mixed_frame(rng, 20)[0].astype({"metal": "category"}).assign(bolts=np.arange(20))
    X["day"] = X["day"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    X["grade"] = pd.Categorical(["low", "high"] * 10, ["low", "high"], ordered=True)
    encoder = FrameEncoder.from_data(X := convert(X))
    decoded = encoder.inverse_transform(encoder.transform(X))
    refitted = FrameEncoder.from_data(decoded)
    assert refitted.column_types == encoder.column_types
    assert refitted.categories == encoder.categories
    assert refitted.dtype_hints == encoder.dtype_hints
    assert np.array_equal(refitted.transform(decoded), encoder.transform(X))
