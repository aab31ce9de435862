"""The parameters of a model that are optimized together, addressed by name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, count, pairwise, starmap
from math import inf
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import clone

from gramian._model.input_transforms import MAX_WARP_PARAMETER
from gramian._model.model import TREND_VARIANCE_BOUNDS, GPModel
from gramian._utils.arrays import Array, IndexArray

_PRIOR_DOF = 4.0


class StudentPrior(NamedTuple):
    """Independent Student-t priors. Their heavy tails let strong evidence overrule them."""

    location: Any = 0.0
    scale: Any = inf  # flat
    plateau_end: Any = -inf  # below it, the density is constant

    def evaluate(self, values: Array) -> tuple[float, Array, Array]:
        """Return the log density relative to its mode, its gradient, and the precisions of the
        Gaussians that touch it from below."""
        offsets = (np.maximum(values, self.plateau_end) - self.location) / self.scale
        precisions = (_PRIOR_DOF + 1) / (_PRIOR_DOF + offsets**2) / self.scale**2
        log_density = -(_PRIOR_DOF + 1) / 2 * np.log1p(offsets**2 / _PRIOR_DOF).sum()
        gradient = -precisions * (values - self.location) * (values > self.plateau_end)
        return log_density, gradient, precisions


@dataclass(frozen=True, eq=False, kw_only=True)
class ParameterBlock:
    """Parameters of one kind. Each moves one or more of the model's slots by the same amount."""

    slots: Array  # the model's values; logarithms, for a positive quantity
    slot_bounds: Array  # (slots, 2)
    groups: IndexArray | None = None  # the parameter behind each slot; None for one each
    prior: StudentPrior = field(default_factory=StudentPrior)  # on the slots

    @cached_property
    def _first_slots(self) -> Any:
        return slice(None) if self.groups is None else np.unique(self.groups, return_index=True)[1]

    def reduce(self, slot_values: Any) -> Array:
        """Return the value at each parameter's first slot, along the first axis."""
        return np.broadcast_to(slot_values, (len(self.slots), *np.shape(slot_values)[1:]))[
            self._first_slots
        ]

    @cached_property
    def values(self) -> Array:
        return self.reduce(self.slots)

    def expand(self, values: Array) -> Array:
        """Return the slots for these values of the parameters."""
        return values if self.groups is None else self.slots + (values - self.values)[self.groups]

    def sum_derivatives(self, derivatives: Array) -> Array:
        """Convert derivatives by the slots, along the last axis, to those by the parameters."""
        if self.groups is None:
            return derivatives
        order = np.argsort(self.groups, kind="stable")
        starts = np.searchsorted(self.groups[order], np.arange(len(self.values)))
        return np.add.reduceat(derivatives[..., order], starts, axis=-1)


