"""EngineKernel: the base of the kernels that the engine can evaluate.

A kernel compiles itself with `_emit`, and an expression of such kernels runs as one program.
The upstream kernels of scikit-learn, scikit-optimize and GPry are evaluated as the gramian
class of the same name. Any other kernel is a Python kernel: its own methods evaluate it.
"""

from copy import deepcopy
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.gaussian_process import kernels as sk

from gramian._core import engine
from gramian._utils.arrays import Array
from gramian.kernels._base import Kernel
from gramian.kernels._evaluators import CompiledEvaluator, Evaluator

_UPSTREAM_MODULES = {
    "sklearn.gaussian_process.kernels",
    "skopt.learning.gaussian_process.kernels",
    "gpry.kernels",
}
_IMMUTABLE_TYPES = {float, int, str, type(None), np.float64}

# A free hyperparameter: the kernel, its attribute, and whether theta holds its log.
type FreeParameter = tuple[Any, str, bool]


class EngineKernel(Kernel):
    _classes_by_name: ClassVar[dict[str, type[EngineKernel]]] = {}
    _is_compilable: ClassVar[bool]  # false if a subclass overrides what `_emit` implements
    _operands: ClassVar[tuple[str, ...]] = ()  # names of the attributes that hold kernels

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        methods = "__call__", "diag", "gradient_x"
        cls._is_compilable = all(
            getattr(cls, name) is getattr(EngineKernel, name) for name in methods
        )
        if cls.__module__.startswith("gramian."):
            EngineKernel._classes_by_name[cls.__name__] = cls

    def _emit(self, program: engine.Program) -> None:
        """Append this kernel to the program."""
        raise NotImplementedError

    def _count_nodes(self, depth: int = 0) -> int:
        """Return the number of nodes, or 0 if any operand is not a compilable EngineKernel.

        `depth` is this node's depth in the expression. Raise ValueError above the size limits.
        """
        return 1

    def _get_free_parameters(self, depth: int = 0) -> list[FreeParameter]:
        """Return the free hyperparameters in the order of `theta`."""
        raise NotImplementedError

    def _build_engine_evaluator(self) -> Evaluator:
        """Return an evaluator of what `_emit` implements, ignoring a subclass's overrides."""
        raise NotImplementedError

    def _build_evaluator(self) -> Evaluator:
        return self._build_engine_evaluator() if self._is_compilable else Evaluator(self)

    def __call__(
        self, X: ArrayLike, Y: ArrayLike | None = None, eval_gradient: bool = False
    ) -> Any:
        """The kernel matrix and, if asked, its gradient.

        Parameters
        ----------
        X : array-like of shape (n, d)
        Y : array-like of shape (m, d), optional
            By default X. White noise is included only if Y is not given.
        eval_gradient : bool, default=False

        Returns
        -------
        K : ndarray of shape (n, m)
        dK : ndarray of shape (n, m, n_dims)
            With `eval_gradient`: the derivative of K with respect to `theta`.
        """
        if eval_gradient:
            return self._build_engine_evaluator().compute_gradient_tensor(X, Y)
        return self._build_engine_evaluator().compute_matrix(X, Y)

    def diag(self, X: ArrayLike) -> Array:
        """The diagonal of K(X), without computing the matrix.

        Parameters
        ----------
        X : array-like of shape (n, d)

        Returns
        -------
        ndarray of shape (n,)
        """
        return self._build_engine_evaluator().compute_variance(X)

    def _compute_input_gradient(self, X: Array, Y: Array) -> Array:
        cls = type(self)
        # If a subclass overrides gradient_x too, its super() call gets the analytic gradient.
        if cls.__call__ is not EngineKernel.__call__ and cls.gradient_x is EngineKernel.gradient_x:
            return super()._compute_input_gradient(X, Y)
        return self._build_engine_evaluator().compute_input_gradient(X, Y)

    @property
    def theta(self) -> Array:
        """The free hyperparameters, flattened; as logarithms unless they are signed."""
        parts = [
            np.log(getattr(kernel, name), dtype=float) if is_log else getattr(kernel, name)
            for kernel, name, is_log in self._get_free_parameters()
        ]
        return np.concatenate(parts, axis=None, dtype=float) if parts else np.empty(0)

    @theta.setter
    def theta(self, theta: ArrayLike) -> None:
        theta, parameters = np.asarray(theta, dtype=float), self._get_free_parameters()
        old_values = [getattr(kernel, name) for kernel, name, _ in parameters]
        sizes = [1 if isinstance(value, float) else np.size(value) for value in old_values]
        if theta.shape != (sum(sizes),):
            raise ValueError(f"theta must have shape ({sum(sizes)},), got {theta.shape}.")
        start = 0
        for (kernel, name, is_log), size, value in zip(parameters, sizes, old_values, strict=True):
            if is_log:
                new_value = np.exp(theta[start] if size == 1 else theta[start : start + size])
            else:
                new_value = theta[start : start + size].reshape(np.shape(value)).copy()
            setattr(kernel, name, new_value)
            start += size

    def __sklearn_clone__(self) -> Self:
        self._count_nodes()  # checks the size limits before recursing
        return _clone_value(self)

    def clone_with_theta(self, theta: ArrayLike) -> Self:
        """A copy with other hyperparameters."""
        copy = self.__sklearn_clone__()
        copy.theta = theta
        return copy


