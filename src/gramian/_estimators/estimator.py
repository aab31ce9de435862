"""The base class of all estimators: atomic, thread-safe fits and versioned pickles."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.metadata_routing import AutoRequestMixin

from gramian._compat.sklearn import check_parameters
from gramian._data.validation import can_skip_validation, validate_query_X
from gramian._io import format_2, storage
from gramian.pickling import PickledByPublicName

_update_locks: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


class Estimator(PickledByPublicName, AutoRequestMixin, BaseEstimator):
    kernel: Any
    verbose: Any
    _predictors: list[Any]

    @property
    def _requires_vector_input(self) -> bool:
        return self.kernel is None or self.kernel.requires_vector_input

    def _validate_X(self, X: Any) -> Any:
        """Return the query points, validated against the features seen in `fit`."""
        if can_skip_validation(self, X):
            return np.ascontiguousarray(X)
        return validate_query_X(self, X, self._requires_vector_input)

    def _get_progress_description(self, description: str) -> str | None:
        """Return `description` if `verbose` is set, or else None, which disables the bar."""
        return description if self.verbose else None

    def __sklearn_is_fitted__(self) -> bool:
        return "_predictors" in self.__dict__

    def _get_predictors(self) -> list[Any]:
        """Return the fitted predictors, or raise NotFittedError."""
        if "_predictors" not in self.__dict__:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")
        return self._predictors

    @contextmanager
    def _atomic_update(self) -> Iterator[Self]:
        """Yield a shallow copy to fit, whose state replaces this one's unless the block raises.

        Updates are serialized by a lock. Concurrent predictions use the last completed fit.
        """
        with _update_locks.setdefault(self, RLock()):
            check_parameters(self)
            working_copy = object.__new__(type(self))
            working_copy.__dict__ = self.__dict__.copy()
            yield working_copy
            self.__dict__ = working_copy.__dict__

    def _from_format_1(self, state: dict[str, Any]) -> dict[str, Any]:
        """Return the attributes that correspond to a pickled `state` of format 1."""
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        return storage.serialize_estimator(super().__getstate__())

    def __setstate__(self, state: dict[str, Any]) -> None:
        version = state["format_version"]
        if version > storage.FORMAT_VERSION:
            raise ValueError(
                f"This model was stored in format {version}, and this gramian reads up to "
                f"{storage.FORMAT_VERSION}: upgrade gramian."
            )
        if version == 1:
            state = self._from_format_1({k: v for k, v in state.items() if k != "format_version"})
        else:
            state = storage.deserialize_estimator(
                format_2.migrate_state(state) if version == 2 else state
            )
        super().__setstate__(state)
