"""FrameEncoder: reversible encoding of text, categorical, boolean and time columns as floats."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from typing import Any, NamedTuple, Self

import narwhals as nw
import numpy as np
from numpy.typing import NDArray

from gramian._utils.arrays import Array, as_float64

_TIME_DTYPES = {"date": "datetime64[us]", "duration": "timedelta64[ns]"}
_TICKS_PER_SECOND = {"date": 1e6, "duration": 1e9}
# A text column with more distinct values than the threshold, of which less than the fraction are
# non-numeric, is a numeric column with invalid cells.
_DISTINCT_COUNT_THRESHOLD, _MAX_NON_NUMERIC_FRACTION = 20, 0.1


class CategoricalFeature(NamedTuple):
    """A column of category codes."""

    column: int
    category_count: int
    is_ordered: bool
    missing: int  # the code of a missing value, or -1


def as_frame(X: Any) -> Any:
    """Return X as a Narwhals data frame, or None if it is not a data frame."""
    return nw.from_native(X, eager_only=True) if nw.dependencies.is_into_dataframe(X) else None


def _convert_series(series: Any) -> NDArray[Any]:
    """Return a numeric or temporal array, or else an object array with None for missing values."""
    if series.dtype.is_numeric() or series.dtype.is_temporal():
        return series.to_numpy()
    values = np.fromiter(series.to_list(), object, len(series))
    values[series.is_null().to_numpy()] = None
    return values


def _split_columns(X: Any) -> list[NDArray[Any]]:
    """Return one array for each column of a data frame or 2-D array-like."""
    if (frame := as_frame(X)) is not None:
        return [_convert_series(series) for series in frame.iter_columns()]
    array = X if isinstance(X, np.ndarray) else np.array(X, dtype=object)
    if array.ndim != 2:
        raise ValueError(f"X must have shape (n_samples, n_features), got {array.shape}.")
    return list(array.T)


def _list_cells(values: NDArray[Any]) -> list[Any]:
    """Return a column's values as Python objects, with NaN replaced by None."""
    return [cell if cell == cell else None for cell in values.tolist()]


def _is_number(cell: Any) -> bool:
    with suppress(TypeError, ValueError):
        return float(cell) is not None
    return False


def _infer_column_type(cells: list[Any], name: Any) -> str:
    """Return the entry of `FrameEncoder.column_types` for the object column called `name`."""
    if not all(isinstance(cell, Hashable) for cell in cells):
        raise ValueError(f"Column {name!r} holds lists or other unhashable values, not scalars.")
    distinct = set(cells) - {None}
    if distinct and all(isinstance(cell, timedelta) for cell in distinct):
        return "duration"
    if distinct <= {False, True} and any(isinstance(cell, bool | np.bool_) for cell in distinct):
        return "nominal" if None in cells else "flag"
    non_numeric = {cell for cell in distinct if not _is_number(cell)}
    if not non_numeric:
        return "number"
    is_mostly_numeric = len(non_numeric) < _MAX_NON_NUMERIC_FRACTION * len(distinct)
    if is_mostly_numeric and len(distinct) > _DISTINCT_COUNT_THRESHOLD:
        row = next(row for row, cell in enumerate(cells) if cell in non_numeric)
        raise ValueError(
            f"Column {name!r} holds numbers, but {cells[row]!r} at row {row}. "
            "Correct that value, or list the column in categorical_features."
        )
    with suppress(TypeError, ValueError):
        np.array(list(distinct), dtype=_TIME_DTYPES["date"])
        if all(str(cell)[:1].isdigit() for cell in distinct):  # NumPy also parses "now"
            return "date"
    return "nominal"


def _get_dtype_hint(dtype: Any) -> str | None:
    """Return the entry of `FrameEncoder.dtype_hints` for a Narwhals dtype."""
    if dtype.is_integer():
        return "integer"
    return "category" if dtype == nw.Categorical else getattr(dtype, "time_zone", None)


def _resolve_categorical_indices(
    categorical_features: Any, names: list[Any] | None, n_features: int
) -> list[int]:
    """Return the column indices that a boolean mask, or a list of names or indices, selects."""
    selection = np.asarray([] if categorical_features is None else categorical_features)
    if selection.dtype == bool and selection.shape == (n_features,):
        return np.flatnonzero(selection).tolist()
    indices = {j: j for j in range(n_features)} | {name: j for j, name in enumerate(names or [])}
    if selection.ndim != 1 or selection.dtype == bool or set(selection.tolist()) - indices.keys():
        raise ValueError(
            f"categorical_features must be a mask of the {n_features} columns, or their indices "
            f"or names; got {categorical_features!r}."
        )
    return [indices[key] for key in selection.tolist()]


