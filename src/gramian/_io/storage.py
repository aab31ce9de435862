"""The format of stored models: plain data, arrays and public kernels, under stable keys.

The tables here are the format. A class or a field may be renamed at will, if its stored name
is kept. Any other change needs a new version, and a migration from the one before.
"""

from typing import Any

from gramian._data.dataset import Dataset
from gramian._data.frame_encoder import FrameEncoder
from gramian._model.input_transforms import CategoryEmbedding, FeatureTransform
from gramian._model.likelihoods import HeteroscedasticNoise
from gramian._model.model import GPModel
from gramian._model.output_transforms import AffineTransform, ShiftedLogTransform
from gramian._predictors.calibration import (
    LocalVarianceScale,
    NoiseDistribution,
    VarianceCalibrator,
)
from gramian._predictors.exact import ExactPredictor
from gramian._predictors.gp import GPPredictor, SelectionStep
from gramian._predictors.pca import PCABasis, PCAPredictor
from gramian._selection.config import SurrogateConfig
from gramian._solvers.approximate_posterior import ApproximatePosterior
from gramian._solvers.cholesky import CholeskyFactor
from gramian._solvers.exact import ExactPosterior
from gramian._solvers.inducing import InducingPosterior
from gramian._solvers.inducing_points import InducingPoints
from gramian._solvers.laplace import BinaryDataset, LaplacePosterior
from gramian._solvers.local_experts import KernelExpansion, LocalExpertMean
from gramian._utils.arrays import ensure_aligned
from gramian._utils.linalg import clear_upper
from gramian._utils.neighbors import Metric
from gramian.kernels._engine_kernel import build_evaluator

FORMAT_VERSION = 3
_TAG = "gramian record"
_MAX_RECOMPUTED_ROWS = 2_000


def _map_keys(same: str, **renamed: str) -> dict[str, str]:
    """Return a map from stored keys to attributes: `same` lists those with equal names."""
    return {name: name for name in same.split()} | renamed


RECORDS: dict[str, tuple[type, dict[str, str]]] = {
    "observations": (Dataset, _map_keys("X y noise")),
    "dense factor": (CholeskyFactor, _map_keys("L jitter")),
    "landmarks": (InducingPoints, _map_keys("points L", rows="indices")),
    "metric": (Metric, _map_keys("embedding")),
    "exact": (ExactPosterior, _map_keys("kernel data weights log_likelihood", factor="cholesky")),
    "coarse": (
        InducingPosterior,
        _map_keys("coefficients", landmarks="inducing_points", root="precision_cholesky"),
    ),
    "expansion": (KernelExpansion, _map_keys("points weights")),
    "patches": (
        LocalExpertMean,
        _map_keys(
            "points metric weights",
            centres="centers",
            n_blended="blend_count",
            starts="indptr",
            members="indices",
        ),
    ),
    "sparse": (
        ApproximatePosterior,
        _map_keys(
            "kernel data metric mean",
            coarse="inducing_posterior",
            correction="variance_map_knots",
            is_one_patch="uses_dense_solve",
        ),
    ),
    "labels": (BinaryDataset, _map_keys("X signs", counts="sample_weights")),
    "laplace": (
        LaplacePosterior,
        _map_keys("kernel mode weights log_likelihood", labels="dataset", factor="cholesky"),
    ),
    "inputs": (
        FeatureTransform,
        _map_keys(
            "effect_columns",
            n_features="n_columns",
            columns="active_columns",
            low="data_min",
            span="data_range",
            bends="warp_parameters",
            warped="is_warped",
            linear="has_linear_trend",
            guide="low_fidelity_scaling",
        ),
    ),
    "standardised": (AffineTransform, _map_keys("mean scale")),
    "logarithmic": (
        ShiftedLogTransform,
        _map_keys("origin sign mean scale log_range", knee="linear_threshold"),
    ),
    "noise field": (
        HeteroscedasticNoise,
        _map_keys(
            "columns coefficients offset code_columns category_effects parameter_count "
            "weights_rows",
            centres="centers",
            reaches="half_ranges",
        ),
    ),
    "local factor": (
        LocalVarianceScale,
        _map_keys("points metric n_neighbors prior_weight", squares="squared_residuals"),
    ),
    "calibration": (
        VarianceCalibrator,
        _map_keys(
            "optimism",
            factor="scale",
            local="local_scale",
            usual="reference_variance",
            tested="max_validated_variance",
            power="variance_exponent",
            fade="local_decay_exponent",
            beyond="extrapolation_scale",
        ),
    ),
    "model": (
        GPModel,
        _map_keys(
            "kernel effect_variances groups_neighbors scale_groups",
            levels="embedding",
            inputs="features",
            transform="output",
            level="intercept_variance",
            slope="trend_variance",
            noise_field="heteroscedastic_noise",
        ),
    ),
    "emulator": (
        GPPredictor,
        _map_keys(
            "model posterior n_neighbors outliers noise_distribution history",
            calibration="calibrator",
            typical_variance="mean_correction_variance",
            residuals="stored_residuals",
        ),
    ),
    "levels": (
        CategoryEmbedding,
        _map_keys(
            "columns code_columns",
            n_columns="n_features",
            positions="embeddings",
            n_parameters="parameter_count",
        ),
    ),
    "basis": (PCABasis, _map_keys("mean scale directions")),
    "field": (
        PCAPredictor,
        _map_keys(
            "basis",
            emulators="components",
            rest="residual_loadings",
            n_latent="signal_residual_count",
            white="residual_variance",
        ),
    ),
    "table": (
        FrameEncoder,
        _map_keys("names library", kinds="column_types", levels="categories", forms="dtype_hints"),
    ),
    "output": (ExactPredictor, _map_keys("posterior", units="target_transform")),
    "noise distribution": (NoiseDistribution, _map_keys("normal_deviates deviates noise_fraction")),
    "selection step": (SelectionStep, _map_keys("description status crps_ratio rmse_ratio")),
    "config": (
        SurrogateConfig,
        _map_keys(
            "kernel solver nu length_scale noise_level structure trend warp_inputs "
            "output_transform varying_noise reject_outliers screen_inputs n_components "
            "n_neighbors calibration smooth normalize_y optimize n_fit_neighbors n_terms "
            "has_low_fidelity"
        ),
    ),
}
# Stored keys of an estimator's private attributes. Its parameters and public attributes are
# stored under their own names.
FITTED = {
    "outputs": "_predictors",
    "data": "_data",
    "target names": "_target_names",
    "alpha unit": "_alpha_unit",
    "fixed units": "_fixed_transform",
    "seed": "_seed",
    "table": "_encoder",
    "trend": "_trend",
    "guides": "_low_fidelity_y",
    "rows at choice": "_n_samples_at_selection",
    "config": "_config",
}
_TAGS = {cls: tag for tag, (cls, _) in RECORDS.items()}


