from types import SimpleNamespace

import numpy as np
import pytest

from gramian import GaussianProcessRegressor
from gramian._core import memory

CGROUP_LAYOUTS = {
    "version 2": ("0::/pod/job", "pod", "memory.max", "memory.current", "inactive_file"),
    "version 1": (
        "3:cpu:/\n2:memory:/pod/job",
        "memory/pod",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        "total_inactive_file",
    ),
}


@pytest.mark.parametrize("version", CGROUP_LAYOUTS)
def test_cgroup_limit_excludes_reclaimable_cache(version, tmp_path, monkeypatch):
    membership, cgroup_directory, limit, usage, cache = CGROUP_LAYOUTS[version]
    (tmp_path / cgroup_directory / "job").mkdir(parents=True)
    (tmp_path / "cgroup").write_text(membership)
    files = {limit: 10**9, usage: 9 * 10**8, "memory.stat": f"anon 5\n{cache} {2 * 10**8}"}
    for name, content in (files | {f"job/{limit}": "max"}).items():
        (tmp_path / cgroup_directory / name).write_text(f"{content}\n")
    monkeypatch.setattr(memory, "_PROCESS_CGROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    memory.require_memory(3e7, "This")
    with pytest.raises(MemoryError, match=r"needs 0\.8 GB of memory, and 0\.3 GB is available"):
        GaussianProcessRegressor().fit(np.zeros((10_000, 1)), np.zeros(10_000))


def test_covariance_memory_scales_with_target_count(rng, monkeypatch):
    model = GaussianProcessRegressor(optimizer=None).fit(*rng.normal(size=(2, 5, 100)))
    monkeypatch.setattr(memory.psutil, "virtual_memory", lambda: SimpleNamespace(available=5e8))
    with pytest.raises(MemoryError, match="The covariance"):
        model.predict(np.zeros((1000, 100)), return_cov=True)
