"""Routing, subclassing, labels and configuration, compared with scikit-learn's estimators."""

import pickle

import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn import config_context, gaussian_process, get_config
from sklearn.exceptions import ConvergenceWarning, UnsetMetadataPassedError
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gramian
from tests.helpers import assert_close, make_sinusoid_data

LIBRARIES = gramian, gaussian_process
REGRESSOR, CLASSIFIER = "GaussianProcessRegressor", "GaussianProcessClassifier"
KERNEL = 1.0 * RBF() + WhiteKernel(0.1)


def make_data(rng, class_name):
    X, y = make_sinusoid_data(rng, 40)
    return X, (y > np.median(y) if class_name == CLASSIFIER else y)


ROUTED_ESTIMATORS = {
    "default requests": lambda model: model,
    "score requests weights": lambda model: model.set_score_request(sample_weight=True),
    "pipeline": lambda model: make_pipeline(StandardScaler(), model),
    "pipeline with unweighted score": lambda model: make_pipeline(
        StandardScaler(), model.set_score_request(sample_weight=False)
    ),
    "grid search": lambda model: GridSearchCV(model, {"kernel__k2__noise_level": [0.1, 1]}, cv=2),
}


@pytest.mark.parametrize("class_name", [REGRESSOR, CLASSIFIER])
@pytest.mark.parametrize("case", ROUTED_ESTIMATORS)
def test_sample_weight_routing(class_name, case, rng):
    X, y = make_data(rng, class_name)
    params = {"sample_weight": rng.uniform(0.1, 10, len(y))}
    with config_context(enable_metadata_routing=True):
        actual, expected = (
            cross_val_score(
                ROUTED_ESTIMATORS[case](getattr(library, class_name)(KERNEL, optimizer=None)),
                X,
                y,
                cv=3,
                params=params,
                error_score="raise",
            )
            for library in LIBRARIES
        )
    assert_close(actual, expected, 1e-8)


@pytest.mark.parametrize("class_name", [REGRESSOR, CLASSIFIER])
@pytest.mark.parametrize("library", LIBRARIES)
def test_routing_without_auto_requests_raises(library, class_name, rng):
    model, (X, y) = getattr(library, class_name)(optimizer=None), make_data(rng, class_name)
    with (
        config_context(enable_metadata_routing=True, enable_metadata_auto_requests=False),
        pytest.raises(UnsetMetadataPassedError, match=rf"{class_name}\.score"),
    ):
        cross_val_score(model, X, y, params={"sample_weight": np.ones(len(y))})


@pytest.mark.parametrize("is_requested", [False, True])
def test_classifier_fit_is_weighted_only_on_request(is_requested, rng):
    (X, y), weights = make_data(rng, CLASSIFIER), rng.uniform(0.1, 10, 40)
    expected = gramian.GaussianProcessClassifier().fit(X, y, weights if is_requested else None)
    model = gramian.GaussianProcessClassifier()
    with config_context(enable_metadata_routing=True):
        if is_requested:
            model.set_fit_request(sample_weight=True)
        identity = StandardScaler(with_mean=False, with_std=False)  # consumes the weights
        make_pipeline(identity, model).fit(X, y, sample_weight=weights)
    assert_close(model.predict_proba(X), expected.predict_proba(X))


class PriorMixin:
    """Adds a Gaussian prior on theta, centered on 1."""

    def log_marginal_likelihood(self, theta=None, eval_gradient=False, clone_kernel=True):
        result = super().log_marginal_likelihood(theta, eval_gradient, clone_kernel)
        if theta is None:
            return result
        log_prior = -5 * np.sum((theta - 1) ** 2)
        if eval_gradient:
            return result[0] + log_prior, result[1] - 10 * (theta - 1)
        return result + log_prior


class DerivativeFreeMixin:
    """Runs 15 iterations of Nelder-Mead, and reads the attributes that are set during `fit`."""

    def _constrained_optimization(self, obj_func, initial_theta, bounds):
        assert self.kernel_.n_dims == len(initial_theta)
        assert len(self.X_train_) == len(self.y_train_) == 40
        result = minimize(
            obj_func,
            initial_theta,
            args=(False,),
            method="Nelder-Mead",
            bounds=bounds,
            options={"maxiter": 15},
        )
        return result.x, result.fun


class NarrowBoundsMixin:
    """Delegates to the default optimizer, with other bounds and a one-argument objective."""

    def _constrained_optimization(self, obj_func, initial_theta, bounds):
        return super()._constrained_optimization(
            lambda theta: obj_func(theta), initial_theta, np.clip(bounds, -0.3, 0.3)
        )


def make_subclass(library, class_name, *mixins):
    return type("Subclass", (*mixins, getattr(library, class_name)), {})


@pytest.mark.parametrize(
    "mixins",
    [[PriorMixin], [DerivativeFreeMixin], [NarrowBoundsMixin], [PriorMixin, NarrowBoundsMixin]],
    ids=["likelihood", "optimizer", "delegating optimizer", "both"],
)
@pytest.mark.parametrize(
    "params", [{}, {"n_restarts_optimizer": 2, "random_state": 0, "normalize_y": True}], ids=str
)
def test_regressor_fit_calls_overrides(mixins, params, rng):
    X, y = make_data(rng, REGRESSOR)
    actual, expected = (
        make_subclass(library, REGRESSOR, *mixins)(KERNEL, **params).fit(X, y)
        for library in LIBRARIES
    )
    default = gramian.GaussianProcessRegressor(KERNEL, **params).fit(X, y)
    assert np.abs(default.kernel_.theta - expected.kernel_.theta).max() > 0.05
    assert_close(actual.kernel_.theta, expected.kernel_.theta, 1e-4)
    assert actual.log_marginal_likelihood() == pytest.approx(expected.log_marginal_likelihood())
    assert_close(actual.predict(X + 0.1, True), expected.predict(X + 0.1, True), 1e-4)


