"""SurrogateRegressor: a GP for any number of rows that makes its own choices."""

import warnings
from collections.abc import Iterator
from copy import copy, deepcopy
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import ArrayLike
from sklearn.gaussian_process.kernels import Kernel
from sklearn.utils import Bunch, check_random_state

from gramian._compat.sklearn import HasMethods, Interval, StrOptions, constrained
from gramian._data.dataset import Dataset
from gramian._data.frame_encoder import FrameEncoder, as_frame
from gramian._data.prediction import PredictOptions, TargetPrediction, concatenate_predictions
from gramian._data.validation import validate_frame_data, validate_frame_X
from gramian._estimators import report
from gramian._estimators.base import BaseRegressor
from gramian._estimators.marginal_likelihood import (
    compute_log_marginal_likelihood,
    expand_to_all_columns,
)
from gramian._estimators.multi_output import (
    MultiOutputTask,
    are_contradicted,
    fit_outputs,
    get_gp_predictors,
    get_pca_predictor,
    is_outside_domain,
    update_outputs,
)
from gramian._estimators.validation import Validator
from gramian._io import format_1, storage
from gramian._model.structures import STRUCTURES, get_primary_matern, get_structure
from gramian._predictors.base import Predictor
from gramian._predictors.gp import GPPredictor, find_used_features
from gramian._predictors.low_fidelity import LowFidelityPrediction
from gramian._predictors.marginalized import MarginalizedPredictor, select_imputation_values
from gramian._predictors.multifidelity import MultiFidelityPredictor
from gramian._selection.config import SurrogateConfig
from gramian._selection.task import SingleOutputTask
from gramian._solvers import conjugate_gradient
from gramian._solvers.cholesky import require_dense_memory
from gramian._utils.arrays import Array, IndexArray, as_float64, ensure_aligned, iter_row_slices
from gramian._utils.parallel import map_joblib
from gramian._utils.statistics import subsample_rows

_MIN_ROWS_PER_WORKER = 256
_MIN_UNKNOWN_ROWS_TO_WARN = 10  # so many rows have only unknown categories only by mistake
_RESELECTION_GROWTH = 2  # `partial_fit` selects again when the rows have grown by this factor


def _allow_auto(*constraints: Any) -> list[Any]:
    return [StrOptions({"auto"}), *constraints]


