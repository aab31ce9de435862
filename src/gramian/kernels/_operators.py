"""Kernels made of other kernels.

Each operator is implemented twice: as an instruction for the engine, and as `_combine` and
`_compute_partials` on arrays, for when an operand is a Python kernel.
"""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any

import numpy as np
from sklearn.gaussian_process import kernels as sk

from gramian._core import engine
from gramian._utils.arrays import Array, as_points
from gramian.kernels._engine_kernel import (
    EngineKernel,
    FreeParameter,
    build_evaluator,
    to_engine_kernel,
)
from gramian.kernels._evaluators import CompiledEvaluator, CompositeEvaluator, Evaluator
from gramian.kernels._hyperparameter import Hyperparameter, add_name_prefix
from gramian.kernels._parameters import Parameter, Role

# Copying and pickling recurse, and deeper expressions approach Python's recursion limit.
MAX_DEPTH = 220
MAX_NODES = 10_000


def _build_size_error() -> ValueError:
    return ValueError(
        f"A kernel expression may be nested at most {MAX_DEPTH} deep and have at most "
        f"{MAX_NODES} nodes. Group a long sum as (a + b) + (c + d) to make it shallow."
    )


class Operator(EngineKernel):
    def _combine(self, *values: Array) -> Array:
        """Return the operator's result, given one array of values per operand."""
        raise NotImplementedError

    def _compute_partials(self, values: Callable[[], Sequence[Array]]) -> Sequence[Any]:
        """Return the derivative of `_combine` with respect to each operand.

        `values` computes the operands' values. It is lazy, as some operators do not need them.
        """
        raise NotImplementedError

    def _select_columns(self, X: Any) -> Any:
        """Return the columns of X that the operands take."""
        return X

    def _build_engine_evaluator(self) -> Evaluator:
        if self._count_nodes():
            return CompiledEvaluator(self)
        operands = [build_evaluator(getattr(self, name)) for name in self._operands]
        if not all(isinstance(operand, CompiledEvaluator) for operand in operands):
            return CompositeEvaluator(self, operands)
        converted = copy(self)
        for name, operand in zip(self._operands, operands, strict=True):
            setattr(converted, name, operand.kernel)
        return CompiledEvaluator(converted)

    def _count_nodes(self, depth: int = 0) -> int:
        if depth >= MAX_DEPTH:
            raise _build_size_error()
        total, all_compilable = 1, True
        for name in self._operands:
            operand = getattr(self, name)
            is_compilable = getattr(operand, "_is_compilable", False)
            count = operand._count_nodes(depth + 1) if is_compilable else 0
            total, all_compilable = total + count, all_compilable and count > 0
        if total > MAX_NODES:
            raise _build_size_error()
        return total if all_compilable else 0

    def _get_free_parameters(self, depth: int = 0) -> list[FreeParameter]:
        parameters: list[FreeParameter] = []
        for name in self._operands:
            operand = getattr(self, name)
            if depth >= MAX_DEPTH or len(parameters) > MAX_NODES:
                raise _build_size_error()
            if getattr(type(operand), "theta", None) is EngineKernel.theta:
                parameters += operand._get_free_parameters(depth + 1)
            else:
                parameters.append((operand, "theta", False))
        return parameters

    @property
    def hyperparameters(self) -> list[Hyperparameter]:
        """The operands' hyperparameters, each name prefixed with its operand's."""
        pairs = ((path, to_engine_kernel(leaf) or leaf) for path, leaf in find_leaves(self))
        return [
            add_name_prefix(item, path) for path, leaf in pairs for item in leaf.hyperparameters
        ]

    @property
    def bounds(self) -> Array:
        """The bounds on `theta`, of shape (n_dims, 2)."""
        rows = [bounds for _, leaf in find_leaves(self) if np.size(bounds := leaf.bounds)]
        return np.vstack(rows) if rows else np.empty(0)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments and, if `deep`, those of the operands."""
        params = sk.Kernel.get_params(self)
        for path, node in find_nodes(self)[1:] if deep else []:
            node_params = node.get_params(deep=not isinstance(node, Operator))
            params.update({path + name: value for name, value in node_params.items()})
        return params


def find_nodes(kernel: sk.Kernel) -> list[tuple[str, sk.Kernel]]:
    """Return every node in the order of `theta`, as (its prefix in `get_params`, node)."""
    if isinstance(kernel, EngineKernel):
        kernel._count_nodes()
    results, stack = [], [("", kernel)]
    while stack:
        path, node = stack.pop()
        results.append((path, node))
        if isinstance(node, Operator):
            stack += [(f"{path}{name}__", getattr(node, name)) for name in node._operands[::-1]]
    return results


def find_leaves(kernel: sk.Kernel) -> list[tuple[str, sk.Kernel]]:
    """Return the pairs of `find_nodes` whose nodes are not operators."""
    return [(path, node) for path, node in find_nodes(kernel) if not isinstance(node, Operator)]


def find_leaves_with_columns(kernel: sk.Kernel, n_features: int) -> list[tuple[sk.Kernel, Any]]:
    """Return each leaf, with the indices of the input columns that it reads."""
    results, stack = [], [(kernel, np.arange(n_features))]
    while stack:
        node, columns = stack.pop()
        if isinstance(node, Columns):
            columns = columns[node._get_column_indices(len(columns))]
        if isinstance(node, Operator):
            stack += [(getattr(node, name), columns) for name in node._operands[::-1]]
        else:
            results.append((node, columns))
    return results


class Sum(Operator, sk.Sum):
    """``k1(x, y) + k2(x, y)``, as made by ``k1 + k2``.

    Parameters
    ----------
    k1, k2 : Kernel
    """

    _operands = "k1", "k2"

    def _emit(self, program: engine.Program) -> None:
        self.k1._emit(program)
        self.k2._emit(program)
        program.add()

    def _combine(self, *values: Array) -> Array:
        return values[0] + values[1]

    def _compute_partials(self, values: Callable[[], Sequence[Array]]) -> Sequence[Any]:
        return 1.0, 1.0


class Product(Operator, sk.Product):
    """``k1(x, y) * k2(x, y)``, as made by ``k1 * k2``.

    Parameters
    ----------
    k1, k2 : Kernel
    """

    _operands = "k1", "k2"

    def _emit(self, program: engine.Program) -> None:
        self.k1._emit(program)
        self.k2._emit(program)
        program.multiply()

    def _combine(self, *values: Array) -> Array:
        return values[0] * values[1]

    def _compute_partials(self, values: Callable[[], Sequence[Array]]) -> Sequence[Any]:
        return values()[::-1]


class Exponentiation(Operator, sk.Exponentiation):
    """``kernel(x, y) ** exponent``, as made by ``kernel ** exponent``.

    Parameters
    ----------
    kernel : Kernel
    exponent : float
        It is not optimized.
    """

    _operands = ("kernel",)

    def _emit(self, program: engine.Program) -> None:
        self.kernel._emit(program)
        program.power(self.exponent)

    def _combine(self, *values: Array) -> Array:
        return values[0] ** self.exponent

    def _compute_partials(self, values: Callable[[], Sequence[Array]]) -> Sequence[Any]:
        base = values()[0]
        # Where the base has underflowed, so has its derivative.
        defined = (np.abs(base) > 1e-300) | np.isnan(base) | (self.exponent >= 1)
        power = np.power(base, self.exponent - 1.0, out=np.zeros(base.shape), where=defined)
        return [self.exponent * power]


class Columns(Operator):
    """A kernel on some of the input's columns.

    Parameters
    ----------
    kernel : Kernel
    columns : int, array-like of int, slice or boolean mask
        Indices, as in ``X[:, columns]``.

    Examples
    --------
    >>> from gramian.kernels import RBF, Columns, Periodic
    >>> Columns(Periodic(), 0) * Columns(RBF(), [1, 2])
    Columns(Periodic(length_scale=1, periodicity=1), 0) * Columns(RBF(length_scale=1), [1, 2])
    """

    _operands = ("kernel",)

    def __init__(self, kernel: sk.Kernel, columns: Any) -> None:
        self.kernel = kernel
        self.columns = columns

    def _get_column_indices(self, n_features: int) -> Any:
        """Return `columns` as non-negative indices into `n_features` features."""
        index = self.columns if isinstance(self.columns, slice) else np.atleast_1d(self.columns)
        try:
            indices = np.arange(n_features)[index]
        except IndexError as error:
            raise ValueError(
                f"columns={self.columns!r} does not select from {n_features} features "
                f"by index: {error}"
            ) from None
        if indices.ndim != 1 or indices.size == 0:
            raise ValueError(f"columns={self.columns!r} must select a flat, non-empty list.")
        return indices

    def _emit(self, program: engine.Program) -> None:
        outer = program.axes
        program.read_columns(outer[self._get_column_indices(len(outer))])
        self.kernel._emit(program)
        program.read_columns(outer)

    def _select_columns(self, X: Any) -> Array:
        X = as_points(X)
        return X.take(self._get_column_indices(X.shape[1]), axis=1)

    def _combine(self, *values: Array) -> Array:
        return values[0]

    def _compute_partials(self, values: Callable[[], Sequence[Array]]) -> Sequence[Any]:
        return [1.0]

    def is_stationary(self) -> bool:
        """Whether the kernel depends only on x - y."""
        return self.kernel.is_stationary()

    def __eq__(self, other: Any) -> bool:
        return (
            type(self) is type(other)
            and self.kernel == other.kernel
            and repr(np.array(self.columns).tolist()) == repr(np.array(other.columns).tolist())
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.kernel!r}, {self.columns!r})"


def convert(kernel: sk.Kernel) -> sk.Kernel:
    """The gramian equivalent of a scikit-learn, scikit-optimize or GPry expression.

    Parameters
    ----------
    kernel : Kernel
        It is not changed.

    Returns
    -------
    Kernel
        A new expression with the same hyperparameters and bounds. Nodes that have no
        equivalent, such as subclasses of those libraries' kernels, are included unchanged.
    """
    node = to_engine_kernel(kernel)
    if node is None:
        return kernel
    if not isinstance(node, Operator):
        return sk.clone(node)
    node._count_nodes()
    converted = copy(node)
    for name in node._operands:
        setattr(converted, name, convert(getattr(node, name)))
    converted._count_nodes()
    return converted


def split_operands(kernel: sk.Kernel, operator: type[Operator]) -> list[sk.Kernel]:
    """Return the operands of nested sums or of nested products, flattened."""
    if type(kernel) is not operator:
        return [kernel]
    return [
        part
        for name in kernel._operands
        for part in split_operands(getattr(kernel, name), operator)
    ]


def find_free_parameters(kernel: sk.Kernel, *roles: Role) -> list[tuple[sk.Kernel, Parameter]]:
    """Return (leaf, parameter) for each hyperparameter in `theta` with one of these roles."""
    return [
        (leaf, parameter)
        for _, leaf in find_leaves(kernel)
        for parameter in getattr(leaf, "_parameters", ())
        if parameter.role in roles and engine.is_free(getattr(leaf, parameter.bounds_name))
    ]
