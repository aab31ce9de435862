"""The public interface of the regressors on which `design` and `plot` are built."""

import ast
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

import gramian
from gramian import GaussianProcessRegressor, SurrogateRegressor

REGRESSORS = [SurrogateRegressor, GaussianProcessRegressor]
PACKAGE_DIRECTORY = Path(gramian.__file__).parent


def find_private_accesses(source):
    """Return the underscore attributes that `source` reads on any object other than `self`."""
    names = []
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Attribute(value=ast.Name(id="self")):
                pass
            case ast.Attribute(attr=name):
                names.append(name)
            case ast.Call(
                func=ast.Name(id="getattr" | "hasattr" | "setattr"),
                args=[_, ast.Constant(value=name), *_],
            ):
                names.append(name)
            case ast.Call(func=ast.Name(id="vars")):
                names.append("__dict__")
    return [name for name in names if name.startswith("_") and name != "__name__"]


@pytest.mark.parametrize(
    "path",
    [PACKAGE_DIRECTORY / "plot.py", *sorted(PACKAGE_DIRECTORY.glob("design/*.py"))],
    ids=lambda path: path.name,
)
def test_no_private_attribute_access(path):
    assert find_private_accesses(path.read_text(encoding="utf-8")) == []


@pytest.mark.parametrize(
    "source", ["self.model._data.X", "getattr(model, '_encoder', None)", "vars(model)['_data']"]
)
def test_private_attribute_access_is_detected(source):
    assert find_private_accesses(source)


@pytest.mark.parametrize("regressor", REGRESSORS)
@pytest.mark.parametrize("target_shape", [(), (2,)])
def test_training_data_and_loo_quantiles(regressor, target_shape, rng):
    X, y = rng.uniform(size=(12, 2)), rng.normal(size=(12, *target_shape))
    model = regressor(random_state=0).fit(X[:9], y[:9]).partial_fit(X[9:], y[9:])
    for actual, expected in zip(model.get_training_data(), (X, y), strict=True):
        assert np.array_equal(actual, expected)
        assert not actual.flags.writeable
    rows = [7, 2, 7]
    mean, std, quantiles = model.loo_predict_quantiles([0.1, 0.9], rows)
    np.testing.assert_allclose([mean, std], np.array(model.loo_predict())[:, rows])
    assert quantiles.shape == (3, 2, *target_shape)
    assert np.all(quantiles[:, 0] < quantiles[:, 1])
    assert model.loo_predict_quantiles([])[2].shape == (12, 0, *target_shape)
    for invalid_rows in [12], [-1], [0.5], []:
        with pytest.raises(ValueError, match="rows must be"):
            model.loo_predict_quantiles([0.5], invalid_rows)


def test_encoding_round_trip(rng):
    X = pd.DataFrame({"x": rng.uniform(size=12), "kind": [*"abc"] * 4})
    model = SurrogateRegressor(random_state=0).fit(X, X["x"] + (X["kind"] == "b"))
    assert np.array_equal(model.encode(X), model.get_training_data()[0])
    pd.testing.assert_frame_equal(model.get_encoder().inverse_transform(model.encode(X)), X)


@pytest.mark.parametrize("regressor", REGRESSORS)
def test_unfitted_model_raises(regressor):
    model = regressor()
    for method in model.get_training_data, model.get_encoder, lambda: model.encode([[0.0]]):
        with pytest.raises(NotFittedError):
            method()