@constrained(
    {
        "kernel": [Kernel, None],
        "solver": [StrOptions({"auto", "exact", "vecchia"})],
        "nu": _allow_auto(Interval(Real, 0, np.inf, closed="right")),
        "length_scale": _allow_auto(Interval(Real, 0, None, closed="neither"), "array-like"),
        "noise_level": _allow_auto(Interval(Real, 0, None, closed="left")),
        "structure": _allow_auto(StrOptions(set(STRUCTURES))),
        "trend": _allow_auto(StrOptions({"constant", "linear"}), callable, HasMethods("predict")),
        "warp_inputs": _allow_auto("boolean"),
        "output_transform": _allow_auto(StrOptions({"log"}), None),
        "varying_noise": _allow_auto("boolean"),
        "reject_outliers": ["boolean"],
        "screen_inputs": ["boolean"],
        "categorical_features": ["array-like", None],
        "n_components": _allow_auto(Interval(Integral, 1, None, closed="left"), None),
        "n_neighbors": _allow_auto(Interval(Integral, 1, None, closed="left")),
        "calibration": _allow_auto(Interval(Real, 0, None, closed="neither")),
        "smooth": ["boolean"],
        "normalize_y": ["boolean"],
        "optimize": ["boolean"],
        "n_fit_neighbors": _allow_auto(Interval(Integral, 1, None, closed="left")),
        "n_terms": [Interval(Integral, 10, None, closed="left")],
        "n_jobs": [Integral, None],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
    }
)
class SurrogateRegressor(BaseRegressor):
    """A Gaussian process for 1 to 10^7 rows of raw data, with no tuning.

    It starts from a plain Matern with priors, and accepts each further step on held-out loss.
    Up to 2,000 rows it solves exactly. Beyond that it joins inducing points with overlapping
    local experts. A few targets have a model each, and many share a few principal components.

    Parameters
    ----------
    kernel : Kernel, optional
        By default Materns with a length scale for each feature. Your own sees X in its own
        units and y standardized, and gets a WhiteKernel if it has none. With it, "auto" adds no
        trend, warp or transform.
    solver : {"auto", "exact", "vecchia"}, default="auto"
        "vecchia" is the approximate solver, for any number of rows.
    nu : float or "auto", default="auto"
        The default kernel's smoothness; "auto" picks from 1/2, 3/2, ..., 9/2 and inf.
    length_scale : float, array-like of shape (d,) or "auto", default="auto"
        The length scales of one joint Matern, in X's units. With them, "auto" adds no trend,
        warp or transform.
    noise_level : float or "auto", default="auto"
        The variance of the noise, in y's units.
    structure : {"auto", "joint", "product", "additive", "two_scales"}, default="auto"
        One Matern; a product of one for each feature; a sum of those beside a joint one; or
        two joint ones.
    trend : {"auto", "constant", "linear"}, fitted model or callable, default="auto"
        A model or a function of X is a low-fidelity version of y, which is scaled and corrected. A
        model's own uncertainty is carried along. `clone` keeps it fitted.
    warp_inputs : bool or "auto", default="auto"
        Whether columns may be stretched toward one end of their range, as by a logarithm.
    output_transform : {"auto", "log"} or None, default="auto"
        "auto" may model the logarithm of y's distance from a bound. Predictions are of y itself.
    varying_noise : bool or "auto", default="auto"
        Whether the noise level may depend on numeric and categorical columns.
    reject_outliers : bool, default=True
        Exclude, with a warning, a few rows whose residuals stand apart from all others.
    screen_inputs : bool, default=True
        Ignore columns that make no difference.
    categorical_features : array-like of bool, int or str, optional
        A mask, indices or names of columns whose values are labels. A data frame's columns
        of text and categories need no marking.
    n_components : int, "auto" or None, default="auto"
        How many principal components of the targets to model; None for a model of each target.
        "auto" takes components where there are 30 targets or more and they are correlated.
    n_neighbors : int or "auto", default="auto"
        About how many rows a prediction draws on, besides the inducing points. A local expert
        holds four times as many. "auto" picks from 100 to 400.
    calibration : float or "auto", default="auto"
        A factor on all predicted variances. "auto" fits it to held-out training rows, and
        varies it with their errors nearby where that predicts better.
    smooth : bool, default=False
        Predict the exact GP mean, by conjugate gradients. Each of their steps costs O(n^2), so
        more than 200,000 rows are refused.
    normalize_y : bool, default=True
        If False, the kernel describes y in its own units.
    optimize : bool, default=True
        If False, the kernel's hyperparameters stay as given, and nothing is chosen.
    n_fit_neighbors : int or "auto", default="auto"
        Neighbors in each conditional of the Vecchia likelihood. "auto" is 30, or a block
        composite likelihood where so few neighbors would not screen off the other rows.
    n_terms : int, default=16000
        Conditionals of that likelihood that the hyperparameters are fitted to.
    n_jobs : int, optional
        Workers for targets and blocks of predictions, through joblib. The threads of one
        process need no setting.
    random_state : int, RandomState or None
        For the subsets of the rows.
    verbose : bool, default=False
        Show progress bars.

    Attributes
    ----------
    kernel_ : Kernel
        The covariance about the trend, of the warped inputs and the transformed y.
    solver_ : {"exact", "vecchia"}
        The solver that ran.
    structure_ : str
        Only with the default kernel, as are the next two.
    nu_ : float
    length_scale_ : ndarray of shape (d,)
        Of the first Matern in `kernel_`, in X's units; 1e30 for a column that is ignored.
    noise_level_ : float
        The mean noise variance, in y's units and before calibration.
    outliers_ : ndarray of int
        The indices of the excluded rows.
    n_neighbors_ : int
        All distinct rows, where each prediction draws on all.
    calibration_ : float
    n_components_ : int or None
    validation_ : Bunch
        `rmse`, `r2` and the `coverage` of 95% intervals, on training rows that were held out,
        and `inlier_rmse`, which omits the outliers. With several targets, each is an array.
    n_features_in_ : int
    feature_names_in_ : ndarray of str

    With several targets `kernel_` and `outliers_` are lists, and the others gain a first axis.
    With components, those before `n_components_` describe the components.

    Examples
    --------
    >>> import numpy as np
    >>> from gramian import SurrogateRegressor
    >>> X = np.random.default_rng(0).uniform(0, 1000, (5000, 2))
    >>> model = SurrogateRegressor(random_state=0).fit(X, np.sin(X[:, 0] / 100) * X[:, 1])
    >>> model.predict([[50 * np.pi, 300]]).round()
    array([300.])
    """

    _encoder: FrameEncoder
    _config: SurrogateConfig
    _trend: Any  # the low-fidelity model or function, or None
    _low_fidelity_y: Array | None  # its predictions at the training rows
    _seed: int
    _n_samples_at_selection: int

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        solver: str = "auto",
        nu: float | str = "auto",
        length_scale: ArrayLike = "auto",
        noise_level: float | str = "auto",
        structure: str = "auto",
        trend: Any = "auto",
        warp_inputs: bool | str = "auto",
        output_transform: str | None = "auto",
        varying_noise: bool | str = "auto",
        reject_outliers: bool = True,
        screen_inputs: bool = True,
        categorical_features: ArrayLike | None = None,
        n_components: int | str | None = "auto",
        n_neighbors: int | str = "auto",
        calibration: float | str = "auto",
        smooth: bool = False,
        normalize_y: bool = True,
        optimize: bool = True,
        n_fit_neighbors: int | str = "auto",
        n_terms: int = 16_000,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.kernel = kernel
        self.solver = solver
        self.nu = nu
        self.length_scale = length_scale
        self.noise_level = noise_level
        self.structure = structure
        self.trend = trend
        self.warp_inputs = warp_inputs
        self.output_transform = output_transform
        self.varying_noise = varying_noise
        self.reject_outliers = reject_outliers
        self.screen_inputs = screen_inputs
        self.categorical_features = categorical_features
        self.n_components = n_components
        self.n_neighbors = n_neighbors
        self.calibration = calibration
        self.smooth = smooth
        self.normalize_y = normalize_y
        self.optimize = optimize
        self.n_fit_neighbors = n_fit_neighbors
        self.n_terms = n_terms
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: ArrayLike, y: ArrayLike, noise: ArrayLike | None = None) -> Self:
        """Make all choices from the data, and condition on it.

        Parameters
        ----------
        X : array-like or data frame of shape (n, d)
            In any units; it may be memory-mapped. A frame may hold text, categories, flags
            and dates.
        y : array-like of shape (n,) or (n, n_targets)
        noise : float or array-like of shape (n,), optional
            Each row's known noise variance, in y's units. More noise may still be learned.

        Returns
        -------
        self
        """
        with self._atomic_update() as draft:
            draft._fit(X, y, noise)
            draft._warn_about_outliers(set())
        return self

    def partial_fit(self, X: ArrayLike, y: ArrayLike, noise: ArrayLike | None = None) -> Self:
        """Add rows. Before `fit`, it is `fit`.

        The model is kept until the rows have doubled since it was chosen, a category has a new
        level, or the new rows contradict their predictions. Then all choices are made again,
        unless `optimize` is False.

        Parameters
        ----------
        X : array-like of shape (m, d)
        y : array-like of shape (m,) or (m, n_targets)
        noise : float or array-like of shape (m,), optional

        Returns
        -------
        self
        """
        with self._atomic_update() as draft:
            is_fitted = draft.__sklearn_is_fitted__()
            reported = draft._collect_outliers() if is_fitted else set()
            (draft._update if is_fitted else draft._fit)(X, y, noise)
            draft._warn_about_outliers(reported)
        return self

    def loo_predict(self, *, include_noise: bool = True) -> tuple[Array, Array]:
        """Predict each training row from the others, with the choices and parameters kept.

        Rows at one point are left out together.

        Parameters
        ----------
        include_noise : bool, default=True
            As in `predict`.

        Returns
        -------
        mean, std : ndarray of shape (n,) or (n, n_targets)
        """
        rows = np.arange(len(self.get_training_data()[1]))
        prediction = self._build_validator().predict_loo(rows, np.empty(0), include_noise)[0]
        targets = 0 if prediction.mean.shape[1] == 1 else slice(None)
        return prediction.mean[:, targets], prediction.std[:, targets]

    def summary(self) -> None:
        """Print what was chosen and how well it predicts, in a few lines for a report."""
        scores, names = self._build_validator().compute_scores(), self._encoder.labels
        if not self._encoder.is_numeric:
            print(report.format_column_types(self._encoder))
        if pca := get_pca_predictor(self._predictors):
            print(report.format_pca_summary(pca, len(self._data), names))
            print(report.format_scores(scores, None))
            return
        for target, (gp, task) in enumerate(self._iter_outputs()):
            if len(self._predictors) > 1:
                print(f"Target {self._target_names[target] if self._target_names else target}")
            print(report.format_gp_summary(gp, task, names))
            print(report.format_scores(scores, target))

    def log_marginal_likelihood(self, theta: Any = None, eval_gradient: bool = False) -> Any:
        """The log likelihood of the standardized targets: exact, or all of Vecchia's terms.

        Parameters
        ----------
        theta : array-like of shape (n_dims,) or (n_targets, n_dims), optional
            For `kernel_`, whose own is the default; a list of arrays, if their sizes differ.
            The neighbors stay those of `kernel_`.
        eval_gradient : bool, default=False

        Returns
        -------
        value : float
            Summed over the targets.
        gradient : ndarray of the shape of `theta`, if asked for
        """
        rows: Any = [None] * len(self._gps)
        if theta is not None:
            is_ragged = isinstance(theta, list) and np.ndim(theta[0]) == 1
            rows = [
                as_float64(row, "theta") for row in (theta if is_ragged else np.atleast_2d(theta))
            ]
            if len(rows) != len(self._gps):
                raise ValueError(f"theta needs a row for each of the {len(self._gps)} targets.")
        values, gradients = zip(
            *(
                compute_log_marginal_likelihood(gp, task, row, eval_gradient)
                for (gp, task), row in zip(self._iter_outputs(), rows, strict=True)
            ),
            strict=True,
        )
        return (sum(values), _stack_targets(list(gradients))) if eval_gradient else sum(values)

    @property
    def kernel_(self) -> Any:
        """The kernel with its fitted hyperparameters, or a list of one for each target."""
        kernels = [expand_to_all_columns(gp.model).kernel for gp in self._gps]
        return kernels[0] if len(kernels) == 1 else kernels

    @property
    def solver_(self) -> str:
        """The solver that ran: "vecchia" if the posterior of any target is approximate."""
        return "exact" if all(gp.is_exact for gp in self._gps) else "vecchia"

    @property
    def structure_(self) -> Any:
        """The default kernel's structure."""
        return _stack_targets([get_structure(kernel) for kernel in self._get_default_kernels()])

    @property
    def nu_(self) -> Any:
        """The default kernel's smoothness."""
        return _stack_targets(
            [get_primary_matern(kernel).nu for kernel in self._get_default_kernels()]
        )

    @property
    def length_scale_(self) -> Array:
        """The default kernel's length scales, in X's units."""
        materns = map(get_primary_matern, self._get_default_kernels())
        return _stack_targets(
            [np.resize(matern.length_scale, self.n_features_in_) for matern in materns]
        )

    @property
    def noise_level_(self) -> Any:
        """The mean noise variance, in y's units."""
        outputs = self._iter_outputs()
        return _stack_targets(
            [report.compute_mean_noise_variance(gp.model, task.dataset) for gp, task in outputs]
        )

    @property
    def outliers_(self) -> Any:
        """The indices of the excluded rows, or a list of them for each target."""
        rows = [gp.outliers.copy() for gp in self._gps]
        return rows[0] if len(rows) == 1 else rows

    @property
    def n_neighbors_(self) -> Any:
        """About how many rows each prediction draws on."""
        return _stack_targets([gp.n_neighbors for gp in self._gps])

    @property
    def calibration_(self) -> Any:
        """The factor on all predicted variances."""
        return _stack_targets([gp.calibrator.scale for gp in self._gps])

    @property
    def n_components_(self) -> int | None:
        """How many components of the targets are modeled; None if each target is."""
        return len(self._gps) if get_pca_predictor(self._get_predictors()) else None

    @property
    def validation_(self) -> Bunch:
        """The `rmse`, `r2` and `coverage` to expect at new points like the training ones."""
        scores = self._build_validator().compute_scores()
        return Bunch(**{name: _stack_targets(list(values)) for name, values in scores.items()})

    def __sklearn_clone__(self) -> Self:
        """scikit-learn's implementation would leave a low-fidelity model unfitted."""
        without_trend = object.__new__(type(self))
        without_trend.__dict__ = self.__dict__ | {"trend": "auto"}
        return BaseRegressor.__sklearn_clone__(without_trend).set_params(trend=copy(self.trend))

    @property
    def _requires_vector_input(self) -> bool:
        return True

    @property
    def _gps(self) -> list[GPPredictor]:
        return get_gp_predictors(self._get_predictors())

    def _build_task(self) -> MultiOutputTask:
        return MultiOutputTask(
            config=self._config,
            dataset=self._data,
            categorical_features=self._encoder.categorical_features,
            low_fidelity_y=self._low_fidelity_y,
            seed=self._seed,
            verbose=bool(self.verbose),
        )

    def _iter_outputs(self) -> Iterator[tuple[GPPredictor, SingleOutputTask]]:
        predictors = self._get_predictors()
        return self._build_task().iter_outputs(predictors)

    def _build_validator(self) -> Validator:
        predictors = self._get_predictors()
        compute_std = None if self._trend is None else self._compute_low_fidelity_std
        return Validator(self._build_task(), predictors, compute_std)

    def _get_default_kernels(self) -> list[Kernel]:
        kernels = [expand_to_all_columns(gp.model).kernel for gp in self._gps]
        if self._config.kernel is not None:
            raise AttributeError("With a kernel of your own, read its parameters from kernel_.")
        return kernels

    def _validate_X_y(self, X: Any, y: Any, noise: Any, reset: bool) -> Dataset:
        is_frame = as_frame(X) is not None or self.categorical_features is not None
        if reset and is_frame:
            self._encoder = FrameEncoder.from_data(X, self.categorical_features)
        elif not reset:
            self._encoder.check_names(X)
            self._encoder = self._encoder.with_categories_of(X)
        if (is_frame or not reset) and not self._encoder.is_numeric:
            return validate_frame_data(self, self._encoder, X, y, noise, reset)
        dataset = super()._validate_X_y(X, y, noise, reset)
        if reset and not is_frame:
            self._encoder = FrameEncoder.from_numeric_columns(dataset.X.shape[1])
        return dataset

    def _validate_X(self, X: Any) -> Any:
        if (encoder := self.__dict__.get("_encoder")) is not None:
            encoder.check_names(X)
        if encoder is None or encoder.is_numeric:
            return super()._validate_X(X)
        points = validate_frame_X(self, encoder, X, False, encoder.is_discrete)
        if (is_unknown := np.isnan(points)).any():
            is_used = np.isin(np.arange(points.shape[1]), find_used_features(self._gps))
            np.copyto(points, self._data.X[0], where=is_unknown & ~is_used)
            is_suspicious = is_unknown.all(axis=0) & (len(points) >= _MIN_UNKNOWN_ROWS_TO_WARN)
            for index in np.flatnonzero(is_used & is_suspicious):
                warnings.warn(
                    f"No level in column {encoder.labels[index]!r} is known.", stacklevel=3
                )
        return points

    def _predict_low_fidelity(self, X: Array, raw_X: Any) -> LowFidelityPrediction:
        ranges = np.ptp(subsample_rows(self._data.X), axis=0)
        ranges[ranges == 0] = 1
        raw_X = X if self._encoder.is_numeric and as_frame(raw_X) is None else raw_X
        n_targets = self._data.y.shape[1]
        return LowFidelityPrediction(self._trend, raw_X, X, self._encoder, ranges, n_targets)

    def _compute_low_fidelity_std(self, rows: IndexArray) -> Array:
        """Return the std that the low-fidelity model adds at training `rows`."""
        X = self._data.X[rows]
        low_fidelity = self._predict_low_fidelity(X, self._encoder.inverse_transform(X))
        return low_fidelity.std * np.abs([gp.rho for gp in self._gps])

    def _get_predictors_for(self, X: Any, raw_X: Any) -> list[Any]:
        predictors: list[Predictor] = self._get_predictors()
        if not self._encoder.is_numeric and np.isnan(X).any():
            values = select_imputation_values(self._data.X)
            predictors = [MarginalizedPredictor(predictor, values) for predictor in predictors]
        if self._trend is None:
            return predictors
        low_fidelity = self._predict_low_fidelity(X, raw_X)
        return [
            MultiFidelityPredictor(predictor, gp.rho, low_fidelity, target)
            for target, (predictor, gp) in enumerate(zip(predictors, self._gps, strict=True))
        ]

    def _predict_loo_quantiles(
        self, rows: IndexArray, deviates: Array
    ) -> tuple[TargetPrediction, Array]:
        return self._build_validator().predict_loo(rows, deviates)

    def _predict_with(
        self, predictor: Predictor, X: Any, options: PredictOptions
    ) -> TargetPrediction:
        is_large = len(X) >= 2 * _MIN_ROWS_PER_WORKER and predictor in self._predictors
        if not is_large or (worker_count := effective_n_jobs(self.n_jobs)) == 1:
            return super()._predict_with(predictor, X, options)
        # One chunk for each worker, so that each receives the model once.
        chunk_size = max(_MIN_ROWS_PER_WORKER, -(-len(X) // worker_count))
        chunks = [X[rows] for rows in iter_row_slices(len(X), 1, chunk_size)]
        predict = partial(_predict_encoded, storage.encode_state(predictor), options)
        description = self._get_progress_description("predicting")
        return concatenate_predictions(map_joblib(predict, chunks, self.n_jobs, description), 0)

    def _collect_outliers(self) -> set[int]:
        return {index for gp in self._gps for index in gp.outliers.tolist()}

    def _warn_about_outliers(self, reported: set[int]) -> None:
        """Warn about the excluded rows that are not among those already `reported`."""
        if indices := sorted(self._collect_outliers() - reported):
            warnings.warn(
                f"Training rows {report.format_list(indices)} stand far apart from all others and "
                "are excluded as outliers; outliers_ lists them. If they are real, pass "
                "reject_outliers=False.",
                stacklevel=3,
            )

    def _check_size(self, row_count: int) -> None:
        if self._config.uses_exact_solver(row_count):
            require_dense_memory(row_count, 2)
        elif self._config.smooth and row_count > (limit := conjugate_gradient.MAX_ROWS):
            raise ValueError(f"smooth=True takes at most {limit:,} rows, got {row_count:,}.")

    def _freeze_parameters(self, trend: Any) -> None:
        self._config = SurrogateConfig.from_parameters(vars(self) | {"trend": trend})
        self._config.validate()

    def _fit(self, X: Any, y: Any, noise: Any) -> None:
        self._freeze_parameters(self.trend)
        self._trend = None if isinstance(self.trend, str) else self.trend
        if hasattr(self.trend, "predict"):  # a later fit of it must change nothing here
            self._trend = deepcopy(self.trend)
        dataset = self._validate_initial_data(X, y, noise)
        self._check_size(len(dataset))
        targets = dataset.y.reshape(len(dataset), -1)
        self._data = replace(dataset, X=dataset.X.copy(), y=targets.copy())
        self._low_fidelity_y = None
        if self._trend is not None:
            self._low_fidelity_y = self._predict_low_fidelity(dataset.X, X).mean.copy()
        self._seed = int(check_random_state(self.random_state).randint(2**31))
        self._select_models()

    def _select_models(self) -> None:
        self._predictors = fit_outputs(self._build_task(), self.n_jobs)
        self._n_samples_at_selection = len(self._data)

    def _update(self, X: Any, y: Any, noise: Any) -> None:
        old_count, old_categories = len(self._data), self._encoder.categorical_features
        self._data = self._append_data(X, y, noise)
        self._check_size(len(self._data))
        if self._low_fidelity_y is not None:
            low_fidelity = self._predict_low_fidelity(self._data.X[old_count:], X)
            self._low_fidelity_y = np.vstack([self._low_fidelity_y, low_fidelity.mean])
        task = self._build_task()
        is_invalid = old_categories != self._encoder.categorical_features
        is_invalid = is_invalid or is_outside_domain(task, self._predictors, old_count)
        has_grown = len(self._data) >= _RESELECTION_GROWTH * self._n_samples_at_selection
        if not is_invalid and not (
            self.optimize and (has_grown or are_contradicted(task, self._predictors, old_count))
        ):
            self._predictors = update_outputs(task, self._predictors, old_count)
            return
        if self.optimize:  # a new selection is a new fit, with the present parameters
            is_named = self._trend is None and isinstance(self.trend, str)
            self._freeze_parameters(self.trend if is_named else self._trend or self._config.trend)
            self._check_size(len(self._data))
        self._select_models()

    def _from_format_1(self, state: dict[str, Any]) -> dict[str, Any]:
        state = SurrogateRegressor().get_params() | state
        return format_1.migrate_surrogate(state) if "_outputs" in state else state


def _predict_encoded(predictor: Any, options: PredictOptions, X: Array) -> TargetPrediction:
    """Predict in a worker, which receives the predictor in its stored form."""
    return storage.decode_state(predictor).predict(ensure_aligned(X), options)


def _stack_targets(values: list[Any]) -> Any:
    """Return the value of a single target, or an array with a first axis of targets."""
    if len(values) == 1:
        return values[0]
    return np.array(values) if len({np.shape(value) for value in values}) == 1 else values
