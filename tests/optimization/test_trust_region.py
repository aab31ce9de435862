"""The trust-region optimizer and its quasi-Newton update, against closed forms and SciPy."""

import numpy as np
import pytest
from scipy import optimize

from gramian._optimization.trust_region import (
    Iterate,
    apply_damped_bfgs_update,
    maximize_trust_region,
)
from tests.helpers import assert_close


def make_positive_definite_matrix(rng, size=4):
    eigenvectors = np.linalg.qr(rng.standard_normal((size, size)))[0]
    return eigenvectors * np.geomspace(1, 30, size) @ eigenvectors.T


def make_quadratic(optimum, hessian, information_factor=1):
    def evaluate(theta):
        gradient = hessian @ (optimum - theta)
        value = gradient @ (theta - optimum) / 2
        return Iterate(theta, value, gradient, information_factor * hessian)

    return evaluate


def evaluate_rosenbrock(theta):
    """Return the negated Rosenbrock function, with its Gauss-Newton matrix as the information."""
    jacobian = np.array([[-20 * theta[0], 10], [-1, 0]])
    information = 2 * jacobian.T @ jacobian
    return Iterate(theta, -optimize.rosen(theta), -optimize.rosen_der(theta), information)


def run_optimizer(evaluate, theta, bounds=(-100.0, 100.0), **options):
    """Return the result and an array of all evaluated points."""
    points = []

    def record_evaluation(theta):
        points.append(theta.copy())
        return evaluate(theta)

    result = maximize_trust_region(
        record_evaluation,
        np.array(theta, dtype=float),
        np.broadcast_to(bounds, (len(theta), 2)),
        **{"tolerance": 1e-12, "max_steps": 200} | options,
    )
    return result, np.array(points)


@pytest.mark.parametrize("seed", range(3))
def test_quadratic_converges_in_few_steps(seed):
    rng = np.random.default_rng(seed)
    optimum = rng.uniform(-3, 3, 4)
    evaluate = make_quadratic(optimum, make_positive_definite_matrix(rng))
    result, points = run_optimizer(evaluate, np.zeros(4))
    assert_close(result.theta, optimum, 1e-6)
    assert len(points) <= 6


@pytest.mark.parametrize("information_factor", [0.3, 3])
def test_quadratic_with_misspecified_information(information_factor, rng):
    optimum = rng.uniform(-3, 3, 4)
    evaluate = make_quadratic(optimum, make_positive_definite_matrix(rng), information_factor)
    assert_close(run_optimizer(evaluate, np.zeros(4))[0].theta, optimum, 1e-2)


@pytest.mark.parametrize("start", [(-1.2, 1), (2, -2), (0, 3)])
def test_rosenbrock_optimum(start):
    assert_close(run_optimizer(evaluate_rosenbrock, start)[0].theta, np.ones(2), 1e-4)


@pytest.mark.parametrize("seed", range(1, 5))
def test_active_bounds_match_scipy(seed):
    rng = np.random.default_rng(seed)
    optimum, hessian = np.array([3, -2, 0.2, -0.3]), make_positive_definite_matrix(rng)
    root = np.linalg.cholesky(hessian).T
    expected = optimize.lsq_linear(root, root @ optimum, (-1, 1), method="bvls")
    assert 0 < np.count_nonzero(expected.active_mask) < 4
    result, points = run_optimizer(make_quadratic(optimum, hessian), np.zeros(4), (-1.0, 1.0))
    assert_close(result.theta, expected.x, 1e-5)
    assert np.abs(points).max() <= 1 + 1e-15


def test_infeasible_start_is_clipped_and_bounds_are_released():
    optimum = np.array([0.5, -0.5])
    result, points = run_optimizer(make_quadratic(optimum, np.eye(2)), [-9, 9], (-1.0, 1.0))
    np.testing.assert_array_equal(points[0], [-1, 1])
    assert_close(result.theta, optimum, 1e-5)


