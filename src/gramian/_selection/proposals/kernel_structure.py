"""A product of Materns, or a sum of kernels, in place of the joint Matern."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from math import inf

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from gramian._model import structures
from gramian._selection.config import is_auto
from gramian._selection.proposals.base import Candidate, Proposal
from gramian._selection.proposals.smoothness import NU_GRID
from gramian._selection.state import FittedModel
from gramian.kernels import ProductMatern

_MAX_SUM_COLUMNS = 48  # a sum doubles the length scales, and its cost grows with the columns


def _generate_initial_kernels(incumbent: FittedModel, structure: str) -> Iterator[Kernel]:
    """Yield kernels of `structure` that start from the incumbent's joint one."""
    model = incumbent.model if structure == "product" else incumbent.relaxed_model
    scales = incumbent.data_scales
    matern, noise = structures.get_primary_matern(model.kernel), model.noise_kernel
    amplitude, nu = structures.get_primary_amplitude(model.kernel), matern.nu
    lengths, moment = (
        np.resize(matern.length_scale, len(scales.column_stds)),
        scales.target_second_moment,
    )
    if structure == "product":
        for ratio in 1, 0.3, 0.1, 0.03:
            yield (
                scales.build_matern(amplitude, ratio * lengths, min(nu, 4.5), ProductMatern) + noise
            )
    elif structure == "additive":
        for fraction, ratio in product((1, 0.03), (4, 1)):
            additive = scales.build_additive_matern(ratio * scales.column_stds, nu)
            yield scales.build_matern(fraction * amplitude, lengths, nu) + additive + noise
    else:
        # The joint kernel's proportions, at the size of the data.
        data_lengths = lengths * np.linalg.norm(scales.column_stds / lengths)
        for ratio, fraction in product((0.5, 0.1, 0.02), (0.3, 0.01)):
            noise_variance = max(model.likelihood.variance, 0.01 * fraction * moment)
            yield (
                scales.build_matern(moment, 2 * data_lengths, nu)
                + scales.build_matern(fraction * moment, ratio * data_lengths, nu)
                + model.with_noise_variance(noise_variance).noise_kernel
            )
        for ratio, fraction in product((1, 4), (0.03, 1e-4)):
            short = scales.build_matern(fraction * amplitude, ratio / 10 * lengths, nu)
            yield scales.build_matern(amplitude, ratio * lengths, nu) + short + noise


def _find_open_structures(incumbent: FittedModel) -> list[str]:
    config, count = incumbent.config, len(incumbent.model.features.active_columns)
    if not is_auto(config.structure):
        return [config.structure]
    nu = structures.get_primary_matern(incumbent.model.kernel).nu
    # No one conditioning set suits both summands of a sum.
    allows_sums = incumbent.objective.supports_long_range_terms and count <= _MAX_SUM_COLUMNS
    is_open = {
        # With one input a product is the joint kernel, and an additive term is a second scale.
        "product": count > 1 and (nu in NU_GRID[:-1] or (nu == inf and is_auto(config.nu))),
        # Additive terms would multiply the cost of conjugate gradients by the columns.
        "additive": allows_sums and count > 1 and not config.smooth,
        "two_scales": allows_sums,
    }
    return [structure for structure in is_open if is_open[structure]]


def _is_joint(incumbent: FittedModel) -> bool:
    return structures.get_structure(incumbent.model.kernel) == "joint"


class KernelStructure(Proposal):
    def is_applicable(self, incumbent: FittedModel) -> bool:
        return incumbent.config.is_auto_selected("structure") and _is_joint(incumbent)

    def is_required(self, incumbent: FittedModel) -> bool:
        return incumbent.config.structure not in ("auto", "joint") and _is_joint(incumbent)

    def generate_candidates(self, incumbent: FittedModel) -> Iterator[Candidate]:
        for structure in _find_open_structures(incumbent):
            kernels = _generate_initial_kernels(incumbent, structure)
            models = [replace(incumbent.model, kernel=kernel) for kernel in kernels]
            yield Candidate(f"{structure} structure", models)
        if incumbent.config.structure == "two_scales":
            # A short second scale may only fit the noise, and then a long one does less harm.
            model, scales = incumbent.model, incumbent.data_scales
            nu = structures.get_primary_matern(model.kernel).nu
            long = scales.build_matern(
                0.1 * scales.target_second_moment, 10 * scales.column_stds, nu
            )
            models = [replace(model, kernel=model.signal_kernel + long + model.noise_kernel)]
            yield Candidate("two_scales structure with a long scale", models, is_always_tested=True)
