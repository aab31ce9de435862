import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

from gramian import kernels as gk
from tests.helpers import assert_close, make_composite_kernel, make_sinusoid_data


@pytest.mark.parametrize(
    ("estimator_class", "method"),
    [
        (GaussianProcessRegressor, "predict"),
        (GaussianProcessClassifier, "predict_proba"),
        (KernelRidge, "predict"),
        (SVC, "decision_function"),
    ],
)
def test_estimators_accept_gramian_kernels(estimator_class, method, rng):
    X, y = make_sinusoid_data(rng, 50)
    y = np.digitize(y, [0, 1]) if method != "predict" else y
    model, reference = (
        estimator_class(kernel=make_composite_kernel(library)).fit(X, y) for library in (gk, sk)
    )
    assert_close(getattr(model, method)(X + 0.1), getattr(reference, method)(X + 0.1), 1e-4)


def test_grid_search_in_two_processes(rng):
    X, y = make_sinusoid_data(rng, 60)
    grid = {"kernel__k1__k2__nu": [0.5, 2.0, 2.5]}
    actual, expected = (
        GridSearchCV(
            GaussianProcessRegressor(make_composite_kernel(library), optimizer=None), grid, n_jobs=2
        )
        .fit(X, y)
        .cv_results_["mean_test_score"]
        for library in (gk, sk)
    )
    assert_close(actual, expected, 1e-6)
