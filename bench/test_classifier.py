"""The classifier, compared with scikit-learn's."""

from functools import partial

import numpy as np
from sklearn import gaussian_process
from sklearn.gaussian_process import kernels as sk

import gramian
from bench.data import load_real_data, make_regression_data, sample_points
from bench.harness import GRAMIAN, Case
from bench.test_regression import prepare_triangular_solve

CLASSIFIERS = {
    GRAMIAN: gramian.GaussianProcessClassifier,
    "scikit-learn": gaussian_process.GaussianProcessClassifier,
}


def prepare_fit(classifier, source, n):
    X, y = load_real_data(source)[:2] if source == "magic" else make_regression_data(n, 10)
    X, y = (X[:n] - X.mean(axis=0)) / X.std(axis=0), y[:n] > y.mean()
    return partial(classifier(1.0 * sk.RBF(np.ones(10))).fit, X, y)


def prepare_predict_proba(classifier):
    X, y = make_regression_data(2000, 8)
    model = classifier(2.0 * sk.RBF(3.0), optimizer=None).fit(X, y > 0)
    return partial(model.predict_proba, sample_points(20_000, 8, 1))


def generate_cases():
    def get_scores(model):
        return {"Log likelihood": model.log_marginal_likelihood_value_}

    for source, n in ("synthetic", 200), ("magic", 800), ("magic", 2000):
        implementations = {
            name: partial(prepare_fit, cls, source, n) for name, cls in CLASSIFIERS.items()
        }
        label = f"classifier, {source}, n = {n:,}"
        yield Case(
            "Whole fits", label, implementations, score=get_scores, run_once=True, quick=n == 200
        )
    implementations = {
        name: partial(prepare_predict_proba, cls) for name, cls in CLASSIFIERS.items()
    }
    implementations["LAPACK"] = partial(prepare_triangular_solve, 2000, 20_000)
    label = "predict_proba, 20,000 rows from n = 2,000"
    yield Case("Exact regression and classification", label, implementations, tolerance=1e-6)


def test_speed(run_benchmark, case, implementation):
    run_benchmark(case, implementation)