@dataclass(frozen=True, eq=False)
class ParameterVector:
    """Named blocks of one flat vector.

    The signal kernel's blocks have the names of its hyperparameters, with a numeric suffix from
    the second use of a name on: "constant_value", "length_scale", "length_scale_2". They are
    followed by "trend_variance", "effect_variance", "noise_variance" and "warp", where those
    are free.
    """

    model: GPModel
    blocks: dict[str, ParameterBlock]
    kernel_names: tuple[str, ...]

    @classmethod
    def from_model(cls, model: GPModel, *, include_warps: bool = False) -> Self:
        """Return the free parameters of `model`, with flat priors."""
        blocks: dict[str, ParameterBlock] = {}

        def add_block(name: str, slots: Any, bounds: Any, groups: Any = None) -> None:
            slots = np.atleast_1d(slots)
            names = chain([name], (f"{name}_{number}" for number in count(2)))
            blocks[next(name for name in names if name not in blocks)] = ParameterBlock(
                slots=slots, slot_bounds=np.broadcast_to(bounds, (len(slots), 2)), groups=groups
            )

        kernel, start = model.signal_kernel, 0
        theta, bounds = kernel.theta, kernel.bounds
        for hyperparameter in kernel.hyperparameters:
            if not hyperparameter.fixed:
                name = hyperparameter.name.rpartition("__")[2]
                is_tied = model.scale_groups is not None and name in ("length_scale", "amplitude")
                indices = slice(start, start := start + hyperparameter.n_elements)
                groups = model.active_scale_groups if is_tied else None
                add_block(name, theta[indices], bounds[indices], groups)
        kernel_names, features = tuple(blocks), model.features
        variance_bounds = np.log(TREND_VARIANCE_BOUNDS)
        if features.has_linear_trend:
            add_block("trend_variance", np.log(model.trend_variance), variance_bounds)
        if features.effect_columns:
            add_block("effect_variance", np.log(model.effect_variances), variance_bounds)
        if model.has_free_noise:
            add_block("noise_variance", model.noise_kernel.theta, model.noise_kernel.bounds)
        if include_warps and features.is_warped.any():
            warp_bounds = -MAX_WARP_PARAMETER, MAX_WARP_PARAMETER
            add_block("warp", features.warp_parameters[features.is_warped], warp_bounds)
        return cls(model, blocks, kernel_names)

    def with_priors(self, priors: Mapping[str, StudentPrior]) -> Self:
        """Return a copy in which the blocks named in `priors` have those priors."""
        blocks = {
            name: replace(block, prior=priors.get(name, block.prior))
            for name, block in self.blocks.items()
        }
        return replace(self, blocks=blocks)

    def __len__(self) -> int:
        return len(self.values)

    def _concatenate(self, get_slot_values: Callable[[ParameterBlock], Any]) -> Array:
        parts = [block.reduce(get_slot_values(block)) for block in self.blocks.values()]
        return np.concatenate(parts) if parts else np.empty(0)

    @cached_property
    def slices(self) -> dict[str, slice]:
        stops = np.cumsum([0, *(len(block.values) for block in self.blocks.values())]).tolist()
        return dict(zip(self.blocks, starmap(slice, pairwise(stops)), strict=True))

    @cached_property
    def values(self) -> Array:
        return self._concatenate(lambda block: block.slots)

    @cached_property
    def bounds(self) -> Array:
        return self._concatenate(lambda block: block.slot_bounds).reshape(-1, 2)

    @cached_property
    def prior(self) -> StudentPrior:
        """The prior of the whole vector."""
        return StudentPrior(
            self._concatenate(lambda block: block.prior.location),
            self._concatenate(lambda block: block.prior.scale),
            self._concatenate(lambda block: block.prior.plateau_end),
        )

    def assemble_derivatives(self, *, latent: Array, noise: Array, warp: Array) -> Array:
        """Order derivatives like this vector, along their last axis.

        They are by the theta of the latent kernel, by the log noise variance, and by the
        parameters of the warps.
        """
        parts, start = [latent[..., :0]], 0
        for name, block in self.blocks.items():
            if name in ("noise_variance", "warp"):
                parts.append(noise if name == "noise_variance" else warp)
            else:
                indices = slice(start, start := start + len(block.slots))
                parts.append(block.sum_derivatives(latent[..., indices]))
        return np.concatenate(parts, axis=-1)

    def split(self, vector: Array) -> dict[str, Array]:
        """Return the named parts of a vector that is ordered like this one."""
        return {name: vector[indices] for name, indices in self.slices.items()}

    def build_model(self, values: Array) -> GPModel:
        """Return the model with `values` for its parameters."""
        named = {name: self.blocks[name].expand(part) for name, part in self.split(values).items()}
        changes: dict[str, Any] = {"kernel": clone(self.model.kernel)}
        if "trend_variance" in named:
            changes["trend_variance"] = np.exp(named["trend_variance"]).item()
        if "effect_variance" in named:
            changes["effect_variances"] = np.exp(named["effect_variance"])
        if "warp" in named:
            changes["features"] = self.model.features.with_warp_parameters(named["warp"])
        model = replace(self.model, **changes)
        model.signal_kernel.theta = np.concatenate(
            [[], *(named[name] for name in self.kernel_names)]
        )
        if "noise_variance" in named:
            model.noise_kernel.theta = named["noise_variance"]
        return model