def test_step_radius_grows_from_initial_to_maximum():
    optimum = np.array([60.0, -20.0])
    result, points = run_optimizer(make_quadratic(optimum, np.eye(2)), np.zeros(2))
    step_lengths = np.abs(np.diff(points, axis=0)).max(axis=1)
    assert 0.7 < step_lengths[0] <= 1
    assert 3.5 < step_lengths.max() <= 5
    assert_close(result.theta, optimum, 1e-6)


@pytest.mark.parametrize("invalid_value", [-np.inf, np.nan])
def test_step_into_non_finite_region_is_rejected(invalid_value):
    evaluate_quadratic = make_quadratic(np.array([0.3]), np.eye(1), information_factor=0.1)

    def evaluate(theta):
        is_valid = theta[0] < 0.4
        return evaluate_quadratic(theta) if is_valid else Iterate(theta, invalid_value, None, None)

    result, points = run_optimizer(evaluate, [0])
    assert points.max() > 0.4
    assert result.theta == pytest.approx([0.3], abs=1e-5)


def test_non_finite_start_is_returned():
    result, points = run_optimizer(lambda theta: Iterate(theta, -np.inf, None, None), [0.5])
    assert result.value == -np.inf
    assert points.tolist() == [[0.5]]


def test_empty_theta_is_evaluated_once():
    result, points = run_optimizer(make_quadratic(np.empty(0), np.eye(0)), [])
    assert (result.value, len(points)) == (0, 1)


@pytest.mark.parametrize("max_steps", [0, 1, 4, 7])
def test_max_steps_returns_best_evaluated_point(max_steps):
    result, points = run_optimizer(evaluate_rosenbrock, [-1.2, 1], max_steps=max_steps)
    assert len(points) == max_steps + 1
    assert result.value == max(-optimize.rosen(point) for point in points)


def test_only_unreachable_incumbent_value_stops_early():
    evaluate, start = make_quadratic(np.array([10.0, -5.0]), np.eye(2)), np.zeros(2)
    all_points = run_optimizer(evaluate, start)[1]
    result, points = run_optimizer(evaluate, start, incumbent_value=1e3)
    assert len(points) == 3 < len(all_points)
    assert evaluate(start).value < result.value < -1
    np.testing.assert_array_equal(run_optimizer(evaluate, start, incumbent_value=-1)[1], all_points)


def test_bfgs_update_matches_scipy_and_satisfies_secant_condition(rng):
    information, step = make_positive_definite_matrix(rng), rng.standard_normal(4)
    gradient_decrease = (information / 2 + make_positive_definite_matrix(rng)) @ step
    reference = optimize.BFGS(init_scale=(information + information.T) / 2)
    reference.initialize(4, "hess")
    reference.update(step, gradient_decrease)
    updated = apply_damped_bfgs_update(information, step, gradient_decrease)
    assert_close(updated, reference.get_matrix())
    assert_close(updated @ step, gradient_decrease)


@pytest.mark.parametrize("curvature_ratio", [-10, 0, 0.1])
def test_damped_bfgs_update_is_positive_definite(curvature_ratio, rng):
    information = make_positive_definite_matrix(rng)
    step, orthogonal = rng.standard_normal((2, 4))
    orthogonal -= step * (step @ orthogonal) / (step @ step)
    gradient_decrease = curvature_ratio * information @ step + orthogonal
    updated = apply_damped_bfgs_update(information, step, gradient_decrease)
    assert_close(updated, updated.T)
    assert np.linalg.eigvalsh(updated).min() > 1e-3
    assert step @ updated @ step == pytest.approx(0.2 * step @ information @ step)


def test_bfgs_update_skips_step_in_null_space():
    information = np.diag([1.0, 0.0])
    updated = apply_damped_bfgs_update(information, np.array([0.0, 1.0]), np.ones(2))
    np.testing.assert_array_equal(updated, np.diag([1.0, 0.0]))
