"""Multi-start hyperparameter optimization as in scikit-learn, with a retry of degenerate fits."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process.kernels import Kernel
from sklearn.utils import check_random_state

from gramian._compat.sklearn import warn_if_at_bounds
from gramian._optimization.lbfgs import Objective, Optimum, maximize_lbfgs, run_custom_optimizer
from gramian._utils.parallel import map_joblib
from gramian.kernels._operators import find_free_parameters
from gramian.kernels._parameters import Role

# Maps an initial kernel and its optimum to candidate initial kernels for a second run. The list
# is empty unless the optimum is degenerate.
type RetryGenerator = Callable[[Kernel, Optimum], list[Kernel]]


@dataclass(frozen=True, kw_only=True)
class MultiStartOptimizer:
    """The fields are the estimator parameters of the same names."""

    optimizer: Any
    n_restarts_optimizer: int
    random_state: Any
    max_iter: int
    n_jobs: int | None
    verbose: bool

    @classmethod
    def from_estimator(cls, estimator: Any) -> Self:
        return cls(**{field.name: getattr(estimator, field.name) for field in fields(cls)})

    def maximize(
        self, objective: Objective, kernel: Kernel, generate_retry_kernels: RetryGenerator | None
    ) -> Optimum:
        """Return the best optimum of the runs from `kernel` and from random initial values."""
        initial_kernels, bounds = [kernel], kernel.bounds
        if self.n_restarts_optimizer and not np.isfinite(bounds).all():
            raise ValueError(
                "Multiple optimizer restarts (n_restarts_optimizer>0) requires that all "
                "bounds are finite."
            )
        rng = check_random_state(self.random_state)
        for _ in range(self.n_restarts_optimizer):
            initial_kernels.append(kernel.clone_with_theta(rng.uniform(*bounds.T)))
        if callable(self.optimizer):
            run_optimizer = partial(run_custom_optimizer, self.optimizer, objective)
        elif self.optimizer == "fmin_l_bfgs_b":
            run_optimizer = partial(
                maximize_lbfgs,
                objective,
                max_iter=self.max_iter,
                short_first_step=bool(find_free_parameters(kernel, Role.DIRECTIONS)),
                verbose=self.verbose and len(initial_kernels) == 1,
            )
        else:
            raise ValueError(f"Unknown optimizer {self.optimizer!r}.")
        progress_description = "starts" if self.verbose else None
        optima = map_joblib(run_optimizer, initial_kernels, self.n_jobs, progress_description)
        if generate_retry_kernels and not callable(self.optimizer):
            optima[0] = self._retry_run(objective, kernel, optima[0], generate_retry_kernels)
        best = max(optima, key=lambda optimum: optimum.value)
        if best.failure_message:
            warn_not_converged(best.n_iter, best.failure_message)
        warn_if_at_bounds(best.kernel)
        return best

    def _retry_run(
        self,
        objective: Objective,
        initial_kernel: Kernel,
        optimum: Optimum,
        generate_retry_kernels: RetryGenerator,
    ) -> Optimum:
        """Return `optimum`, or that of a second run if it is degenerate and that one is better."""
        # A non-finite value means an indefinite kernel, which must raise rather than be retried.
        can_retry = np.isfinite(optimum.value) and optimum.n_iter < self.max_iter
        if not (can_retry and (candidates := generate_retry_kernels(initial_kernel, optimum))):
            return optimum
        retry_optimum = maximize_lbfgs(
            objective,
            max(candidates, key=lambda kernel: objective(kernel, False)[0]),
            max_iter=self.max_iter,
            short_first_step=True,
            verbose=self.verbose,
        )
        return retry_optimum if retry_optimum.value > optimum.value + 1e-3 else optimum


def warn_not_converged(n_iter: int, reason: str) -> None:
    message = f"lbfgs failed to converge after {n_iter} iterations: {reason}"
    warnings.warn(message, ConvergenceWarning, stacklevel=6)
