"""GaussianProcessRegressor: scikit-learn's estimator on the exact solver."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize
from sklearn import gaussian_process
from sklearn.base import clone
from sklearn.gaussian_process.kernels import Kernel

from gramian._compat.sklearn import Interval, constrained, get_parameter_constraints
from gramian._data.dataset import Dataset
from gramian._data.prediction import TargetPrediction, concatenate_predictions
from gramian._estimators.base import BaseRegressor
from gramian._io import format_1
from gramian._model.output_transforms import AffineTransform
from gramian._optimization.initialization import generate_regression_retry_kernels
from gramian._optimization.lbfgs import Objective
from gramian._optimization.restarts import MultiStartOptimizer, warn_not_converged
from gramian._predictors.base import compute_normal_quantiles
from gramian._predictors.exact import ExactPredictor
from gramian._solvers.base import LogLikelihood
from gramian._solvers.cholesky import require_dense_memory
from gramian._solvers.exact import ExactPosterior, compute_exact_likelihood
from gramian._utils.arrays import Array, IndexArray, as_float64
from gramian._utils.statistics import compute_mean_std, requires_standardization
from gramian.kernels import RBF, ConstantKernel, convert
from gramian.kernels._engine_kernel import is_compilable
from gramian.kernels._operators import find_free_parameters
from gramian.kernels._parameters import Role


def _compute_joint_likelihood(
    datasets: list[Dataset], kernel: Kernel, eval_gradient: bool
) -> LogLikelihood:
    """Return the log marginal likelihood and its gradient, summed over independent datasets."""
    value, gradient = compute_exact_likelihood(datasets[0], kernel, eval_gradient)
    for data in datasets[1:]:
        data_value, data_gradient = compute_exact_likelihood(data, kernel, eval_gradient)
        value, gradient = value + data_value, gradient + data_gradient
    return value, gradient


@constrained(
    get_parameter_constraints(gaussian_process.GaussianProcessRegressor)
    | {
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "warm_start": ["boolean"],
        "verbose": ["verbose"],
    }
)
class GaussianProcessRegressor(BaseRegressor):
    """Exact Gaussian-process regression: a drop-in for scikit-learn's class.

    Parameters
    ----------
    kernel : Kernel, optional
        A gramian, scikit-learn or custom kernel. ``ConstantKernel() * RBF()`` by default.
    alpha : float or ndarray of shape (n,), default=1e-10
        Added to the kernel's diagonal, after y is normalized. 0 also disables jitter.
    optimizer : "fmin_l_bfgs_b", callable or None, default="fmin_l_bfgs_b"
        A callable is called as in scikit-learn. None keeps the hyperparameters.
    n_restarts_optimizer : int, default=0
        Additional optimizer runs, from `theta` drawn uniformly within its bounds.
    normalize_y : bool, default=False
        Fit to targets of mean 0 and variance 1.
    copy_X_train : bool, default=True
    n_targets : int, optional
        The number of targets when predicting from the prior, before `fit`.
    random_state : int, RandomState or None
        Seeds the initial values of the restarts.
    max_iter : int, default=15000
        The maximum number of L-BFGS-B iterations in each run.
    warm_start : bool, default=False
        Start from the last fit's `kernel_`.
    n_jobs : int, optional
        The number of optimizer runs that joblib executes in parallel.
    verbose : bool, default=False
        Show progress bars.

    Attributes
    ----------
    kernel_ : Kernel
    X_train_, y_train_ : ndarray
        The training data; `y_train_` is normalized.
    L_ : ndarray of shape (n, n)
        The lower Cholesky factor. With `normalize_y`, `noise` and several targets, each
        target has its own, and the shape is (n_targets, n, n).
    alpha_ : ndarray of the shape of y
    jitter_ : float
        The value added to the diagonal if round-off error would otherwise exceed `alpha`.
    log_marginal_likelihood_value_ : float
    n_iter_ : int
        The number of iterations of the best optimizer run; 0 with a callable `optimizer` or
        an overridden method (see Notes).
    n_features_in_ : int
    feature_names_in_ : ndarray of str

    Notes
    -----
    `fit` calls a subclass's `log_marginal_likelihood` and `_constrained_optimization`, as
    scikit-learn does. It then neither retries a degenerate fit nor rescales an extreme y.

    Examples
    --------
    >>> from gramian import GaussianProcessRegressor
    >>> model = GaussianProcessRegressor().fit([[0], [1], [2], [3]], [0, 1, 4, 9])
    >>> model.predict([[1.5]]).round(1)
    array([2.2])
    """

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        alpha: ArrayLike = 1e-10,
        optimizer: Any = "fmin_l_bfgs_b",
        n_restarts_optimizer: int = 0,
        normalize_y: bool = False,
        copy_X_train: bool = True,
        n_targets: int | None = None,
        random_state: Any = None,
        max_iter: int = 15_000,
        warm_start: bool = False,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.kernel = kernel
        self.alpha = alpha
        self.optimizer = optimizer
        self.n_restarts_optimizer = n_restarts_optimizer
        self.normalize_y = normalize_y
        self.copy_X_train = copy_X_train
        self.n_targets = n_targets
        self.random_state = random_state
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: ArrayLike, y: ArrayLike, noise: ArrayLike | None = None) -> Self:
        """Optimize the hyperparameters and condition on the data.

        A degenerate fit is retried from initial values scaled to the data.

        Parameters
        ----------
        X : array-like of shape (n, d)
        y : array-like of shape (n,) or (n, n_targets)
        noise : float or array-like of shape (n,), optional
            Each row's known noise variance, in y's units.

        Returns
        -------
        self
        """
        with self._atomic_update() as working_copy:
            working_copy._fit(X, y, noise)
        return self

    def partial_fit(self, X: ArrayLike, y: ArrayLike, noise: ArrayLike | None = None) -> Self:
        """Add rows in O(n^2), keeping the hyperparameters. Before `fit`, it is `fit`.

        The result is that of a refit to all rows with ``optimizer=None``. With both
        `normalize_y` and `noise` the scaled noise changes, and that takes O(n^3).

        Parameters
        ----------
        X : array-like of shape (m, d)
        y : array-like of shape (m,) or (m, n_targets)
        noise : float or array-like of shape (m,), optional

        Returns
        -------
        self
        """
        with self._atomic_update() as working_copy:
            if working_copy.__sklearn_is_fitted__():
                working_copy._extend_fit(X, y, noise)
            else:
                working_copy._fit(X, y, noise)
        return self

    def loo_predict(self, *, include_noise: bool = True) -> tuple[Array, Array]:
        """Predict each training row from the others, in closed form.

        Parameters
        ----------
        include_noise : bool, default=True
            As in `predict`.

        Returns
        -------
        mean, std : ndarray of shape (n,) or (n, n_targets)
        """
        predictions = [predictor.predict_loo(include_noise) for predictor in self._get_predictors()]
        mean, std, _, _ = concatenate_predictions(predictions, -1)
        return (mean[:, 0], std[:, 0]) if mean.shape[1] == 1 else (mean, std)

    def log_marginal_likelihood(
        self, theta: ArrayLike | None = None, eval_gradient: bool = False, clone_kernel: bool = True
    ) -> Any:
        """Return the log marginal likelihood of the normalized training targets.

        Parameters
        ----------
        theta : array-like of shape (n_dims,), optional
            The fitted one by default.
        eval_gradient : bool, default=False
        clone_kernel : bool, default=True
            If False, `kernel_` is left at `theta`.

        Returns
        -------
        value : float
        gradient : ndarray of shape (n_dims,), if `eval_gradient` is True
        """
        if theta is None:
            if eval_gradient:
                raise ValueError("Gradient can only be evaluated for theta!=None")
            return self.log_marginal_likelihood_value_
        kernel = self.kernel_
        if clone_kernel:
            kernel = kernel.clone_with_theta(theta)
        else:
            kernel.theta = theta
        datasets = [posterior.data for posterior in self._posteriors]
        result = _compute_joint_likelihood(datasets, kernel, eval_gradient)
        return result if eval_gradient else result[0]

    @property
    def kernel_(self) -> Kernel:
        """The kernel with its fitted hyperparameters."""
        return self._get_predictors()[0].posterior.kernel

    @kernel_.setter
    def kernel_(self, kernel: Kernel) -> None:
        self._predictors = [
            replace(predictor, posterior=replace(predictor.posterior, kernel=kernel))
            for predictor in self._get_predictors()
        ]

    @property
    def X_train_(self) -> Any:
        """The training inputs."""
        return self._posteriors[0].data.X

    @property
    def y_train_(self) -> Array:
        """The normalized training targets."""
        targets = [posterior.data.y for posterior in self._posteriors]
        return np.hstack(targets).reshape(self._data.y.shape)

    @property
    def L_(self) -> Array:
        """The lower Cholesky factor of the training covariance."""
        factors = [posterior.cholesky.L for posterior in self._posteriors]
        return factors[0] if len(factors) == 1 else np.stack(factors)

    @property
    def alpha_(self) -> Array:
        """The inverse training covariance times `y_train_`."""
        weights = [posterior.weights for posterior in self._posteriors]
        return np.hstack(weights).reshape(self._data.y.shape)

    @property
    def jitter_(self) -> float:
        """The value added to the diagonal in addition to `alpha` and the noise."""
        return max(posterior.cholesky.jitter for posterior in self._posteriors)

    @property
    def log_marginal_likelihood_value_(self) -> float:
        """The log likelihood at the fitted hyperparameters."""
        return sum(posterior.log_likelihood for posterior in self._posteriors)

    @property
    def _y_train_mean(self) -> Array:
        return np.hstack([predictor.target_transform.mean for predictor in self._get_predictors()])

    @property
    def _y_train_std(self) -> Array:
        return np.hstack([predictor.target_transform.scale for predictor in self._get_predictors()])

    @property
    def _posteriors(self) -> list[ExactPosterior]:
        return [predictor.posterior for predictor in self._get_predictors()]

    def _build_initial_kernel(self) -> Kernel:
        """Return a copy of `kernel` converted to gramian's classes, or the default kernel."""
        if self.kernel is None:
            return ConstantKernel() * RBF()
        return clone(convert(self.kernel))

    def _predict_loo_quantiles(
        self, rows: IndexArray, deviates: Array
    ) -> tuple[TargetPrediction, Array]:
        prediction = TargetPrediction(*self.loo_predict())
        prediction = prediction.apply(lambda values: values[rows].reshape(len(rows), -1))
        return prediction, compute_normal_quantiles(prediction, deviates)

    def _get_predictors_for(self, points: Any, given: Any) -> list[ExactPredictor]:
        """Return the fitted predictors or, before `fit`, the prior's for inputs like `points`."""
        if "_predictors" in self.__dict__:
            return self._predictors
        n_targets = self.n_targets or 1
        identity = AffineTransform(mean=np.zeros(n_targets), scale=np.ones(n_targets))
        prior = ExactPosterior.from_prior(self._build_initial_kernel(), points, n_targets)
        return [ExactPredictor(posterior=prior, target_transform=identity)]

    def _fit(self, X: Any, y: Any, noise: Any) -> None:
        """Fit in place, given the unvalidated arguments of `fit`."""
        is_warm_start = self.warm_start and self.__sklearn_is_fitted__()
        kernel = clone(self.kernel_) if is_warm_start else self._build_initial_kernel()
        data = self._validate_initial_data(X, y, noise)
        if self.n_targets not in (None, data.y[0].size):
            raise ValueError(
                "The number of targets seen in `y` is different from the parameter "
                f"`n_targets`. Got {data.y[0].size} != {self.n_targets}."
            )
        should_optimize = self.optimizer is not None and kernel.n_dims > 0
        # A kernel evaluated in Python allocates full matrices and its full gradient tensor.
        scratch_count = 0 if is_compilable(kernel) else 3 + 2 * kernel.n_dims * should_optimize
        require_dense_memory(len(data), 1 + scratch_count)
        X_train = data.X.copy() if self.copy_X_train else data.X
        self._data = Dataset(X=X_train, y=data.y.copy(), noise=data.noise.copy())
        self._select_target_scaling(kernel)
        groups = self._group_targets()
        require_dense_memory(len(data), len(groups) + scratch_count)
        self.n_iter_ = 0
        if should_optimize:
            kernel = self._optimize_kernel(kernel, groups)
        self._predictors = [
            ExactPredictor(
                posterior=ExactPosterior.condition(kernel, data), target_transform=transform
            )
            for data, transform in groups
        ]
        self._store_overridden_likelihood()

    def _extend_fit(self, X: Any, y: Any, noise: Any) -> None:
        """Condition on additional rows in place, given the arguments of `partial_fit`."""
        if np.size(self.alpha) > 1:
            raise ValueError("alpha has no entries for new rows: pass per-row noise as noise=.")
        self._data = self._append_data(X, y, noise)
        previous, predictors = self._posteriors[0], []
        for data, transform in self._group_targets():
            if np.array_equal(data.noise[: len(previous.data)], previous.data.noise):
                posterior = previous.append_rows(data)
            else:
                posterior = ExactPosterior.condition(previous.kernel, data)
            predictors.append(ExactPredictor(posterior=posterior, target_transform=transform))
        self._predictors = predictors
        self._store_overridden_likelihood()

    def _is_overridden(self, method_name: str) -> bool:
        """Return whether a subclass or a patch of the class replaces one of `_DEFAULT_HOOKS`."""
        return getattr(type(self), method_name) is not _DEFAULT_HOOKS[method_name]

    @property
    def _has_overridden_hooks(self) -> bool:
        is_patched = "_constrained_optimization" in self.__dict__
        return is_patched or any(map(self._is_overridden, _DEFAULT_HOOKS))

    def _store_overridden_likelihood(self) -> None:
        """Set `log_marginal_likelihood_value_` from an overridden `log_marginal_likelihood`."""
        if not self._is_overridden("log_marginal_likelihood"):
            return
        value = self.log_marginal_likelihood(self.kernel_.theta, clone_kernel=True)
        group_value = value / len(self._predictors)  # the attribute is the sum over the groups
        self._predictors = [
            replace(predictor, posterior=replace(predictor.posterior, log_likelihood=group_value))
            for predictor in self._predictors
        ]

    def _select_target_scaling(self, kernel: Kernel) -> None:
        """Standardize an extreme y, or scale the default `alpha` to a tiny y.

        This applies only if the amplitude of `kernel` is optimized, so that the fit should be
        invariant to the scale of y.
        """
        y = self._data.y.reshape(len(self._data), -1)
        self._alpha_unit, self._fixed_transform = 1.0, None
        uses_default_fit = self.optimizer == "fmin_l_bfgs_b" and not self._has_overridden_hooks
        fits_amplitude = uses_default_fit and find_free_parameters(kernel, Role.AMPLITUDE)
        if self.normalize_y or not fits_amplitude:
            return
        if requires_standardization(y):
            mean, scale = compute_mean_std(y)
            self._fixed_transform = AffineTransform(mean=mean, scale=scale)
        elif np.array_equal(self.alpha, 1e-10) and 0 < (max_abs_y := np.abs(y).max()) < 1e-3:
            self._alpha_unit = float(max_abs_y**2)  # unscaled, alpha would dominate y's variance

    def _group_targets(self) -> list[tuple[Dataset, AffineTransform]]:
        """Return the scaled data and its transform, for each group of targets with equal noise."""
        X, y, noise = self._data.X, self._data.y.reshape(len(self._data), -1), self._data.noise
        alpha = as_float64(self.alpha, "alpha").ravel() * self._alpha_unit
        if len(alpha) not in (1, len(y)):
            raise ValueError(
                "alpha must be a scalar or an array with same number of entries as y. "
                f"({len(alpha)} != {len(y)})"
            )
        if not np.all(np.isfinite(alpha) & (alpha >= 0)):
            raise ValueError("alpha must be finite and non-negative.")
        mean, scale = np.zeros(y.shape[1]), np.ones(y.shape[1])
        if self.normalize_y:
            mean, scale = compute_mean_std(y)
        elif self._fixed_transform:
            mean, scale = self._fixed_transform.mean, self._fixed_transform.scale
            if not np.array_equal(self.alpha, 1e-10):  # a non-default alpha is in y's units
                alpha, noise = np.zeros(1), noise + alpha
        target_slices = [slice(None)]
        if noise.any() and (self.normalize_y or self._fixed_transform):
            target_slices = [slice(target, target + 1) for target in range(len(scale))]
        groups = []
        for targets in target_slices:
            transform = AffineTransform(mean=mean[targets], scale=scale[targets])
            scaled_noise = noise / transform.scale[0] / transform.scale[0]
            data = Dataset(X=X, y=transform.transform(y[:, targets]), noise=alpha + scaled_noise)
            groups.append((data, transform))
        return groups

    def _optimize_kernel(
        self, kernel: Kernel, groups: list[tuple[Dataset, AffineTransform]]
    ) -> Kernel:
        """Return a copy of `kernel` that maximizes the likelihood of `groups`; set `n_iter_`."""
        datasets = [data for data, _ in groups]
        optimizer = MultiStartOptimizer.from_estimator(self)
        objective: Objective = partial(_compute_joint_likelihood, datasets)
        generate_retry_kernels = None
        if self._has_overridden_hooks:
            # Overrides read `kernel_`, `X_train_` and `y_train_`, which need no factorization.
            self._predictors = []
            for data, transform in groups:
                prior = ExactPosterior.from_prior(clone(kernel), data.X, data.y.shape[1])
                predictor = ExactPredictor(
                    posterior=replace(prior, data=data), target_transform=transform
                )
                self._predictors.append(predictor)
            optimizer = replace(optimizer, optimizer=self._call_optimization_hook)
            objective = self._call_likelihood_hook
        elif self._requires_vector_input:
            y = np.hstack([data.y for data in datasets])
            generate_retry_kernels = partial(generate_regression_retry_kernels, datasets[0].X, y)
        optimum = optimizer.maximize(objective, kernel, generate_retry_kernels)
        self.n_iter_ = optimum.n_iter
        return optimum.kernel

    def _call_likelihood_hook(self, kernel: Kernel, eval_gradient: bool) -> LogLikelihood:
        """Adapt `log_marginal_likelihood` to the signature of an `Objective`."""
        if eval_gradient:
            return self.log_marginal_likelihood(kernel.theta, eval_gradient=True, clone_kernel=True)
        return self.log_marginal_likelihood(kernel.theta, clone_kernel=True), np.empty(0)

    def _call_optimization_hook(
        self, obj_func: Callable[..., Any], initial_theta: Array, bounds: Array
    ) -> tuple[Array, float]:
        """Call `_constrained_optimization` with keyword arguments, as scikit-learn does."""
        return self._constrained_optimization(
            obj_func=obj_func, initial_theta=initial_theta, bounds=bounds
        )

    def _constrained_optimization(
        self, obj_func: Callable[..., Any], initial_theta: Array, bounds: Array
    ) -> tuple[Array, float]:
        """Return the theta that minimizes `obj_func` within `bounds`, and the minimum.

        This is scikit-learn's hook for subclasses. `obj_func(theta)` returns a value and its
        gradient. `fit` calls this method only if it or `log_marginal_likelihood` is overridden.
        """
        if callable(self.optimizer):
            return self.optimizer(obj_func, initial_theta, bounds=bounds)
        if self.optimizer != "fmin_l_bfgs_b":
            raise ValueError(f"Unknown optimizer {self.optimizer!r}.")
        options = {"maxiter": self.max_iter}
        result = minimize(
            obj_func, initial_theta, method="L-BFGS-B", jac=True, bounds=bounds, options=options
        )
        if not result.success:
            warn_not_converged(result.nit, result.message)
        return result.x, result.fun

    def _from_format_1(self, state: dict[str, Any]) -> dict[str, Any]:
        return format_1.migrate_exact_regressor(state) if "_outputs" in state else state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags


# The methods that scikit-learn's `fit` calls and that subclasses override.
_DEFAULT_HOOKS = {
    name: getattr(GaussianProcessRegressor, name)
    for name in ("log_marginal_likelihood", "_constrained_optimization")
}
