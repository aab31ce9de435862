"""Training data with a noise variance for each row."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gramian._utils.arrays import Array, ensure_aligned


@dataclass(frozen=True, eq=False, kw_only=True)
class Dataset:
    X: Any  # (n, d), or any sequence if the kernel takes one
    y: Array  # (n,) or (n, n_targets)
    noise: Array  # (n,): variances, to add to the kernel's diagonal

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Any) -> Self:
        """Return the rows selected by a slice, an index array or a mask."""
        return type(self)(X=self.X[rows], y=self.y[rows], noise=self.noise[rows])

    def concatenate(self, other: Self) -> Self:
        """Return these rows followed by those of `other`."""
        return type(self)(
            X=np.concatenate([self.X, other.X]),
            y=np.concatenate([self.y, other.y]),
            noise=np.concatenate([self.noise, other.noise]),
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({name: ensure_aligned(value) for name, value in state.items()})
