"""Simple reference models, none of which uses the surrogate.

Each `predict_*` function takes training inputs, standardised targets and query inputs, and returns
the predicted means. Inputs are frames in which the categorical columns, and only those, are text.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

from bench.quality.problems import Problem

SIMPLE_REFERENCES = "ridge", "matern_gp", "gradient_boosting"
TABULAR_REFERENCES = "ridge", "extra_trees", "catboost"  # a second comparison, for the UCI sets
GP_OPTIMIZATION_ROW_COUNT = 500
GP_CONDITIONING_ROW_COUNT = 3000
GP_MAX_ITERATIONS = 100


def encode_inputs(
    X: pd.DataFrame, X_query: pd.DataFrame, encoder: OneHotEncoder | OrdinalEncoder
) -> tuple[np.ndarray, np.ndarray]:
    """Return both frames as arrays: the encoded categories, then the standardised numbers."""
    transformer = make_column_transformer(
        (encoder, make_column_selector(dtype_exclude="number")), remainder=StandardScaler()
    )
    return transformer.fit_transform(X), transformer.transform(X_query)


def encode_one_hot(
    X: pd.DataFrame, X_query: pd.DataFrame, max_level_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return both frames one-hot encoded. Levels beyond `max_level_count` share one column."""
    encoder = OneHotEncoder(
        handle_unknown="infrequent_if_exist", max_categories=max_level_count, sparse_output=False
    )
    return encode_inputs(X, X_query, encoder)


def predict_ridge(X: pd.DataFrame, y: np.ndarray, X_query: pd.DataFrame) -> np.ndarray:
    """Ridge regression, with the penalty chosen by leave-one-out cross-validation."""
    inputs, queries = encode_one_hot(X, X_query, 500)
    return RidgeCV(np.logspace(-6, 5, 23)).fit(inputs, y).predict(queries)


def minimize_objective(
    objective: Callable, theta: np.ndarray, bounds: np.ndarray
) -> tuple[np.ndarray, float]:
    """Run L-BFGS-B for at most GP_MAX_ITERATIONS, as a GP regressor's `optimizer`."""
    options = {"maxiter": GP_MAX_ITERATIONS}
    result = minimize(objective, theta, method="L-BFGS-B", jac=True, bounds=bounds, options=options)
    return result.x, result.fun


def predict_matern_gp(X: pd.DataFrame, y: np.ndarray, X_query: pd.DataFrame) -> np.ndarray:
    """An exact ARD Matern 5/2 GP with learned noise, on random subsets of many rows."""
    from gramian import GaussianProcessRegressor, kernels

    inputs, queries = encode_one_hot(X, X_query, 100)
    order = np.random.default_rng(0).permutation(len(y))
    length_scales = np.full(inputs.shape[1], X.shape[1] ** 0.5)
    matern = kernels.Matern(length_scales, (1e-2, 1e4), nu=2.5)
    kernel = kernels.ConstantKernel(1.0, (1e-3, 1e4)) * matern
    kernel += kernels.WhiteKernel(0.1, (1e-8, 10))
    rows = order[:GP_OPTIMIZATION_ROW_COUNT]
    model = GaussianProcessRegressor(kernel, optimizer=minimize_objective)
    model.fit(inputs[rows], y[rows])
    if len(y) > len(rows):
        rows = order[:GP_CONDITIONING_ROW_COUNT]
        model = GaussianProcessRegressor(model.kernel_, optimizer=None).fit(inputs[rows], y[rows])
    return model.predict(queries)


def predict_gradient_boosting(X: pd.DataFrame, y: np.ndarray, X_query: pd.DataFrame) -> np.ndarray:
    """Histogram gradient boosting, with smaller leaves below 200 rows."""
    encoder = OrdinalEncoder(
        handle_unknown="use_encoded_value", unknown_value=np.nan, max_categories=250
    )
    inputs, queries = encode_inputs(X, X_query, encoder)
    categorical_count = X.select_dtypes(exclude="number").shape[1]
    model = HistGradientBoostingRegressor(
        min_samples_leaf=int(np.clip(len(y) // 10, 2, 20)),
        categorical_features=np.arange(inputs.shape[1]) < categorical_count,
        random_state=0,
    )
    return model.fit(inputs, y).predict(queries)


def predict_extra_trees(X: pd.DataFrame, y: np.ndarray, X_query: pd.DataFrame) -> np.ndarray:
    """Extremely randomised trees with scikit-learn's defaults."""
    inputs, queries = encode_one_hot(X, X_query, 100)
    return ExtraTreesRegressor(random_state=0).fit(inputs, y).predict(queries)


def predict_catboost(X: pd.DataFrame, y: np.ndarray, X_query: pd.DataFrame) -> np.ndarray:
    """CatBoost with its defaults. The package is optional."""
    from catboost import CatBoostRegressor

    inputs, queries = encode_one_hot(X, X_query, 100)
    model = CatBoostRegressor(thread_count=1, verbose=False, allow_writing_files=False)
    return model.fit(inputs, y).predict(queries)


REFERENCES = {
    "ridge": predict_ridge,
    "matern_gp": predict_matern_gp,
    "gradient_boosting": predict_gradient_boosting,
    "extra_trees": predict_extra_trees,
    "catboost": predict_catboost,
}


def predict_reference(name: str, problem: Problem) -> dict[str, np.ndarray]:
    """Return the means that the reference `name` predicts in each region of `problem`."""
    parts = [problem.X, *(queries.X for queries in problem.queries.values())]
    table = pd.concat(map(pd.DataFrame, parts), ignore_index=True)
    categorical = problem.categorical_features or table.select_dtypes(exclude="number").columns
    for column in categorical:
        table[column] = table[column].map(str)
    table = table.rename(columns=str)
    row_count, center, scale = len(problem.y), problem.y.mean(), problem.y.std() or 1.0
    means = REFERENCES[name](table[:row_count], (problem.y - center) / scale, table[row_count:])
    boundaries = np.cumsum([len(part) for part in parts[1:-1]], dtype=int)
    return dict(zip(problem.queries, np.split(center + scale * means, boundaries), strict=True))
