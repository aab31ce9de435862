# The builds for other instruction sets have the same interface.
from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike, NDArray

_Array = NDArray[np.float64]
_Rows = NDArray[np.int64]

openmp_date: int
vector_width: int

class ProfileKind(IntEnum):
    IDENTITY = 0
    GAUSSIAN = 1
    HALF_INTEGER_MATERN = 2
    TABULATED_MATERN = 3
    RATIONAL = 4
    SINE = 5
    ROOT = 6

class Program:
    n_features: int
    n_slots: int
    axes: _Rows
    def __init__(self, n_features: int) -> None: ...
    def read_columns(self, axes: ArrayLike) -> None: ...
    def constant(self, value: ArrayLike, free: bool, name: str, order: int = 1) -> None: ...
    def noise(self, value: ArrayLike, free: bool) -> None: ...
    def shape(self, value: ArrayLike, free: bool, name: str) -> tuple[float, int]: ...
    def radial(
        self,
        kind: int,
        scale: ArrayLike,
        free: bool,
        shape: tuple[float, int] = ...,
        table: _Array | None = None,
        name: str = ...,
    ) -> None: ...
    def periodic(
        self, scale: ArrayLike, scale_free: bool, period: ArrayLike, period_free: bool
    ) -> None: ...
    def embedded(self, matrix: ArrayLike, free: bool) -> None: ...
    def dot(self) -> None: ...
    def add(self) -> None: ...
    def multiply(self) -> None: ...
    def power(self, value: float) -> None: ...
    def embedding(self) -> _Array: ...

class Tree:
    def __init__(self, X: _Array, embedding: _Array) -> None: ...
    def query(self, X: _Array, k: int, before: _Rows | None = None) -> _Rows: ...

def cap_threads(count: int) -> None: ...
def max_threads() -> int: ...
def elementary(name: str, x: _Array) -> _Array: ...
def matrix(
    program: Program,
    X: _Array,
    Y: _Array | None,
    out: _Array,
    upper: bool = False,
    offset: float = 0,
) -> None: ...
def tensor(
    program: Program,
    X: _Array,
    Y: _Array | None,
    values: _Array,
    out: _Array,
    factors: _Array | None = None,
) -> None: ...
def input_gradient(program: Program, X: _Array, Y: _Array, out: _Array) -> None: ...
def contraction(program: Program, X: _Array, weights: _Array) -> _Array: ...
def product(program: Program, X: _Array, Y: _Array | None, V: _Array) -> _Array: ...
def diagonal(program: Program, X: _Array, noise: bool = True) -> _Array: ...
def block_likelihood(
    program: Program, X: _Array, y: _Array, noise: _Array, members: _Rows, gradient: bool
) -> tuple[float, _Array]: ...
def krige(
    program: Program,
    X: _Array,
    y: _Array,
    noise: _Array,
    members: _Rows,
    queries: _Array,
    solve: bool,
) -> _Array: ...
