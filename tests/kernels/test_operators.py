"""Expressions that combine gramian's, scikit-learn's and user-defined kernels."""

import operator
import pickle
from copy import deepcopy
from functools import reduce

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.gaussian_process import kernels as sk

from gramian import kernels as gk
from gramian.kernels._engine_kernel import build_evaluator
from tests.helpers import PythonRBF, assert_close, compute_finite_differences, make_composite_kernel


def test_exports_all_sklearn_names():
    sklearn_names = {
        name for name, item in vars(sk).items() if getattr(item, "__module__", "") == sk.__name__
    }
    assert {name for name in sklearn_names if not name.startswith("_")} <= set(gk.__all__)


def test_repr_and_params_match_sklearn():
    kernel, sklearn_kernel = (
        make_composite_kernel(k)
        + k.RationalQuadratic() * k.ExpSineSquared()
        + 3 * k.DotProduct() ** 2
        for k in (gk, sk)
    )
    assert repr(kernel) == repr(sklearn_kernel)
    assert kernel.get_params().keys() == sklearn_kernel.get_params().keys()
    assert np.array_equal(kernel.theta, sklearn_kernel.theta)
    assert np.array_equal(kernel.bounds, sklearn_kernel.bounds)


@pytest.mark.parametrize("other", [sk.RBF(0.8), PythonRBF(0.8)])
@pytest.mark.parametrize(
    "combine",
    [
        lambda a, b: a + b,
        lambda a, b: b + a,
        lambda a, b: a * b,
        lambda a, b: b * a,
        lambda a, b: (a * b + 1) ** 0.5,
    ],
)
def test_mixed_operands_in_either_order(other, combine, rng):
    kernel, sklearn_kernel = (
        combine(make_composite_kernel(), other),
        combine(make_composite_kernel(sk), other),
    )
    X, Y, W = rng.normal(size=(9, 3)), rng.normal(size=(7, 3)), rng.normal(size=(9, 9))
    K, dK = sklearn_kernel(X, eval_gradient=True)
    assert_close(kernel(X), K)
    assert_close(kernel(X, eval_gradient=True)[1], dK)
    assert_close(kernel.diag(X), K.diagonal())
    kernel = gk.convert(kernel)  # a scikit-learn left operand gives scikit-learn's operator
    assert_close(kernel.matmul(X, None, W), K @ W)
    assert_close(
        kernel.gradient_x(X, Y), compute_finite_differences(lambda X: sklearn_kernel(X, Y), X), 1e-7
    )
    assert_close(build_evaluator(kernel).contract_gradient(X, W + W.T), np.tensordot(W + W.T, dK))
    assert np.array_equal(
        kernel.clone_with_theta(kernel.theta + 1).theta.round(9),
        (sklearn_kernel.theta + 1).round(9),
    )


def test_attribute_mutation_takes_effect(rng):
    kernel, X = make_composite_kernel(), rng.normal(size=(5, 3))
    kernel(X)
    kernel.k1.k2.length_scale[0] = 7
    kernel.k2.noise_level = 3.0
    expected = 1.5 * sk.Matern([7, 1.5, 2], nu=2.5) + sk.WhiteKernel(3)
    assert_close(kernel(X), expected(X))
    assert_close(kernel.theta, expected.theta)


def test_clone_is_deep_copy():
    kernel = make_composite_kernel()
    clone(kernel).k1.k2.length_scale[0] = 7
    assert kernel == make_composite_kernel()


def test_invalid_theta_length_leaves_kernel_unchanged():
    kernel = make_composite_kernel()
    with pytest.raises(ValueError, match=r"theta must have shape \(5,\)"):
        kernel.theta = np.zeros(6)
    assert kernel == make_composite_kernel()


def test_sum_of_200_kernels(rng):
    summands, X = [gk.RBF(1 + i / 50) for i in range(200)], rng.normal(size=(20, 2))
    kernel = pickle.loads(pickle.dumps(clone(reduce(operator.add, summands))))
    K, dK = kernel(X, eval_gradient=True)
    assert_close(K, sum(summand(X) for summand in summands))
    assert_close(dK, np.dstack([summand(X, eval_gradient=True)[1] for summand in summands]))
    assert kernel.bounds.shape == (200, 2)
    assert repr(deepcopy(kernel)).count("RBF") == 200


def test_expression_size_limits():
    deep = reduce(operator.add, [gk.RBF()] * 5000)
    wide = reduce(lambda kernel, _: kernel + kernel, range(60), gk.RBF())
    for kernel in deep, wide:
        for operation in lambda k: k([[0.0]]), lambda k: k.theta, clone:
            with pytest.raises(ValueError, match="nested at most"):
                operation(kernel)


@pytest.mark.parametrize("columns", [[1, 3], [-3, -1], slice(1, None, 2), [False, True] * 2])
@pytest.mark.parametrize("inner", [gk.RBF([1, 2]), PythonRBF([1, 2])])
def test_columns(columns, inner, rng):
    kernel, X = gk.Columns(inner, columns), rng.normal(size=(6, 4))
    assert_close(kernel(X), sk.RBF([1, 2])(X[:, 1::2]))
    assert_close(
        kernel.gradient_x(X, X), compute_finite_differences(lambda x: kernel(x, X), X), 1e-7
    )


def test_convert_preserves_python_kernels(rng):
    python_kernel = PythonRBF()
    original = make_composite_kernel(sk) * python_kernel + sk.DotProduct(2, "fixed") ** 2
    converted, X = gk.convert(original), rng.normal(size=(5, 3))
    assert converted.k1.k1 == make_composite_kernel()
    assert converted.k1.k2 is python_kernel
    assert type(original.k2.kernel) is sk.DotProduct
    assert np.array_equal(converted.bounds, original.bounds)
    assert_close(converted(X), original(X))
