"""The tests in scikit-learn's wheel, with gramian's classes substituted."""

import inspect
import runpy
from unittest.mock import patch

import pytest
from sklearn import gaussian_process

import gramian

# Hyperparameter and Kernel are not replaced: existing custom kernels use scikit-learn's.
GRAMIAN_KERNELS = {
    name: getattr(gramian.kernels, name)
    for name in gramian.kernels.__all__
    if hasattr(gaussian_process.kernels, name) and name not in ("Kernel", "Hyperparameter")
}


def load_upstream_tests(
    module,
    estimator=gaussian_process.GaussianProcessRegressor,
    expected_failures=(),
    **global_overrides,
):
    """Return the module's tests as a class. `expected_failures` maps test names to reasons."""
    with (
        patch.multiple(gaussian_process.kernels, **GRAMIAN_KERNELS),
        patch.object(gaussian_process, estimator.__name__, estimator),
    ):
        namespace = runpy.run_path(f"{gaussian_process.__path__[0]}/tests/{module}.py")
    assert namespace["RBF"] is gramian.kernels.RBF
    tests = {name: test for name, test in namespace.items() if name.startswith("test_")}
    next(iter(tests.values())).__globals__.update(global_overrides)
    for name, reason in dict(expected_failures).items():
        tests[name] = pytest.mark.xfail(reason=reason, strict=True)(tests[name])
    return type("UpstreamTests", (), {name: staticmethod(test) for name, test in tests.items()})


def get_signature_without_prior_bounds(function):
    signature = inspect.signature(function)
    parameters = [item for name, item in signature.parameters.items() if name != "prior_bounds"]
    return signature.replace(parameters=parameters)


@pytest.fixture
def global_random_seed():
    return 42


TestKernels = pytest.mark.usefixtures("isa")(
    load_upstream_tests(
        "test_kernels",
        expected_failures={
            "test_rational_quadratic_kernel": "per-feature length scales are supported"
        },
        signature=get_signature_without_prior_bounds,
    )
)
TestSklearnRegressor = pytest.mark.usefixtures("isa")(load_upstream_tests("test_gpr"))
TestSklearnClassifier = pytest.mark.usefixtures("isa")(load_upstream_tests("test_gpc"))
TestGramianRegressor = load_upstream_tests("test_gpr", gramian.GaussianProcessRegressor)
TestGramianClassifier = load_upstream_tests("test_gpc", gramian.GaussianProcessClassifier)