@dataclass(frozen=True, eq=False, kw_only=True)
class FrameEncoder:
    """Encodes a category as its index in `categories`, and a date or duration as seconds.

    An unknown category or a missing boolean becomes NaN. None is a category if it occurred in the
    training data. The strings in `column_types` and `dtype_hints` are part of the stored format.
    """

    names: list[Any] | None
    library: str | None  # the data frame backend
    # "number", "flag" (boolean), "date", "duration", "nominal" or "ordered"
    column_types: list[str]
    categories: list[list[Any]]  # each column's categories; empty if it is not categorical
    dtype_hints: list[str | None]  # for decoding: "integer", "category" or a time zone

    @classmethod
    def from_numeric_columns(
        cls, n_features: int, names: Any = None, library: str | None = "pandas"
    ) -> Self:
        """Return the identity encoder. Without `names`, it decodes to an array."""
        return cls(
            names=None if names is None else list(names),
            library=None if names is None else library,
            column_types=["number"] * n_features,
            categories=[[]] * n_features,
            dtype_hints=[None] * n_features,
        )

    @classmethod
    def from_data(cls, X: Any, categorical_features: Any = None) -> Self:
        """Return an encoder fitted to a data frame or a 2-D array-like."""
        frame, columns = as_frame(X), _split_columns(X)
        n_features = len(columns)
        if frame is None:
            encoder = cls.from_numeric_columns(n_features)
        else:
            encoder = cls.from_numeric_columns(n_features, frame.columns, str(frame.implementation))
        nominal_indices = _resolve_categorical_indices(
            categorical_features, encoder.names, n_features
        )
        column_types = []
        categories: list[list[Any]] = [[] for _ in columns]
        for j, values in enumerate(columns):
            series = None if frame is None else frame[:, j]
            if series is not None and series.dtype == nw.Enum:
                column_types.append("ordered")
                categories[j] = list(series.dtype.categories)
            elif j in nominal_indices or (series is not None and series.dtype == nw.Categorical):
                column_types.append("nominal")
            elif values.dtype == object:
                column_types.append(_infer_column_type(_list_cells(values), encoder.labels[j]))
            else:
                column_types.append({"M": "date", "m": "duration"}.get(values.dtype.kind, "number"))
        if frame is not None:
            encoder = replace(
                encoder, dtype_hints=list(map(_get_dtype_hint, frame.schema.dtypes()))
            )
        return replace(
            encoder, column_types=column_types, categories=categories
        ).with_categories_of(X)

    @property
    def labels(self) -> list[Any]:
        """The feature names, or x0, x1, ... if there are none."""
        return self.names or [f"x{j}" for j in range(len(self.column_types))]

    @cached_property
    def is_numeric(self) -> bool:
        return all(column_type == "number" for column_type in self.column_types)

    @property
    def is_discrete(self) -> NDArray[np.bool_]:
        """The mask of the boolean and categorical columns."""
        return np.isin(self.column_types, ["flag", "nominal", "ordered"])

    @property
    def categorical_features(self) -> list[CategoricalFeature]:
        """A description of each categorical column."""
        return [
            CategoricalFeature(
                column=j,
                category_count=len(categories),
                is_ordered=self.column_types[j] == "ordered",
                missing=categories.index(None) if None in categories else -1,
            )
            for j, categories in enumerate(self.categories)
            if categories
        ]

    def check_names(self, X: Any) -> None:
        """Raise if X's columns are permuted. scikit-learn checks only string names."""
        names = list(X.columns) if self.names and hasattr(X, "columns") else self.names
        if names != self.names and set(names or []) == set(self.names or []):
            raise ValueError(f"X's columns must be in the same order as in the fit: {self.names}.")

    def _validate_columns(self, X: Any) -> list[NDArray[Any]]:
        """Return X's columns, or raise if their number differs from that in the fit."""
        if len(columns := _split_columns(X)) != len(self.column_types):
            raise ValueError(
                f"X has {len(columns)} features, but the fit had {len(self.column_types)}."
            )
        return columns

    def _list_categories(self, j: int, values: NDArray[Any]) -> list[Any]:
        """Return the cells of column `j`, with each number as the text category that spells it.

        A CSV reader parses a batch as numbers if it has none of the column's other categories.
        """
        cells, categories = _list_cells(values), self.categories[j]
        if values.dtype.kind not in "iuf":
            return cells
        spellings: dict[Any, set[str]] = {}
        for category in categories:
            with suppress(ValueError):
                if isinstance(category, str):
                    spellings.setdefault(float(category), set()).add(category)
        numbers = (spellings.keys() & cells).difference(categories)
        if ambiguous := [sorted(spellings[n]) for n in numbers if len(spellings[n]) > 1]:
            raise ValueError(
                f"Column {self.labels[j]!r} holds a number that may be any of {ambiguous[0]}. "
                "Read the column as text."
            )
        texts = {number: spellings[number].pop() for number in numbers}
        return [texts.get(cell, cell) for cell in cells]

    def with_categories_of(self, X: Any) -> Self:
        """Return a copy with X's new categories appended. Existing ones keep their codes."""
        categories = list(self.categories)
        for j, values in enumerate(self._validate_columns(X) if self.is_discrete.any() else []):
            if self.column_types[j] in ("nominal", "ordered"):
                unseen = set(self._list_categories(j, values)).difference(categories[j])
                if self.column_types[j] == "ordered" and unseen - {None}:
                    raise ValueError(
                        f"Column {self.labels[j]!r} has {unseen}, outside its ordered categories."
                    )
                categories[j] = categories[j] + sorted(unseen, key=str)
        return replace(self, categories=categories)

    def transform_column(self, j: int, values: NDArray[Any]) -> Array:
        """Return the encoded `values` of column `j`."""
        column_type, name = self.column_types[j], f"Column {self.labels[j]!r}"
        if self.categories[j]:
            codes = {category: code for code, category in enumerate(self.categories[j])}
            return np.array(
                [codes.get(cell, np.nan) for cell in self._list_categories(j, values)], dtype=float
            )
        try:
            if column_type not in _TIME_DTYPES:
                return as_float64(values.astype(float) if values.dtype == object else values, name)
            if values.dtype.kind not in "OU" + np.dtype(_TIME_DTYPES[column_type]).kind:
                raise ValueError(f"its dtype is {values.dtype}")
            times = values.astype(_TIME_DTYPES[column_type])
        except (TypeError, ValueError) as error:
            expected = "boolean" if column_type == "flag" else column_type
            raise ValueError(f"{name} must hold {expected}s, as in the fit: {error}") from None
        seconds = times.astype(np.int64) / _TICKS_PER_SECOND[column_type]
        return np.where(np.isnat(times), np.nan, seconds)

    def transform(self, X: Any) -> Array:
        """Return X encoded as floats, of shape (n_samples, n_features)."""
        columns = enumerate(self._validate_columns(X))
        return np.column_stack([self.transform_column(j, values) for j, values in columns])

    def inverse_transform_column(self, j: int, codes: Array) -> Any:
        """Return the decoded values of column `j`, as a list or an array."""
        column_type = self.column_types[j]
        if categories := self.categories[j]:
            return [None if code != code else categories[int(code)] for code in codes.tolist()]
        if column_type in _TIME_DTYPES:
            ticks = np.rint(codes * _TICKS_PER_SECOND[column_type])
            return ticks.astype(np.int64).astype(_TIME_DTYPES[column_type])
        if self.dtype_hints[j] == "integer" and np.array_equal(codes, np.rint(codes)):
            return codes.astype(np.int64)
        return codes > 0.5 if column_type == "flag" else codes

    def inverse_transform(self, X_encoded: Array) -> Any:
        """Return the decoded rows, in the container type of the training data."""
        if self.library is None and self.is_numeric:
            return X_encoded
        columns = [self.inverse_transform_column(j, codes) for j, codes in enumerate(X_encoded.T)]
        if self.library is None:
            return np.column_stack([np.array(column, dtype=object) for column in columns])
        backend: Any = self.library
        frame = nw.from_dict(dict(zip(self.labels, columns, strict=True)), backend=backend)
        restored = [self._restore_dtype(j, series) for j, series in enumerate(frame.iter_columns())]
        return frame.with_columns(*restored).to_native()

    def _restore_dtype(self, j: int, series: Any) -> Any:
        """Return decoded column `j` with its original categorical dtype or time zone."""
        column_type, dtype_hint = self.column_types[j], self.dtype_hints[j]
        if column_type == "ordered":
            return series.cast(
                nw.Enum([value for value in self.categories[j] if value is not None])
            )
        if column_type == "date" and dtype_hint:
            return series.dt.replace_time_zone("UTC").dt.convert_time_zone(dtype_hint)
        return series.cast(nw.Categorical) if dtype_hint == "category" else series
