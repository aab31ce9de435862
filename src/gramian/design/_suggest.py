"""The public entry point: argument validation and dispatch on the goal."""

from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state, check_scalar

from gramian._estimators.base import BaseRegressor
from gramian.design._error_reduction import select_by_error_reduction
from gramian.design._improvement import select_by_expected_improvement
from gramian.design._problem import DesignProblem

GOALS = "accuracy", "minimum", "maximum", "threshold"
MAX_BATCH_SIZE = 1_000


def suggest(
    model: Any,
    space: Any,
    n: int = 1,
    *,
    goal: str = "accuracy",
    threshold: float | None = None,
    avoid: Any = None,
    random_state: Any = None,
) -> Any:
    """Return new, well-separated points at which to run the simulator that `model` emulates.

    Parameters
    ----------
    model : SurrogateRegressor or GaussianProcessRegressor
        Fitted. Only goal="accuracy" accepts a model with several targets.
    space : array-like of shape (d, 2), mapping, or table of shape (m, d)
        Bounds; a mapping from each column's name to two bounds, or to the values or levels
        that it may take; or candidates. Two numbers are always bounds, unless in a `range`.
        A level that no run has yet is explored.
    n : int, default=1
    goal : {"accuracy", "minimum", "maximum", "threshold"}, default="accuracy"
        Reduce the prediction error, find an optimum, or locate the level set where y equals
        `threshold`. For an optimum, a run that is among the model's `outliers_` but would be
        the best is followed up by a point near it, until its neighbors refute it.
    threshold : float, optional
    avoid : table of shape (k, d), optional
        Runs that crashed. Points with a low estimated probability of success are chosen last.
    random_state : int, RandomState or None

    Returns
    -------
    table of shape (n, d)
        Rows of the candidates, or else in the form of the X that the model was fitted to.

    Examples
    --------
    >>> import numpy as np
    >>> from gramian import SurrogateRegressor
    >>> X = np.linspace(0, 1, 8)[:, None]
    >>> model = SurrogateRegressor(random_state=0).fit(X, (X[:, 0] - 0.37) ** 2)
    >>> suggest(model, [[0, 1]], goal="minimum", random_state=0).round(2)
    array([[0.37]])
    """
    if not isinstance(model, BaseRegressor):
        raise TypeError(f"model must be one of gramian's regressors, got {type(model).__name__}.")
    _, y = model.get_training_data()
    check_scalar(n, "n", Integral, min_val=1, max_val=MAX_BATCH_SIZE)
    if goal not in GOALS:
        raise ValueError(f"goal must be one of {GOALS}, got {goal!r}.")
    if (goal == "threshold") != (isinstance(threshold, Real) and np.isfinite(threshold)):
        raise ValueError(
            "goal='threshold' needs a finite threshold, and no other goal takes one; "
            f"got goal={goal!r} and threshold={threshold!r}."
        )
    if goal != "accuracy" and y.ndim > 1:
        raise ValueError(f"goal={goal!r} needs a model of one target, got {y.shape[1]} targets.")
    rng = np.random.default_rng(check_random_state(random_state).randint(2**31))
    problem = DesignProblem.from_arguments(model, space, avoid, n, rng)
    if goal in ("minimum", "maximum"):
        points = select_by_expected_improvement(problem, n, 1 if goal == "maximum" else -1)
    else:
        points = select_by_error_reduction(problem, n, threshold)
    return problem.space.decode(points)
