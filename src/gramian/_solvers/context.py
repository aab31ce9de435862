"""The inputs that all steps of one approximate fit share."""

from dataclasses import dataclass

import numpy as np

from gramian._data.dataset import Dataset
from gramian._utils.neighbors import Metric
from gramian._utils.parallel import MapFunction, add_progress_bar
from gramian.kernels._evaluators import CompiledEvaluator


@dataclass(frozen=True, eq=False, kw_only=True)
class SolverContext:
    kernel: CompiledEvaluator
    dataset: Dataset
    metric: Metric
    rng: np.random.Generator
    map_function: MapFunction
    smooth: bool  # whether to solve for the exact mean by conjugate gradients
    verbose: bool

    @property
    def map_with_progress(self) -> MapFunction:
        """`map_function`, with a progress bar if `verbose`."""
        return add_progress_bar(self.map_function, "conditioning" if self.verbose else None)
