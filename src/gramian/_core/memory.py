"""Checks that an allocation fits in the available memory."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

# Querying the available memory takes about as long as filling a megabyte.
_MAX_UNCHECKED_DOUBLES = 2**23
_PROCESS_CGROUPS, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# Maps a controller name (empty in cgroup v2) to the limit file, the usage file, and the
# memory.stat key of the reclaimable cache that the usage includes.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def _iter_cgroup_available_bytes() -> Iterator[int]:
    """Yield the available bytes of each Linux cgroup of this process, and of its ancestors."""
    for line in _PROCESS_CGROUPS.read_text().splitlines() if _PROCESS_CGROUPS.exists() else []:
        _, controller, path = line.split(":", 2)
        if controller not in _CGROUP_FILES:
            continue
        limit, usage, cache = _CGROUP_FILES[controller]
        cgroup_path = Path(path.lstrip("/"))
        for cgroup in cgroup_path, *cgroup_path.parents:
            cgroup_directory = _CGROUP_ROOT / controller / cgroup
            with suppress(OSError, ValueError):  # it is not visible, or its limit is "max"
                limit_bytes = int((cgroup_directory / limit).read_text())
                available_bytes = limit_bytes - int((cgroup_directory / usage).read_text())
                tokens = (cgroup_directory / "memory.stat").read_text().split()
                yield available_bytes + int(tokens[tokens.index(cache) + 1])


def require_memory(double_count: float, description: str, advice: str = "") -> None:
    """Raise MemoryError, with `description` and `advice`, unless `double_count` doubles fit.

    Linux overcommits: it would grant the allocation, then kill the process that touches it.
    """
    if double_count <= _MAX_UNCHECKED_DOUBLES:
        return
    available_bytes = min([psutil.virtual_memory().available, *_iter_cgroup_available_bytes()])
    if 8 * double_count > available_bytes:
        raise MemoryError(
            f"{description} needs {8e-9 * double_count:,.1f} GB of memory, "
            f"and {1e-9 * available_bytes:,.1f} GB is available. {advice}".strip()
        )
