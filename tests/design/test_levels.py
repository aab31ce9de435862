"""Levels that the space has and no run has yet."""

import numpy as np
import pandas as pd
import pytest

from gramian import SurrogateRegressor
from gramian.design import suggest

pytestmark = pytest.mark.filterwarnings("error")


def fit_levels(library, levels, effect=1.0, seed=0):
    x, kinds = np.random.default_rng(seed).uniform(size=30), np.resize(levels, 30)
    X = library.DataFrame({"x": x, "kind": kinds.tolist()})
    return SurrogateRegressor(random_state=0).fit(X, np.sin(5 * x) + effect * (kinds == "b"))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("levels", "effect"), [("abc", 1), ("abc", 0), ("a", 0)])
def test_untried_level_is_explored(levels, effect, seed, library):
    model = fit_levels(library, [*levels], effect, seed)
    kinds = [*levels, "new"]
    candidates = library.DataFrame(
        {"x": np.repeat(np.linspace(0, 1, 40), len(kinds)), "kind": kinds * 40}
    )
    for space in {"x": (0, 1), "kind": kinds}, candidates:
        for options in {}, {"goal": "minimum"}, {"goal": "threshold", "threshold": 0.3}:
            batch = suggest(model, space, 2, random_state=seed, **options)
            assert "new" in list(batch["kind"])
    assert model.get_encoder().categories[1] == [*levels]


def test_space_of_untried_levels_only(library):
    batch = suggest(fit_levels(library, [*"abc"]), {"x": (0, 1), "kind": ["d", "e"]}, 6)
    assert set(batch["kind"]) == {"d", "e"}


def test_untried_level_in_object_array(rng):
    X = np.array([[x, "ab"[i % 2]] for i, x in enumerate(rng.uniform(size=20))], dtype=object)
    model = SurrogateRegressor(categorical_features=[1], random_state=0).fit(X, X[:, 0] ** 2)
    assert suggest(model, [[0.5, "a"], [0.5, "b"], [0.5, "c"]])[0, 1] == "c"


def test_untried_level_that_crashes_is_avoided(library):
    crashed = library.DataFrame({"x": np.linspace(0, 1, 5), "kind": ["new"] * 5})
    space = {"x": (0, 1), "kind": [*"abc", "new"]}
    batch = suggest(fit_levels(library, [*"abc"]), space, 3, avoid=crashed, random_state=0)
    assert "new" not in list(batch["kind"])


@pytest.mark.parametrize("level", [None, np.nan, pd.NA, 3], ids=str)
def test_missing_or_mistyped_level_raises(level):
    model = fit_levels(pd, [*"abc"])
    with pytest.raises(ValueError, match="invalid level at row 1, column 'kind'"):
        suggest(model, pd.DataFrame({"x": [0.1, 0.2], "kind": ["a", level]}))
    if level is not pd.NA:
        with pytest.raises(ValueError, match=r"space\['kind'\] needs"):
            suggest(model, {"x": (0, 1), "kind": ["a", level]})
