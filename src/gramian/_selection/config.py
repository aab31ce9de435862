"""What a user has fixed of a surrogate, and the initial model that follows from it."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.gaussian_process.kernels import Kernel

from gramian._data.dataset import Dataset
from gramian._model import structures
from gramian._model.input_transforms import CategoryEmbedding, FeatureTransform
from gramian._model.model import GPModel
from gramian._model.output_transforms import AffineTransform, OutputTransform, ShiftedLogTransform
from gramian._model.structures import DataScales
from gramian._utils.arrays import Array, Mask, as_float64
from gramian._utils.statistics import (
    compute_mean_std,
    is_nonconstant,
    requires_standardization,
    subsample_rows,
)
from gramian.kernels import Matern, WhiteKernel, convert

MAX_EXACT_ROWS = 2_000
_INITIAL_NU, _INITIAL_NOISE_FRACTION = 2.5, 0.05
DEFAULT_FIT_NEIGHBORS = 30


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


@dataclass(frozen=True, kw_only=True)
class SurrogateConfig:
    """The parameters of SurrogateRegressor with the same names, frozen at `fit`."""

    kernel: Kernel | None
    solver: str
    nu: Any
    length_scale: Any
    noise_level: Any
    structure: str
    trend: str
    warp_inputs: Any
    output_transform: str | None
    varying_noise: Any
    reject_outliers: bool
    screen_inputs: bool
    n_components: Any
    n_neighbors: Any
    calibration: Any
    smooth: bool
    normalize_y: bool
    optimize: bool
    n_fit_neighbors: Any
    n_terms: int
    # Whether X has a last column for the trend alone: the prediction of a low-fidelity model.
    has_low_fidelity: bool

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, Any]) -> Self:
        """Copy the estimator's `parameters`, so that later changes to them have no effect."""
        values: dict[str, Any] = dict(
            parameters, has_low_fidelity=not isinstance(parameters["trend"], str)
        )
        if values["has_low_fidelity"]:
            output_transform = (
                None if is_auto(values["output_transform"]) else values["output_transform"]
            )
            values.update(trend="auto", output_transform=output_transform)
        return cls(**{item.name: deepcopy(values[item.name]) for item in fields(cls)})

    def validate(self) -> None:
        """Raise a ValueError if the parameters contradict each other."""
        if self.kernel is not None:
            overridden = [self.nu, self.length_scale, self.structure]
            overridden += [self.noise_level] * structures.has_white_noise(convert(self.kernel))
            if not all(map(is_auto, overridden)):
                raise ValueError(
                    "nu, length_scale, structure and noise_level cannot override the kernel's "
                    "own: set them in the kernel."
                )
        if self.structure not in ("auto", "joint") and not self.fits_length_scales:
            raise ValueError(
                f"structure={self.structure!r} has length scales to learn, so it needs "
                "optimize=True and length_scale='auto'."
            )
        if self.output_transform == "log" and self.has_low_fidelity:
            raise ValueError(
                "A model as the trend is in y's units, and rules out output_transform."
            )
        if self.output_transform == "log" and not is_auto(self.noise_level):
            raise ValueError("noise_level is in y's units, so it rules out output_transform='log'.")

    @property
    def fits_length_scales(self) -> bool:
        """Whether the default kernel's are free. If not, the inputs are left as they are."""
        return self.optimize and self.kernel is None and is_auto(self.length_scale)

    @property
    def fit_neighbor_count(self) -> int:
        """The size of the conditioning sets of the Vecchia likelihood."""
        return DEFAULT_FIT_NEIGHBORS if is_auto(self.n_fit_neighbors) else self.n_fit_neighbors

    def is_auto_selected(self, name: str) -> bool:
        """Return whether model selection decides the parameter `name`."""
        return self.fits_length_scales and is_auto(getattr(self, name))

    def is_required(self, name: str) -> bool:
        """Return whether the parameter `name`, which is a boolean or "auto", is True."""
        value = getattr(self, name)
        return not is_auto(value) and bool(value)

    def uses_exact_solver(self, row_count: int) -> bool:
        return self.solver == "exact" or (self.solver == "auto" and row_count <= MAX_EXACT_ROWS)

    def _fit_output_transform(self, y: Array) -> OutputTransform:
        if self.output_transform == "log":
            if y.min() <= 0:
                raise ValueError(
                    f"output_transform='log' needs a positive y, but row {y.argmin()} is {y.min()}."
                )
            if is_nonconstant(y):
                return ShiftedLogTransform.fit(y, 0.0, 1)
        output = AffineTransform.fit(y)
        if self.optimize and not is_nonconstant(y):  # each equal row makes the next more certain
            return replace(output, scale=(abs(output.mean) or 1) * max(1e-16, 0.1 ** (len(y) - 1)))
        is_default = self.optimize and self.kernel is None
        if self.normalize_y or (is_default and requires_standardization(y)):
            return output
        return AffineTransform(mean=0.0, scale=1.0)

    def _build_default_kernel(self, scales: DataScales, is_varying: Mask) -> Kernel:
        moment, nu = (
            scales.target_second_moment,
            _INITIAL_NU if is_auto(self.nu) else float(self.nu),
        )
        if is_auto(self.length_scale):
            return scales.build_matern(moment, np.where(is_varying, scales.column_stds, np.inf), nu)
        length_scales = as_float64(self.length_scale, "length_scale").copy()
        return scales.build_amplitude(moment) * Matern(length_scales, "fixed", nu)

    def build_initial_model(
        self, dataset: Dataset, embedding: CategoryEmbedding
    ) -> tuple[GPModel, float]:
        """Return the simplest model that the parameters allow, and the mean square of its z."""
        X, y, output = dataset.X, dataset.y, self._fit_output_transform(dataset.y)
        z, columns = output.transform(y), np.arange(len(embedding.source_features))
        second_moment, variance = (
            (float(np.mean(z**2)), z.var()) if is_nonconstant(y) else (1.0, 1.0)
        )
        sample = embedding.transform(subsample_rows(X))[:, columns]
        extremes = embedding.transform(np.array([X.min(axis=0), X.max(axis=0)]))[:, columns]
        features = FeatureTransform.from_data(sample_and_extremes := np.vstack([sample, extremes]))
        is_varying, is_categorical = (
            is_nonconstant(sample_and_extremes),
            embedding.find_categorical_outputs(columns),
        )
        if self.has_low_fidelity:
            scaling = np.divide(compute_mean_std(X[:, -1]), [1, variance**0.5])
            features = replace(features, low_fidelity_scaling=scaling)
        if self.is_required("warp_inputs"):
            features = replace(features, is_warped=is_varying & ~is_categorical)
        if is_auto(self.noise_level):
            bounds = tuple(variance * bound for bound in structures.NOISE_BOUNDS)
            noise_kernel = WhiteKernel(_INITIAL_NOISE_FRACTION * variance, bounds)
        else:
            noise_kernel = WhiteKernel(self.noise_level / output.scale / output.scale, "fixed")
        if self.kernel is None:
            scales = DataScales(sample, second_moment, is_categorical)
            kernel = self._build_default_kernel(scales, is_varying) + noise_kernel
        elif not structures.has_white_noise(kernel := clone(convert(self.kernel))):
            kernel = kernel + noise_kernel
        model = GPModel(embedding=embedding, features=features, kernel=kernel, output=output)
        if self.fits_length_scales and is_varying.any():
            model = structures.with_active_columns(model, np.flatnonzero(is_varying))
        return self.add_required_trend(model, second_moment), second_moment

    def add_required_trend(self, model: GPModel, second_moment: float) -> GPModel:
        """Return the model with the intercept and the linear trend that the parameters imply."""
        is_default = self.fits_length_scales and self.normalize_y
        if self.trend != "auto" or self.has_low_fidelity or is_default:
            model = replace(model, intercept_variance=second_moment)
        needs_trend = self.trend == "linear" and not model.features.has_linear_trend
        return model.with_linear_trend(second_moment) if needs_trend else model
