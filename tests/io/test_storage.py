"""Pickles from a release must load in every later release. Never regenerate a fixture.

A fixture contains query points, pickled kernels and models, and their outputs at those points.
"""

import pickle
import pickletools
from dataclasses import fields
from pathlib import Path

import pytest
from sklearn.base import is_classifier

from gramian import GaussianProcessRegressor
from gramian._io import storage
from tests.helpers import assert_close

FIXTURES = Path(__file__).parents[1] / "fixtures"
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def test_format_1():
    X, kernels, models = pickle.loads((FIXTURES / "format_1.pkl").read_bytes())
    for kernel, matrix, bounds in kernels:
        assert_close(kernel(X), matrix)
        assert_close(kernel.bounds, bounds)
    for model, prediction in models:
        # Format 1 used a different approximate solver, further from the exact GP.
        is_approximate = getattr(model, "solver", None) == "vecchia"
        assert_close(
            model.predict(X, return_std=True), prediction, 0.02 if is_approximate else 1e-8
        )
        if is_approximate:
            exact = GaussianProcessRegressor(model.kernel_, optimizer=None, normalize_y=True)
            assert_close(model.predict(X), exact.fit(model._data.X, model._data.y).predict(X), 1e-8)
        assert (model.partial_fit(X, prediction[0]).predict(X, True)[1] < prediction[1]).all()


def test_format_2():
    X, kernels, models = pickle.loads((FIXTURES / "format_2.pkl").read_bytes())
    for kernel, matrix in kernels:
        assert_close(kernel(X), matrix)
    for model, expected in models:
        actual = model.predict_proba(X) if is_classifier(model) else model.predict(X, True)
        assert_close(actual, expected, 1e-7)


def test_format_3():
    X, models = pickle.loads((FIXTURES / "format_3.pkl").read_bytes())
    for model, prediction, quantiles in models:
        assert_close(model.predict(X, return_std=True), prediction, 1e-7)
        assert_close(model.predict_quantiles(X, [0.05, 0.5, 0.95]), quantiles, 1e-7)


def test_fixtures_contain_every_record_type():
    strings = {
        argument
        for version in (2, 3)
        for _, argument, _ in pickletools.genops((FIXTURES / f"format_{version}.pkl").read_bytes())
        if isinstance(argument, str)
    }
    assert storage.RECORDS.keys() <= strings


def test_schema_covers_every_field():
    for cls, names in storage.RECORDS.values():
        assert {field.name for field in fields(cls)} == set(names.values())


def test_newer_format_version_is_rejected():
    state = GaussianProcessRegressor().__getstate__() | {"format_version": 99}
    with pytest.raises(ValueError, match="upgrade gramian"):
        GaussianProcessRegressor().__setstate__(state)
