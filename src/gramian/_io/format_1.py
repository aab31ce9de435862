"""Migrates the fitted state of an estimator from format 1.

There, each output was a solver's name and fields, the mean and scale of y, and a variance scale.
"""

from typing import Any

import numpy as np

from gramian._data.dataset import Dataset
from gramian._data.frame_encoder import FrameEncoder
from gramian._model.input_transforms import FeatureTransform
from gramian._model.model import GPModel
from gramian._model.output_transforms import AffineTransform
from gramian._predictors.calibration import VarianceCalibrator
from gramian._predictors.exact import ExactPredictor
from gramian._predictors.gp import GPPredictor
from gramian._selection.conditioning import fit_predictor
from gramian._selection.config import SurrogateConfig
from gramian._selection.task import Selection, SingleOutputTask
from gramian._solvers.cholesky import CholeskyFactor
from gramian._solvers.exact import ExactPosterior
from gramian._utils.arrays import ensure_aligned

_NUGGET = 1e-10  # part of a surrogate's stored noise, for y of variance 1


def _get_solver_fields(output: dict[str, Any]) -> dict[str, Any]:
    return {name: ensure_aligned(value) for name, value in output["solver"][1].items()}


def _build_exact_posterior(solver: dict[str, Any]) -> ExactPosterior:
    return ExactPosterior(
        kernel=solver["kernel"],
        data=Dataset(X=solver["X"], y=solver["y"], noise=solver["noise"]),
        cholesky=CholeskyFactor(L=np.asfortranarray(solver["L"]), jitter=solver["jitter"]),
        weights=solver["weights"],
        log_likelihood=solver["log_likelihood"],
    )


def migrate_exact_regressor(state: dict[str, Any]) -> dict[str, Any]:
    predictors = [
        ExactPredictor(
            posterior=_build_exact_posterior(_get_solver_fields(output)),
            target_transform=AffineTransform(mean=output["mean"], scale=output["scale"]),
        )
        for output in state.pop("_outputs")
    ]
    X = predictors[0].posterior.data.X
    dataset = Dataset(X=X, y=state.pop("_y_raw"), noise=state.pop("_noise_raw"))
    return state | {
        "_predictors": predictors,
        "_data": dataset,
        "_fixed_transform": None,
        "_target_names": None,
    }


def migrate_surrogate(state: dict[str, Any]) -> dict[str, Any]:
    """An exact solver's factor is kept. An approximate posterior is refitted with its kernel."""
    config, no_outliers = SurrogateConfig.from_parameters(state), np.empty(0, dtype=np.int64)
    predictors, targets = [], []
    for output in state.pop("_outputs"):
        solver = _get_solver_fields(output)
        X, z = solver["X"], solver["y"][:, 0].copy()
        transform = AffineTransform(mean=output["mean"][0], scale=output["scale"][0])
        model = GPModel(
            features=FeatureTransform.from_data(X), kernel=solver["kernel"], output=transform
        )
        calibrator = VarianceCalibrator(scale=output["calibration"])
        noise = np.maximum(solver["noise"] - _NUGGET, 0) * transform.scale * transform.scale
        targets.append(transform.inverse_transform(z))
        if output["solver"][0] != "exact":
            dataset = Dataset(X=X, y=targets[-1], noise=noise)
            task = SingleOutputTask(config, dataset, (), seed=0, verbose=False)
            predictors.append(fit_predictor(task, Selection(model, no_outliers), calibrator))
            continue
        solver.update(
            kernel=model.latent_kernel,
            y=z,
            noise=solver["noise"] + model.likelihood.variance,
            weights=solver["weights"][:, 0].copy(),
        )
        predictors.append(
            GPPredictor(
                model=model,
                posterior=_build_exact_posterior(solver),
                calibrator=calibrator,
                n_neighbors=len(z),
                outliers=no_outliers,
            )
        )
    return state | {
        "_predictors": predictors,
        "_config": config,
        "_data": Dataset(X=X, y=np.column_stack(targets), noise=noise),
        "_target_names": None,
        "_encoder": FrameEncoder.from_numeric_columns(X.shape[1], state.get("feature_names_in_")),
        "_trend": None,
        "_low_fidelity_y": None,
        "_seed": 0,
        "_n_samples_at_selection": len(X),
    }
