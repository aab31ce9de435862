"""Loads the build of the engine for this CPU's instruction set."""

import os
from typing import TYPE_CHECKING

from gramian._core import openmp
from gramian._core.cpu import get_supported_isas

ISA = os.environ.get("GRAMIAN_ISA") or get_supported_isas()[-1]
if ISA not in get_supported_isas():
    raise ImportError(f"GRAMIAN_ISA is {ISA!r}, but this CPU supports only {get_supported_isas()}.")

if TYPE_CHECKING:
    from gramian._core import engine_baseline as engine
else:
    engine = openmp.load(f"gramian._core.engine_{ISA}")

__all__ = ["ISA", "engine", "get_supported_isas"]