def _clone_value(value: Any) -> Any:
    """Return `sklearn.clone(value)`, without the cost of inspecting constructor signatures."""
    is_engine_kernel = hasattr(value, "_is_compilable")
    if is_engine_kernel and not type(value).__module__.startswith("gramian."):
        # A user's constructor may derive attributes from its arguments.
        params = value.get_params(deep=False)
        return type(value)(**{name: _clone_value(item) for name, item in params.items()})
    if is_engine_kernel:
        copy = object.__new__(type(value))
        state = copy.__dict__
        for name, item in value.__dict__.items():
            state[name] = item if type(item) in _IMMUTABLE_TYPES else _clone_value(item)
        return copy
    if type(value) is np.ndarray:
        return value.copy()
    if type(value) is tuple and _IMMUTABLE_TYPES.issuperset(map(type, value)):
        return value
    return sk.clone(value) if isinstance(value, sk.Kernel) else deepcopy(value)


def to_engine_kernel(kernel: Any) -> EngineKernel | None:
    """Return `kernel` as a compilable EngineKernel, or None if it is a Python kernel.

    An upstream node becomes the equivalent gramian node, with the same values and operands.
    """
    if getattr(kernel, "_is_compilable", False):  # isinstance is slow on an ABC
        return kernel
    if not isinstance(kernel, sk.Kernel):
        raise TypeError(f"Expected a kernel, got {kernel!r}.")
    cls = type(kernel)
    equivalent_class = EngineKernel._classes_by_name.get(cls.__name__)
    if equivalent_class is None or cls.__module__ not in _UPSTREAM_MODULES:
        return None
    equivalent = object.__new__(equivalent_class)
    code = equivalent_class.__init__.__code__
    for name in code.co_varnames[1 : code.co_argcount]:
        setattr(equivalent, name, getattr(kernel, name, None))
    return equivalent


def build_evaluator(kernel: sk.Kernel) -> Evaluator:
    """Return the fastest evaluator that respects the kernel's overrides."""
    node = to_engine_kernel(kernel)
    return Evaluator(kernel) if node is None else node._build_engine_evaluator()


def is_compilable(kernel: Kernel) -> bool:
    """Return whether the engine can evaluate the whole expression."""
    return isinstance(build_evaluator(kernel), CompiledEvaluator)


def compile_kernel(kernel: Kernel) -> CompiledEvaluator:
    """Return the compiled evaluator of `kernel`, or raise TypeError if it has none."""
    evaluator = build_evaluator(kernel)
    if not isinstance(evaluator, CompiledEvaluator):
        raise TypeError(
            f"The Vecchia solver needs a kernel made only of gramian's own classes, got {kernel}. "
            "Use solver='exact' for others."
        )
    return evaluator
