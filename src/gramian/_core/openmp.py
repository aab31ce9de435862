"""Loads an extension module so that its OpenMP runtime coexists with those already loaded."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from joblib import cpu_count
from threadpoolctl import ThreadpoolController

# Idle OpenMP threads spin by default and starve the BLAS threads, which a GP fit alternates
# with. The runtimes read these variables when they load, so they are set only during the import.
_SPIN_SETTINGS = {"GOMP_SPINCOUNT": "1000", "KMP_BLOCKTIME": "0"}
_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC in a Linux process's flags


def _get_bound_cpus(runtimes: list[Any]) -> set[int]:
    """Return the CPUs that OMP_PLACES or OMP_PROC_BIND assigned to these runtimes."""
    cpus: set[int] = set()
    for library in (runtime.dynlib for runtime in runtimes if runtime.prefix == "libgomp"):
        for place in range(library.omp_get_num_places()):
            ids = (ctypes.c_int * library.omp_get_place_num_procs(place))()
            library.omp_get_place_proc_ids(place, ids)
            cpus.update(ids)
    return cpus


def _get_loaded_runtimes() -> list[Any]:
    return ThreadpoolController().select(user_api="openmp").lib_controllers


# A runtime that binds threads has pinned the calling thread to one CPU. Runtimes and threads
# that start later would inherit that affinity mask.
BOUND_CPUS = _get_bound_cpus(_get_loaded_runtimes())


def unpin_thread() -> None:
    """Set the calling thread's affinity to BOUND_CPUS, if an OpenMP runtime binds threads."""
    if BOUND_CPUS and sys.platform == "linux":
        os.sched_setaffinity(0, BOUND_CPUS)


@contextmanager
def _set_short_spin() -> Iterator[bool]:
    """Set the spin variables that the user has not set. Yield whether GOMP_SPINCOUNT is one."""
    added = set() if "OMP_WAIT_POLICY" in os.environ else _SPIN_SETTINGS.keys() - os.environ.keys()
    os.environ.update({name: _SPIN_SETTINGS[name] for name in added})
    try:
        yield "GOMP_SPINCOUNT" in added
    finally:
        for name in added:
            del os.environ[name]


def _get_openmp_address(library: ctypes.CDLL) -> int | None:
    """Return the address of `omp_get_max_threads`, or None if the library does not export it.

    On Windows, a library that only links to OpenMP does not.
    """
    return ctypes.cast(getattr(library, "omp_get_max_threads", 0), ctypes.c_void_p).value


def _uses_loaded_libgomp(module: Any, runtimes: list[Any]) -> bool:
    """Return whether the extension `module` uses a libgomp among `runtimes`.

    Addresses are compared, as a repaired wheel renames its libgomp.
    """
    libgomp_addresses = {
        _get_openmp_address(runtime.dynlib) for runtime in runtimes if runtime.prefix == "libgomp"
    }
    return bool(
        libgomp_addresses
        and module.openmp_date
        and _get_openmp_address(ctypes.CDLL(module.__file__)) in libgomp_addresses
    )


def _is_forked() -> bool:
    """Return whether this is a Linux process that was forked without exec."""
    stat = Path("/proc/self/stat")
    flags = int(stat.read_text().rpartition(")")[2].split()[6]) if stat.exists() else 0
    return bool(flags & _FORKED_WITHOUT_EXEC)


def load(name: str) -> ModuleType:
    """Import the extension module `name`, set its thread limit, and return it."""
    preloaded_runtimes = _get_loaded_runtimes()
    unpin_thread()
    # OpenMP counts the CPUs, but ignores a container's CPU quota.
    max_threads = 2**16 if "OMP_NUM_THREADS" in os.environ else cpu_count()
    with _set_short_spin() as is_default_spin:
        module = import_module(name)
        module.get_max_threads()  # LLVM's runtime reads its settings at the first call
    is_shared = _uses_loaded_libgomp(module, preloaded_runtimes)  # as with PyTorch
    # A forked child would deadlock on OpenMP threads that it did not inherit.
    module.set_thread_limit(
        1 if is_shared and _is_forked() else max_threads, is_shared and is_default_spin
    )
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: module.set_thread_limit(1))
    return module