def encode_state(value: Any) -> Any:
    """Return `value` with each instance of a class in `RECORDS` replaced by a dict."""
    if type(value) is list:
        return [encode_state(item) for item in value]
    if (tag := _TAGS.get(type(value))) is None:
        return value
    names = RECORDS[tag][1]
    return {_TAG: tag} | {key: encode_state(getattr(value, name)) for key, name in names.items()}


def decode_state(value: Any) -> Any:
    """Invert `encode_state`. A field without a stored key takes its default."""
    if type(value) is list:
        return [decode_state(item) for item in value]
    if type(value) is not dict or _TAG not in value:
        return ensure_aligned(value)
    cls, names = RECORDS[value[_TAG]]
    return cls(**{name: decode_state(value[key]) for key, name in names.items() if key in value})


def _find_gp_records(outputs: list[Any]) -> list[dict[str, Any]]:
    records = [record for output in outputs for record in output.get("emulators", [output])]
    return [record for record in records if record[_TAG] == "emulator"]


def _drop_recomputable_factors(outputs: list[Any]) -> None:
    """Omit small Cholesky factors, which would be most of a small surrogate's pickle."""
    for posterior in (record["posterior"] for record in _find_gp_records(outputs)):
        if posterior[_TAG] == "exact" and len(posterior["weights"]) <= _MAX_RECOMPUTED_ROWS:
            posterior["factor"]["L"] = None


def _restore_factors(outputs: list[Any]) -> None:
    for posterior in (record["posterior"] for record in _find_gp_records(outputs)):
        if posterior[_TAG] == "exact" and (factor := posterior["factor"])["L"] is None:
            data, kernel = decode_state(posterior["data"]), build_evaluator(posterior["kernel"])
            factor["L"] = clear_upper(
                CholeskyFactor.from_kernel(kernel, data.X, data.noise + factor["jitter"]).L
            )


def serialize_estimator(attributes: dict[str, Any]) -> dict[str, Any]:
    """Return the state to pickle for an estimator's `attributes`."""
    state = attributes.copy()
    fitted = {key: encode_state(state.pop(name)) for key, name in FITTED.items() if name in state}
    _drop_recomputable_factors(fitted.get("outputs", []))
    return state | {"format_version": FORMAT_VERSION, "fitted": fitted}


def deserialize_estimator(state: dict[str, Any]) -> dict[str, Any]:
    """Return the attributes of an estimator, given a state in the current format."""
    state = state.copy()
    del state["format_version"]
    fitted = state.pop("fitted")
    _restore_factors(fitted.get("outputs", []))
    return state | {FITTED[key]: decode_state(value) for key, value in fitted.items()}
