"""The probability that a run succeeds, estimated from the runs that succeeded and failed."""

import warnings

import numpy as np
from scipy.special import ndtr
from sklearn.exceptions import ConvergenceWarning

from gramian._estimators.classifier import GaussianProcessClassifier
from gramian._utils.arrays import Array
from gramian.design._embedding import NeighborIndex
from gramian.kernels import RBF

INFEASIBLE_PENALTY = 1e3  # subtracted from the log acquisition value of a point to select last
MIN_SUCCESS_PROBABILITY = 0.7
MIN_CLASSIFIER_FAILURES = 3
MAX_CLASSIFIER_ROWS = 300  # of each class


class FeasibilityModel:
    """The product of a nearest-neighbor estimate and a GP classifier's, which generalizes further.

    `succeeded` and `failed` are the coordinates of runs in a `DistanceEmbedding`.
    """

    def __init__(self, succeeded: Array, failed: Array, rng: np.random.Generator) -> None:
        self._succeeded, self._failed = NeighborIndex(succeeded), NeighborIndex(failed)
        self._classifier = None
        if len(failed) >= MIN_CLASSIFIER_FAILURES:
            classes = [rng.permutation(rows)[:MAX_CLASSIFIER_ROWS] for rows in (succeeded, failed)]
            X = np.vstack(classes)
            classifier = GaussianProcessClassifier(10.0 * RBF(np.ones(X.shape[1]), (0.05, 30)))
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                self._classifier = classifier.fit(X, np.arange(len(X)) < len(classes[0]))

    def compute_log_weights(self, coordinates: Array) -> Array:
        """Return the term, at most 0, to add to the log acquisition value of each row."""
        success_sq_distances = self._succeeded.compute_sq_distances(coordinates) + 1e-30
        failure_sq_distances = self._failed.compute_sq_distances(coordinates) + 1e-30
        probability = 1 / (1 + (success_sq_distances / failure_sq_distances) ** 2)
        if self._classifier is not None:
            probability *= ndtr(self._classifier.latent_mean_and_variance(coordinates)[0] - 1)
        is_infeasible = probability < MIN_SUCCESS_PROBABILITY
        return 4 * np.log(probability + 1e-300) - INFEASIBLE_PENALTY * is_infeasible
