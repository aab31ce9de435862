"""Runs tasks in single-threaded worker processes of any Python interpreter."""

import json
import os
import subprocess
import sys
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from threading import Lock, Timer

from bench.quality.results import Record, Task, append_record, read_records

REPOSITORY = Path(__file__).resolve().parents[2]
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)


class WorkerStartError(RuntimeError):
    """The interpreter cannot import the worker's dependencies."""


def start_worker(python: str | None) -> subprocess.Popen[str]:
    """Start a worker in the interpreter `python`, or for None in this one with its PYTHONPATH."""
    search_path = [str(REPOSITORY)]
    if python is None and (inherited := os.environ.get("PYTHONPATH")):
        search_path.append(inherited)
    environment = os.environ | dict.fromkeys(THREAD_VARIABLES, "1")
    environment["PYTHONPATH"] = os.pathsep.join(search_path)
    command = [python or sys.executable, "-m", "bench.quality.worker"]
    worker = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, text=True
    )
    if not worker.stdout.readline():
        stop_worker(worker)
        raise WorkerStartError(f"{' '.join(command)} exited with status {worker.returncode}.")
    return worker


def stop_worker(worker: subprocess.Popen[str]) -> None:
    """Close the pipes of `worker`, which ends it, and wait for its exit."""
    with suppress(BrokenPipeError):
        worker.communicate()


def request_record(worker: subprocess.Popen[str], task: Task, timeout: float) -> Record | None:
    """Return the scores of `task`, or None if `worker` crashes or exceeds `timeout` seconds."""
    timer = Timer(timeout, worker.kill)
    timer.start()
    try:
        print(json.dumps(asdict(task)), file=worker.stdin, flush=True)
        return json.loads(worker.stdout.readline())
    except BrokenPipeError, json.JSONDecodeError:
        return None
    finally:
        timer.cancel()


def run_tasks(
    tasks: list[Task], path: Path, python: str | None, job_count: int, timeout: float
) -> None:
    """Run those of `tasks` that have no record in `path`, and append each record when it arrives.

    A crash or a timeout is recorded as an exception, and the worker is replaced.
    """
    stored = read_records(path)
    pending = deque(task for task in tasks if task.key not in stored)
    print(f"{path.stem}: {len(pending)} of {len(tasks)} fits to run", file=sys.stderr)
    lock, is_interrupted = Lock(), False

    def take_task() -> Task | None:
        with lock:
            return pending.popleft() if pending and not is_interrupted else None

    def consume_tasks() -> None:
        worker = None
        while task := take_task():
            worker = worker or start_worker(python)
            record = request_record(worker, task, timeout)
            if record is None:
                stop_worker(worker)
                message = f"worker exited with status {worker.returncode} (timeout={timeout:g} s)"
                record, worker = {"failure": "exception", "message": message}, None
            with lock:
                if not is_interrupted:
                    append_record(path, task, record)
        if worker:
            stop_worker(worker)

    with ThreadPoolExecutor(job_count) as executor:
        try:
            for future in [executor.submit(consume_tasks) for _ in range(job_count)]:
                future.result()
        finally:
            is_interrupted = True