def test_optimizer_assigned_to_instance_is_called(rng):
    for library in LIBRARIES:
        model = library.GaussianProcessRegressor(KERNEL)
        model._constrained_optimization = lambda obj_func, initial_theta, bounds: (np.ones(3), 0)
        assert_close(model.fit(*make_data(rng, REGRESSOR)).kernel_.theta, np.ones(3))


class RegressorWithPrior(PriorMixin, gramian.GaussianProcessRegressor):
    pass


def test_overridden_likelihood_value_without_optimizer(rng):
    X, y = make_data(rng, REGRESSOR)
    reference = make_subclass(gaussian_process, REGRESSOR, PriorMixin)(KERNEL, optimizer=None)
    expected = pytest.approx(reference.fit(X, y).log_marginal_likelihood_value_)
    model = RegressorWithPrior(KERNEL, optimizer=None)
    assert model.fit(X, y).log_marginal_likelihood_value_ == expected
    model.fit(X[:30], y[:30]).partial_fit(X[30:], y[30:])
    assert model.log_marginal_likelihood_value_ == expected


def test_overrides_are_called_in_worker_processes(rng):
    X, y = make_data(rng, REGRESSOR)
    actual, expected = (
        RegressorWithPrior(KERNEL, n_restarts_optimizer=1, random_state=0, n_jobs=n_jobs).fit(X, y)
        for n_jobs in (2, 1)
    )
    assert_close(actual.kernel_.theta, expected.kernel_.theta, 1e-6)


def test_subclass_obeys_max_iter(rng):
    with pytest.warns(ConvergenceWarning, match="after 1 iterations"):
        RegressorWithPrior(KERNEL, max_iter=1).fit(*make_data(rng, REGRESSOR))


@pytest.mark.parametrize("library", LIBRARIES)
def test_classifier_fit_ignores_overrides(library, rng):
    X, y = make_data(rng, CLASSIFIER)
    subclass = make_subclass(library, CLASSIFIER, PriorMixin, NarrowBoundsMixin)
    actual, expected = subclass(1.0 * RBF()), library.GaussianProcessClassifier(1.0 * RBF())
    assert_close(actual.fit(X, y).kernel_.theta, expected.fit(X, y).kernel_.theta)


@pytest.mark.parametrize(
    "labels",
    [
        np.array([0.5, 1.5]),
        np.array([1, 2], dtype=object),
        np.array([0.5, 1.5], dtype=object),
        np.array([False, True], dtype=object),
        np.array(["a", "b"], dtype=object),
        np.array([b"a", b"b"]),
        np.array([1, 2], dtype="datetime64[D]"),
    ],
    ids=repr,
)
def test_binary_label_types(labels, rng):
    X, y = make_data(rng, CLASSIFIER)
    actual, expected = (
        library.GaussianProcessClassifier().fit(X, labels[y.astype(int)]) for library in LIBRARIES
    )
    actual = pickle.loads(pickle.dumps(actual))
    np.testing.assert_array_equal(actual.classes_, expected.classes_, strict=True)
    np.testing.assert_array_equal(actual.predict(X), expected.predict(X), strict=True)
    assert_close(actual.predict_proba(X), expected.predict_proba(X), 1e-6)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (np.array([0.5, 1.5, 2.5]), "Unknown label type"),
        (np.array([1, 2, 3], dtype=object), "Unknown label type"),
        (np.array([1, np.nan]), "NaN"),
    ],
)
def test_invalid_labels(library, labels, message, rng):
    with pytest.raises(ValueError, match=message):
        library.GaussianProcessClassifier().fit(rng.normal(size=(12, 2)), np.resize(labels, 12))


@pytest.mark.parametrize("class_name", [REGRESSOR, CLASSIFIER])
@pytest.mark.parametrize("library", LIBRARIES)
def test_skip_parameter_validation(library, class_name, rng):
    X, y = make_data(rng, class_name)
    model = getattr(library, class_name)(KERNEL, copy_X_train="yes")
    with pytest.raises(ValueError, match="'copy_X_train' parameter"):
        model.fit(X, y)
    with config_context(skip_parameter_validation=True):
        assert model.fit(X, y).score(X, y) > 0.7
        with pytest.raises(ValueError, match="Unknown optimizer"):
            model.set_params(optimizer="newton").fit(X, y)


@pytest.mark.parametrize("library", LIBRARIES)
def test_unknown_multi_class_without_validation(library, rng):
    model = library.GaussianProcessClassifier(multi_class="softmax")
    with (
        config_context(skip_parameter_validation=True),
        pytest.raises(ValueError, match="Unknown multi-class mode"),
    ):
        model.fit(rng.normal(size=(12, 2)), np.arange(12) % 3)


@pytest.mark.parametrize("class_name", [REGRESSOR, CLASSIFIER])
@pytest.mark.parametrize("library", LIBRARIES)
def test_workers_inherit_configuration(library, class_name, rng):
    def set_theta_from_configuration(obj_func, initial_theta, bounds):
        return np.log([get_config()["working_memory"]]), 0.0

    model = getattr(library, class_name)(
        RBF(), optimizer=set_theta_from_configuration, n_restarts_optimizer=1, n_jobs=2
    )
    with config_context(working_memory=2):
        model.fit(rng.normal(size=(12, 2)), np.arange(12) % 3)
    assert np.exp(model.kernel_.theta) == pytest.approx(2)
