"""GaussianProcessClassifier: scikit-learn's estimator on Laplace inference."""

from functools import partial
from itertools import combinations
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn import gaussian_process
from sklearn.base import ClassifierMixin, clone
from sklearn.gaussian_process.kernels import CompoundKernel, Kernel
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.preprocessing import LabelBinarizer

from gramian._compat.sklearn import constrained, get_parameter_constraints
from gramian._data.validation import validate_classification_data
from gramian._estimators.estimator import Estimator
from gramian._io import storage
from gramian._optimization.initialization import generate_classification_retry_kernels
from gramian._optimization.restarts import MultiStartOptimizer
from gramian._solvers.cholesky import require_dense_memory
from gramian._solvers.laplace import BinaryDataset, LaplaceLikelihood, LaplacePosterior
from gramian._utils.arrays import Array
from gramian._utils.parallel import map_joblib
from gramian.kernels import RBF, ConstantKernel, convert
from gramian.kernels._engine_kernel import is_compilable


@constrained(
    get_parameter_constraints(gaussian_process.GaussianProcessClassifier) | {"verbose": ["verbose"]}
)
class GaussianProcessClassifier(ClassifierMixin, Estimator):
    """Gaussian-process classification by Laplace's method: a drop-in for scikit-learn's class.

    Parameters
    ----------
    kernel : Kernel, optional
        A gramian, scikit-learn or custom kernel. By default ``1.0 * RBF(1.0)``, with both fixed.
    optimizer : "fmin_l_bfgs_b", callable or None, default="fmin_l_bfgs_b"
        A callable is called as in scikit-learn. None keeps the hyperparameters.
    n_restarts_optimizer : int, default=0
        Additional optimizer runs, from `theta` drawn uniformly within its bounds.
    max_iter_predict : int, default=100
        The maximum number of factorizations in Newton's method for the posterior mode.
    warm_start : bool, default=False
        Initialize Newton's method with the previous fit's mode. Within a fit, it always
        starts from the previous mode.
    copy_X_train : bool, default=True
    random_state : int, RandomState or None
        Seeds the initial values of the restarts.
    multi_class : {"one_vs_rest", "one_vs_one"}, default="one_vs_rest"
        "one_vs_one" does not support `predict_proba`.
    n_jobs : int, optional
        The number of binary problems that joblib fits in parallel.
    verbose : bool, default=False
        Show progress bars.

    Attributes
    ----------
    kernel_ : Kernel
        With more than two classes, a CompoundKernel of the binary problems' kernels.
    classes_ : ndarray
    n_classes_ : int
    log_marginal_likelihood_value_ : float
        The mean over the binary problems.
    base_estimator_ : estimator
        With two classes, this estimator, which has `X_train_`, `y_train_`, `pi_`, `W_sr_` and
        `L_`. With more, scikit-learn's meta-estimator over binary classifiers.
    n_features_in_ : int
    feature_names_in_ : ndarray of str

    Examples
    --------
    >>> from gramian import GaussianProcessClassifier
    >>> model = GaussianProcessClassifier().fit([[0], [1], [3], [4]], ["a", "a", "b", "b"])
    >>> model.predict([[0.5], [3.2]]).tolist()
    ['a', 'b']
    """

    _predictors: list[LaplacePosterior]
    __metadata_request__fit: ClassVar = {"sample_weight": False}

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        optimizer: Any = "fmin_l_bfgs_b",
        n_restarts_optimizer: int = 0,
        max_iter_predict: int = 100,
        warm_start: bool = False,
        copy_X_train: bool = True,
        random_state: Any = None,
        multi_class: str = "one_vs_rest",
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.kernel = kernel
        self.optimizer = optimizer
        self.n_restarts_optimizer = n_restarts_optimizer
        self.max_iter_predict = max_iter_predict
        self.warm_start = warm_start
        self.copy_X_train = copy_X_train
        self.random_state = random_state
        self.multi_class = multi_class
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Optimize the hyperparameters and condition on the data.

        A degenerate fit is retried from initial values scaled to the data.

        Parameters
        ----------
        X : array-like of shape (n, d)
        y : array-like of shape (n,)
        sample_weight : array-like of shape (n,), optional
            Frequency weights: a weight of k is equivalent to k copies of the row. Metadata
            routing passes them only after ``set_fit_request(sample_weight=True)``.

        Returns
        -------
        self
        """
        with self._atomic_update() as working_copy:
            working_copy._fit(X, y, sample_weight)
        return self

    def predict(self, X: ArrayLike) -> Any:
        """Return the most probable class of each row.

        Parameters
        ----------
        X : array-like of shape (m, d)

        Returns
        -------
        ndarray of shape (m,)
        """
        posteriors, X = self._get_predictors(), self._validate_X(X)
        if self.n_classes_ == 2:
            # Unlike indexing, this gives object labels a native dtype, which metrics require.
            return np.where(posteriors[0].predict_mean(X) > 0, self.classes_[1], self.classes_[0])
        if self._is_one_vs_one:
            return self.base_estimator_.predict(X)
        return self.classes_[self._predict_binary_probabilities(X).argmax(axis=1)]

    def predict_proba(self, X: ArrayLike) -> Array:
        """Return the probability of each of `classes_`.

        Parameters
        ----------
        X : array-like of shape (m, d)

        Returns
        -------
        ndarray of shape (m, n_classes)
        """
        if len(self._get_predictors()) > 1 and self._is_one_vs_one:
            raise ValueError(
                "one_vs_one multi-class mode does not support predicting probability estimates. "
                "Use one_vs_rest mode instead."
            )
        probabilities = self._predict_binary_probabilities(self._validate_X(X))
        if self.n_classes_ == 2:
            return np.hstack([1 - probabilities, probabilities])
        probabilities += 1e-300
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    def latent_mean_and_variance(self, X: ArrayLike) -> tuple[Array, Array]:
        """Return the posterior moments of the log odds of the second of two classes.

        Parameters
        ----------
        X : array-like of shape (m, d)

        Returns
        -------
        mean, variance : ndarray of shape (m,)
        """
        if len(self._get_predictors()) > 1:
            raise ValueError(
                "Returning the mean and variance of the latent function f is only supported for "
                f"binary classification, received {self.n_classes_} classes."
            )
        return self._predictors[0].predict_moments(
            self._validate_X(X), self._get_progress_description("predicting")
        )

    def log_marginal_likelihood(
        self, theta: ArrayLike | None = None, eval_gradient: bool = False, clone_kernel: bool = True
    ) -> Any:
        """Return the Laplace approximation, averaged over the binary problems.

        Parameters
        ----------
        theta : array-like, optional
            Shared by all binary problems, or concatenated over them. The fitted one by default.
        eval_gradient : bool, default=False
            Only with two classes.
        clone_kernel : bool, default=True
            If False, `kernel_` is left at `theta`.

        Returns
        -------
        value : float
        gradient : ndarray of shape (n_dims,), if `eval_gradient` is True
        """
        posteriors = self._get_predictors()
        if theta is None:
            if eval_gradient:
                raise ValueError("Gradient can only be evaluated for theta!=None")
            return self.log_marginal_likelihood_value_
        if eval_gradient and len(posteriors) > 1:
            raise NotImplementedError(
                "Gradient of log-marginal-likelihood not implemented for multi-class GPC."
            )
        n_problems, n_dims = len(posteriors), posteriors[0].kernel.n_dims
        if np.size(theta) not in (n_dims, n_problems * n_dims):
            raise ValueError(
                f"Shape of theta must be either {n_dims} or {n_problems * n_dims}. "
                f"Obtained theta with shape {np.size(theta)}."
            )
        results, thetas = [], np.resize(theta, (n_problems, n_dims))
        for posterior, problem_theta in zip(posteriors, thetas, strict=True):
            kernel = clone(posterior.kernel) if clone_kernel else posterior.kernel
            kernel.theta = problem_theta
            likelihood = LaplaceLikelihood(posterior.dataset, self.max_iter_predict, posterior.mode)
            results.append(likelihood(kernel, eval_gradient))
        return results[0] if eval_gradient else np.mean([value for value, _ in results])

    def get_metadata_routing(self) -> Any:
        """Return the metadata requests: by default `score` gets `sample_weight` and `fit` does not.

        scikit-learn's classifier has an unweighted `fit`, so this default gives its results.

        Returns
        -------
        MetadataRequest
        """
        routing = super().get_metadata_routing()
        if routing.fit.requests.get("sample_weight") is False:
            # An auto-request overrides the class-level default, but not an explicit request.
            routing.fit.add_request(param="sample_weight", alias=False)
        return routing

    @property
    def kernel_(self) -> Kernel:
        """The kernel with its fitted hyperparameters."""
        kernels = [posterior.kernel for posterior in self._get_predictors()]
        return kernels[0] if len(kernels) == 1 else CompoundKernel(kernels)

    @property
    def log_marginal_likelihood_value_(self) -> float:
        """The approximate log marginal likelihood at the fitted hyperparameters."""
        return np.mean([posterior.log_likelihood for posterior in self._get_predictors()])

    @property
    def base_estimator_(self) -> Any:
        """This estimator, or scikit-learn's meta-estimator over binary ones."""
        if len(self._get_predictors()) == 1:
            return self
        ensemble = (OneVsOneClassifier if self._is_one_vs_one else OneVsRestClassifier)(clone(self))
        ensemble.estimators_ = [clone(self) for _ in self._predictors]
        for binary, posterior in zip(ensemble.estimators_, self._predictors, strict=True):
            binary._predictors, binary.classes_, binary.n_classes_ = [posterior], np.arange(2), 2
        ensemble.classes_, ensemble.pairwise_indices_ = self.classes_, None
        ensemble.label_binarizer_ = LabelBinarizer(sparse_output=True).fit(self.classes_)
        return ensemble

    @property
    def X_train_(self) -> Any:
        """The training inputs."""
        return self._binary_posterior.dataset.X

    @property
    def y_train_(self) -> Any:
        """The training classes, as 0 and 1."""
        return (self._binary_posterior.dataset.signs > 0).astype(int)

    @property
    def pi_(self) -> Array:
        """The probability of the second class at each training row, at the mode."""
        return expit(self._binary_posterior.mode)

    @property
    def W_sr_(self) -> Array:
        """The square root of the negative log likelihood's curvature at the mode."""
        return np.sqrt(
            self._binary_posterior.dataset.compute_curvatures(self._binary_posterior.mode)
        )

    @property
    def L_(self) -> Array:
        """The lower Cholesky factor of I + W_sr K W_sr."""
        return self.W_sr_[:, None] * self._binary_posterior.cholesky.L

    @property
    def _binary_posterior(self) -> LaplacePosterior:
        if len(self._get_predictors()) > 1:
            raise AttributeError("With more than two classes, see base_estimator_.estimators_.")
        return self._predictors[0]

    @property
    def _is_one_vs_one(self) -> bool:
        return self.multi_class == "one_vs_one"

    def _predict_binary_probabilities(self, X: Any) -> Array:
        """Return each binary problem's positive-class probability, of shape (m, n_problems)."""
        description = self._get_progress_description("predicting")
        return np.column_stack(
            [posterior.predict_probabilities(X, description) for posterior in self._predictors]
        )

    def _build_binary_datasets(
        self, X: Any, class_indices: Any, weights: Array
    ) -> list[BinaryDataset]:
        """Return one dataset for each binary problem, given each row's index in `classes_`."""

        def build_dataset(positive_class: int, rows: Any = None) -> BinaryDataset:
            signs = 2.0 * (class_indices == positive_class) - 1
            if rows is None:  # not sliced, so that a pickle stores the shared X once
                return BinaryDataset(X=X, signs=signs, sample_weights=weights)
            return BinaryDataset(X=X[rows], signs=signs[rows], sample_weights=weights[rows])

        if self.n_classes_ == 2:
            return [build_dataset(1)]
        if not self._is_one_vs_one:
            return [build_dataset(index) for index in range(self.n_classes_)]
        pairs = combinations(range(self.n_classes_), 2)
        return [build_dataset(pair[1], np.isin(class_indices, pair)) for pair in pairs]

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> None:
        """Fit in place, given the unvalidated arguments of `fit`."""
        if isinstance(self.kernel, CompoundKernel):
            raise ValueError("kernel cannot be a CompoundKernel")
        kernel = ConstantKernel(1.0, "fixed") * RBF(1.0, "fixed")
        kernel = kernel if self.kernel is None else clone(convert(self.kernel))
        X, y, weights = validate_classification_data(
            self, X, y, sample_weight, self._requires_vector_input
        )
        self.classes_, class_indices = np.unique(y, return_inverse=True)
        self.n_classes_ = len(self.classes_)
        if self.n_classes_ == 1:
            raise ValueError(
                "GaussianProcessClassifier requires 2 or more distinct classes; got 1 class "
                f"(only class {self.classes_[0]} is present)"
            )
        if self.n_classes_ > 2 and self.multi_class not in ("one_vs_rest", "one_vs_one"):
            raise ValueError(f"Unknown multi-class mode {self.multi_class!r}.")
        X_train = X.copy() if self.copy_X_train else X
        datasets = self._build_binary_datasets(X_train, class_indices, weights)
        row_counts = [len(data.signs) for data in datasets]
        # Memory is counted in matrices of the size of the largest problem.
        factor_count = sum(count**2 for count in row_counts) / max(row_counts) ** 2
        scratch_count = 1 if is_compilable(kernel) else 4 + 2 * kernel.n_dims
        require_dense_memory(max(row_counts), factor_count + scratch_count, "")
        previous_modes = [posterior.mode for posterior in self.__dict__.get("_predictors", [])]
        is_warm_start = self.warm_start and list(map(len, previous_modes)) == row_counts
        initial_modes = previous_modes if is_warm_start else [None] * len(datasets)
        likelihoods = [
            LaplaceLikelihood(data, self.max_iter_predict, mode)
            for data, mode in zip(datasets, initial_modes, strict=True)
        ]
        optimizer = MultiStartOptimizer(
            optimizer=self.optimizer,
            n_restarts_optimizer=self.n_restarts_optimizer,
            random_state=self.random_state,
            max_iter=15_000,
            n_jobs=1,
            verbose=self.verbose and len(datasets) == 1,
        )
        fit_problem = partial(_fit_binary_problem, kernel, optimizer)
        description = self._get_progress_description("classes")
        self._predictors = storage.decode_state(
            map_joblib(fit_problem, likelihoods, self.n_jobs, description)
        )


def _fit_binary_problem(
    kernel: Kernel, multi_start: MultiStartOptimizer, likelihood: LaplaceLikelihood
) -> Any:
    """Return the fitted LaplacePosterior, encoded for transfer from a joblib worker."""
    if multi_start.optimizer is not None and kernel.n_dims:
        generate_retry_kernels = None
        if kernel.requires_vector_input:
            generate_retry_kernels = partial(
                generate_classification_retry_kernels, likelihood.dataset
            )
        kernel = multi_start.maximize(likelihood, kernel, generate_retry_kernels).kernel
    return storage.encode_state(LaplacePosterior.condition(clone(kernel), likelihood))
