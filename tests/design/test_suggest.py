import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist
from scipy.stats import qmc

from gramian import GaussianProcessRegressor
from gramian.design import suggest
from tests.cases import compute_rmse, evaluate_test_function, fit_surrogate, sample_unit_cube

UNIT_SQUARE = [[0, 1], [0, 1]]
GOALS = [{}, {"goal": "minimum"}, {"goal": "maximum"}, {"goal": "threshold", "threshold": 0.3}]


def evaluate_peak(X):
    return np.sin(3 * X[:, 0]) + X[:, 1] + 2 * np.exp(-100 * ((X - [0.7, 0.3]) ** 2).sum(axis=1))


def sample_latin_hypercube(n, seed):
    return qmc.LatinHypercube(2, seed=seed).random(n)


def run_sequential_design(function, initial_count, batch_count, batch_size, seed, **options):
    X = sample_latin_hypercube(initial_count, seed)
    for _ in range(batch_count):
        model = fit_surrogate(X, function(X))
        X = np.vstack([X, suggest(model, UNIT_SQUARE, batch_size, random_state=seed, **options)])
    return X


@pytest.mark.slow
def test_accuracy_goal_beats_latin_hypercube(rng):
    X_test = sample_unit_cube(rng, 3000)
    designs = [
        (run_sequential_design(evaluate_peak, 30, 4, 10, seed), sample_latin_hypercube(70, seed))
        for seed in range(3)
    ]
    adaptive_error, baseline_error = np.transpose(
        [
            [
                compute_rmse(fit_surrogate(X, evaluate_peak(X)), X_test, evaluate_peak(X_test))
                for X in pair
            ]
            for pair in designs
        ]
    )
    assert np.median(adaptive_error / baseline_error) < 0.6


def test_threshold_goal_beats_latin_hypercube(rng):
    def evaluate_margin(X):
        return np.sin(9 * X[:, 0]) * np.cos(7 * X[:, 1]) + 2 * X[:, 0]

    X, X_test = (
        run_sequential_design(evaluate_margin, 20, 5, 6, 0, goal="threshold", threshold=1.8),
        sample_unit_cube(rng, 50_000),
    )
    adaptive_error, baseline_error = (
        np.mean(
            (fit_surrogate(runs, evaluate_margin(runs)).predict(X_test) > 1.8)
            != (evaluate_margin(X_test) > 1.8)
        )
        for runs in (X, sample_latin_hypercube(50, 0))
    )
    assert adaptive_error < 0.6 * baseline_error


@pytest.mark.parametrize(("goal", "sign"), [("minimum", 1), ("maximum", -1)])
@pytest.mark.slow
def test_optimization_convergence(goal, sign, rng):
    X = run_sequential_design(lambda X: sign * evaluate_test_function(X), 8, 16, 1, 0, goal=goal)
    assert (
        evaluate_test_function(X).min()
        < evaluate_test_function(sample_unit_cube(rng, 100_000)).min() + 1e-3
    )


@pytest.mark.parametrize("options", GOALS, ids=str)
@pytest.mark.parametrize(
    "model", [fit_surrogate, GaussianProcessRegressor().fit], ids=["surrogate", "exact"]
)
def test_batch_separation_and_reproducibility(model, options, rng):
    X = (
        sample_unit_cube(rng, 25) * [1e4, 1e-3]
        if model is fit_surrogate
        else sample_unit_cube(rng, 25)
    )
    span = X.max(axis=0)
    model, bounds = model(X, evaluate_test_function(X / span)), np.column_stack([[0, 0], span])
    batch = suggest(model, bounds, 10, random_state=3, **options)
    assert np.array_equal(batch, suggest(model, bounds, 10, random_state=3, **options))
    assert np.all((batch >= 0) & (batch <= span))
    assert pdist(batch / span).min() > 0.02
    assert cdist(batch / span, X / span).min() > 1e-5


@pytest.mark.parametrize("goal", ["accuracy", "maximum"])
def test_failure_region_avoidance(goal, rng):
    X, crashes = sample_unit_cube(rng, 40, 4), []
    for seed in range(4):
        succeeded = X[X[:, 0] < 0.7]
        model = fit_surrogate(succeeded, evaluate_test_function(succeeded) + 3 * succeeded[:, 0])
        new = suggest(model, [[0, 1]] * 4, 5, goal=goal, avoid=X[X[:, 0] >= 0.7], random_state=seed)
        X, crashes = np.vstack([X, new]), [*crashes, *(new[:, 0] >= 0.7)]
    assert np.mean(crashes) < 0.3


@pytest.mark.parametrize("options", GOALS, ids=str)
def test_data_frame_spaces(options, library, rng):
    def make_frame(n):
        columns = {"x": rng.uniform(size=n), "kind": rng.choice([*"abc"], n).tolist()}
        return library.DataFrame(columns | {"bolts": rng.choice([2, 4, 8], n)})

    X, candidates = make_frame(40), make_frame(30)
    model = fit_surrogate(X, np.sin(5 * X["x"].to_numpy()) + (X["kind"] == "b").to_numpy())
    space = {"kind": ["a", "b"], "x": (0.2, 0.8), "bolts": [2, 4, 8]}
    new = suggest(model, space, 4, random_state=0, **options)
    assert isinstance(new, library.DataFrame)
    assert list(new.columns) == ["x", "kind", "bolts"]
    assert set(new["kind"]) <= {"a", "b"}
    assert set(new["bolts"]) <= {2, 4, 8}
    assert 0.2 <= new["x"].min() <= new["x"].max() <= 0.8
    selected = suggest(model, candidates, 30, avoid=make_frame(3), **options)
    assert sorted(selected["x"]) == sorted(candidates["x"])
    with pytest.raises(ValueError, match="only 0 points that were not run"):
        suggest(model, X, **options)


def test_multiple_targets(rng):
    X = sample_unit_cube(rng, 30)
    model = fit_surrogate(X, np.column_stack([evaluate_test_function(X), 1e6 * X[:, 0] ** 2]))
    assert suggest(model, UNIT_SQUARE, 3).shape == (3, 2)
    with pytest.raises(ValueError, match="one target"):
        suggest(model, UNIT_SQUARE, goal="minimum")


@pytest.mark.parametrize(
    ("space", "options", "message"),
    [
        ([[0, 1]] * 3 + [[0, 1, 2]], {}, "space must be"),
        ([[1, 0], [0, 1]], {}, "low bound of 'x0' is above"),
        ([[0, np.inf], [0, 1]], {}, "finite numbers"),
        ({0: (0, 1)}, {}, "must have the keys"),
        (UNIT_SQUARE, {"goal": "best"}, "goal must be one of"),
        (UNIT_SQUARE, {"goal": "threshold"}, "needs a finite threshold"),
        (UNIT_SQUARE, {"n": 0}, "n == 0"),
    ],
)
def test_invalid_arguments(space, options, message, rng):
    X = sample_unit_cube(rng, 8)
    with pytest.raises(ValueError, match=message):
        suggest(GaussianProcessRegressor().fit(X, evaluate_test_function(X)), space, **options)
