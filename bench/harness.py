"""How a case is checked and timed."""

import time
import tracemalloc
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from bench.data import MissingDataError

GRAMIAN = "gramian"
# The module that each optional peer requires.
PEER_MODULES = {
    "scikit-optimize": "skopt",
    "GPry": "gpry",
    "GPyTorch": "gpytorch",
    "PyTorch": "torch",
    "tinygp": "tinygp",
    "george": "george",
    "PyKeOps": "pykeops",
    "GPBoost": "gpboost",
    "pylibkriging": "pylibkriging",
    "egobox": "egobox",
    "SMT": "smt",
}
# These measure the hardware's throughput, and compute no result to compare.
HARDWARE_BASELINES = ("fill", "LAPACK")
COOLDOWN_SECONDS = 0.1  # for the previous implementation's threads to stop spinning


@dataclass(eq=False)
class Case:
    """One workload. Each implementation is a setup function that returns the call to time."""

    table: str
    label: str
    implementations: dict[str, Callable]
    quick: bool = False
    tolerance: float = 1e-9
    # Maps the result to accuracy metrics, where the implementations' results differ.
    score: Callable | None = None
    run_once: bool = False  # too slow to repeat
    required_module: str = ""  # imported by every implementation
    threads: dict[str, int] = field(default_factory=dict)  # OpenMP limit by implementation
    axes: dict = field(default_factory=dict)  # coordinates in the report's plots

    @property
    def peers(self):
        return (
            self.implementations.keys()
            if self.required_module
            else self.implementations.keys() & PEER_MODULES
        )

    @cached_property
    def expected(self):
        return _subsample_outputs(self.implementations[GRAMIAN]()())


def _subsample_outputs(result):
    """Return about 5,000 evenly spaced entries of each output array."""
    arrays = [np.asarray(part) for part in (result if isinstance(result, tuple) else [result])]
    return [array.flat[:: array.size // 5003 + 1] for array in arrays]


def _check_result(case, result):
    for actual, expected in zip(_subsample_outputs(result), case.expected, strict=True):
        absolute_tolerance = case.tolerance * np.abs(expected).max(initial=0)
        np.testing.assert_allclose(
            actual, expected, rtol=0, atol=absolute_tolerance, equal_nan=False
        )


def _measure_peak_megabytes(call):
    """Return the result of `call` and the peak of its Python and NumPy allocations."""
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def _measure_seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def run_case(benchmark, case, implementation, time_budget):
    """Check `implementation` against gramian, and time it for about `time_budget` seconds."""
    for module in filter(None, [case.required_module, PEER_MODULES.get(implementation)]):
        pytest.importorskip(module)
    benchmark.group = f"{case.table}: {case.label}"
    info = benchmark.extra_info
    info.update(table=case.table, label=case.label, implementation=implementation, **case.axes)
    threads = case.threads.get(implementation)
    with (
        warnings.catch_warnings(),
        threadpool_limits(threads, "openmp") if threads else nullcontext(),
    ):
        warnings.simplefilter("ignore")
        try:
            call = case.implementations[implementation]()
        except MissingDataError as error:
            pytest.skip(str(error))
        time.sleep(COOLDOWN_SECONDS)
        if case.run_once:
            result = benchmark.pedantic(call)
        else:
            first_call_seconds = _measure_seconds(call)
            result, info["peak_mb"] = _measure_peak_megabytes(call)
        if case.score:
            info["scores"] = case.score(result)
        elif implementation not in (GRAMIAN, *HARDWARE_BASELINES):
            _check_result(case, result)
        del result
        if not case.run_once:
            seconds = first_call_seconds if first_call_seconds > 1 else _measure_seconds(call)
            iterations = int(1e-3 / seconds) + 1
            rounds = max(1 if seconds > 2 else 3, int(time_budget / (seconds * iterations)))
            benchmark.pedantic(call, rounds=rounds, iterations=iterations)
