"""A kernel's table of hyperparameters.

Its order is that of `theta`, of the gradient and of `repr`. Each entry also gives the valid
range, and the role that determines the optimizer's initial value.
"""

import sys
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

FLOAT_MIN, FLOAT_MAX = sys.float_info.min, sys.float_info.max
DEFAULT_BOUNDS = (1e-5, 1e5)


class Role(Enum):
    LENGTH = auto()  # in the units of the inputs
    PERIOD = auto()  # in the units of the inputs, but their spread is a poor initial value
    OFFSET = auto()  # of the inputs, in a dot product
    DIRECTIONS = auto()  # signed, so theta holds the values and not their logarithms
    AMPLITUDE = auto()  # a variance of the function
    NOISE = auto()  # a variance of the noise
    SHAPE = auto()  # without units


@dataclass(frozen=True)
class Parameter:
    """A hyperparameter, stored in the attribute `name` with its bounds in `<name>_bounds`."""

    name: str
    role: Role
    low: float = FLOAT_MIN
    high: float = FLOAT_MAX

    @cached_property
    def bounds_name(self) -> str:
        return f"{self.name}_bounds"

    @cached_property
    def is_log(self) -> bool:
        return self.role is not Role.DIRECTIONS


LENGTH_SCALE = Parameter("length_scale", Role.LENGTH, high=float("inf"))
