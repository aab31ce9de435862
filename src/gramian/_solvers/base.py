"""The interfaces of solvers and posteriors."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from gramian._core.memory import require_memory
from gramian._data.dataset import Dataset
from gramian._data.prediction import Prediction, PredictOptions, Residuals
from gramian._solvers.sampling import JointSampler, sample_from_covariance
from gramian._utils.arrays import Array, iter_row_slices
from gramian._utils.neighbors import Neighbors
from gramian._utils.parallel import MapFunction, map_threads
from gramian.kernels._engine_kernel import is_compilable

if TYPE_CHECKING:
    from gramian._solvers.approximate_posterior import ApproximatePosterior
    from gramian._solvers.exact import ExactPosterior

# A log likelihood, and its gradient with respect to theta (empty unless requested).
type LogLikelihood = tuple[float, Array]

_MAX_DENSE_SAMPLE_POINTS = 4_000


class Posterior(ABC):
    """A zero-mean GP conditioned on `data`. It is immutable."""

    kernel: Kernel
    data: Dataset

    @abstractmethod
    def get_batch_size(self, options: PredictOptions) -> int:
        """Return the number of rows to pass to `predict` at once."""

    @abstractmethod
    def find_neighbors(self, X: Array, min_count: int = 0) -> Neighbors | None:
        """Return the neighbors that the variance at X needs, or None if it needs none.

        A caller that needs `min_count` neighbors itself can share this search with `predict`.
        """

    @abstractmethod
    def predict(
        self, X: Any, options: PredictOptions, neighbors: Neighbors | None = None
    ) -> Prediction:
        """Return the marginal moments at X. `neighbors` is the result of `find_neighbors`."""

    @abstractmethod
    def predict_covariance(self, X: Any, include_noise: bool) -> Array:
        """Return the (m, m) covariance at X, whose diagonal is the variance of `predict`."""

    @abstractmethod
    def build_joint_sampler(self, X: Array) -> JointSampler:
        """Return a sampler at X whose memory is linear in len(X). It serves one target."""

    def sample(self, X: Any, n_samples: int, rng: Any) -> Array:
        """Return zero-mean draws of the latent function at X, of shape (m, n_samples)."""
        if len(X) > _MAX_DENSE_SAMPLE_POINTS and is_compilable(self.kernel):
            return self.build_joint_sampler(X).sample(n_samples, rng)
        require_memory(3 * len(X) ** 2, "The covariance")
        return sample_from_covariance(self.predict_covariance(X, False), n_samples, rng)


class SolverResult(NamedTuple):
    """A posterior and the by-products of fitting it."""

    posterior: ApproximatePosterior | ExactPosterior
    residuals: Residuals  # leave-one-out, for each training row
    n_neighbors: int  # the row count, unless local experts or the caller set it


class Solver(Protocol):
    """A method of conditioning a kernel on a dataset."""

    def estimate_cost(self, kernel: Kernel, dataset: Dataset) -> float:
        """Return the floating-point operations of the factorizations, to leading order."""

    def fit_posterior(
        self, kernel: Kernel, dataset: Dataset, *, map_function: MapFunction = map_threads
    ) -> SolverResult:
        """Condition `kernel` on `dataset`. `map_function` runs the independent tasks."""


def compute_latent_variances(posterior: Posterior, X: Array) -> Array:
    """Return the (m,) posterior variances without noise, predicting in batches."""
    options = PredictOptions(variance=True, include_noise=False)
    batches = iter_row_slices(len(X), 1, posterior.get_batch_size(options))
    return np.concatenate([posterior.predict(X[batch], options).variance for batch in batches])
