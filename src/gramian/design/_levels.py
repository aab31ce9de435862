"""Untried levels: those of a categorical column that the space has and no run has yet."""

from dataclasses import replace
from typing import Any

import numpy as np

from gramian._data.frame_encoder import FrameEncoder
from gramian._utils.arrays import Array, Mask


def add_levels(encoder: FrameEncoder, column: int, values: list[Any]) -> FrameEncoder:
    """Return `encoder` with the new levels among `values` appended to those of `column`.

    Only an unordered column gains levels. A missing value is not added, nor is text where the
    levels are numbers, or the reverse: these encode as NaN.
    """
    if encoder.column_types[column] != "nominal":
        return encoder
    known = encoder.categories[column]
    is_text = {isinstance(level, str) for level in known if level is not None}
    new = [value for value in set(values).difference(known) if isinstance(value, str) in is_text]
    levels = list(encoder.categories)
    levels[column] = known + sorted(filter(_is_present, new), key=str)
    return replace(encoder, categories=levels)


def _is_present(value: Any) -> bool:
    """Return whether `value` is other than None, NaN or pandas' NA."""
    is_equal = value == value
    return value is not None and isinstance(is_equal, bool | np.bool_) and bool(is_equal)


class UntriedLevels:
    """The uncertainty about untried levels that a model cannot estimate from its runs.

    The model predicts such a level as a mixture of the k tried ones. That mixture is too narrow
    when k is small, and has no spread at all if the tried levels agree. One pseudo-level whose
    effect has the variance of y adds 1 / (k + 1) of that variance.
    """

    def __init__(self, encoder: FrameEncoder, X: Array) -> None:
        """`X` holds the encoded runs."""
        codes = {column: np.unique(X[:, column]) for column in np.flatnonzero(encoder.is_discrete)}
        self._tried_codes = codes
        self._run_count = len(X)

    def find_rows(self, points: Array) -> Mask:
        """Return a mask of the encoded `points` that have an untried level."""
        is_untried = np.zeros(len(points), dtype=bool)
        for column, codes in self._tried_codes.items():
            is_untried |= ~np.isin(points[:, column], codes)
        return is_untried

    def compute_variances(self, points: Array) -> Array:
        """Return the variance to add at each of `points`, as a fraction of y's."""
        variances = np.zeros(len(points))
        for column, codes in self._tried_codes.items():
            if len(codes) < self._run_count:  # otherwise the column is an identifier
                variances += ~np.isin(points[:, column], codes) / (len(codes) + 1)
        return variances
