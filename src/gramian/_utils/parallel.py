"""Parallel maps on threads or through joblib, BLAS thread limits and progress bars."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from threading import RLock
from typing import Any

from joblib import effective_n_jobs
from sklearn.utils.parallel import Parallel, delayed
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

from gramian._core import engine, openmp

# Called like the built-in `map`, with a function and a sequence; results keep their order.
# Tasks may write to disjoint parts of shared arrays, so they must run in this process.
type MapFunction = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]

# OpenBLAS crashes if more threads call it than it was built for, which is often 64.
_MAX_BLAS_CALLERS = 32


def wrap_progress[T](items: Iterable[T], total: int, description: str | None) -> Iterable[T]:
    """Return `items` with a progress bar, if there is a `description` and `total` exceeds 1."""
    return tqdm(items, description, total) if description and total > 1 else items


@contextmanager
def progress_counter(
    description: str | None, total: int | None = None
) -> Iterator[Callable[[], object]]:
    """Yield a function to call after each step. It shows progress if there is a `description`."""
    if description:
        with tqdm(desc=description, total=total) as bar:
            yield bar.update
    else:
        yield lambda: None


def add_progress_bar(map_function: MapFunction, description: str | None) -> MapFunction:
    """Return `map_function` with a progress bar, if there is a `description`."""

    def map_with_progress(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        with progress_counter(description if len(items) > 1 else None, len(items)) as count_step:

            def run_task(item: Any) -> Any:
                result = function(item)
                count_step()
                return result

            return list(map_function(run_task, items))

    return map_with_progress if description else map_function


@cache
def _get_blas_pools() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@cache
def _get_non_openmp_pools() -> ThreadpoolController:
    """Return the BLAS pools that do not use OpenMP, whose limit would apply to the engine too."""
    pools = _get_blas_pools().info()
    paths = [pool["filepath"] for pool in pools if pool.get("threading_layer") != "openmp"]
    return _get_blas_pools().select(filepath=paths)


@cache
def _get_limit_lock(process_id: int) -> Any:
    """Return one lock per process, because a fork may copy a lock in its acquired state."""
    return RLock()


@contextmanager
def limit_blas_threads() -> Iterator[bool]:
    """Limit BLAS to one thread, and yield whether that succeeded.

    The limit is process-wide, so it fails while another thread is inside this context.
    """
    lock = _get_limit_lock(os.getpid())
    if not lock.acquire(blocking=False):
        yield False
        return
    try:
        with _get_non_openmp_pools().limit(limits=1):
            yield all(pool.num_threads == 1 for pool in _get_non_openmp_pools().lib_controllers)
    finally:
        lock.release()


def _initialize_worker() -> None:
    """Make the engine and BLAS single-threaded on the calling thread."""
    openmp.unpin_thread()
    engine.disable_nested_threads()
    for pool in _get_blas_pools().lib_controllers:
        if pool.num_threads != 1:  # this pool's limit is thread-local
            pool.set_num_threads(1)


def map_threads[T](
    function: Callable[[Any], T], items: Sequence[Any], description: str | None = None
) -> list[T]:
    """Map on a thread pool, or sequentially with threaded BLAS if BLAS cannot be limited."""
    worker_count = min(engine.get_max_threads(), _MAX_BLAS_CALLERS, len(items))
    if worker_count > 1:
        with limit_blas_threads() as is_limited:
            if is_limited:
                with ThreadPoolExecutor(worker_count, initializer=_initialize_worker) as pool:
                    try:
                        return list(
                            wrap_progress(pool.map(function, items), len(items), description)
                        )
                    finally:
                        pool.shutdown(cancel_futures=True)
    return list(wrap_progress(map(function, items), len(items), description))


def map_joblib[T](
    function: Callable[[Any], T], items: Sequence[Any], n_jobs: int | None, description: str | None
) -> list[T]:
    """Map through joblib, or sequentially if there is one item or one worker."""
    if len(items) == 1 or effective_n_jobs(n_jobs) == 1:
        return list(wrap_progress(map(function, items), len(items), description))
    # Not every backend returns results incrementally, so the bar counts dispatched tasks.
    return Parallel(n_jobs)(map(delayed(function), wrap_progress(items, len(items), description)))
