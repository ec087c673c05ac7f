"""Resource limits, read from a simulated cgroup file system."""

import os

import pytest

from claims_spark.common import resources

HOST_CORES = 64


@pytest.fixture
def create_cgroups(tmp_path, monkeypatch):
    def create(membership, files):
        for name, content in (files | {"membership": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content)

    monkeypatch.setattr(resources, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resources, "_CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda process_id: range(HOST_CORES), raising=False)
    resources._get_cpu_quotas.cache_clear()
    yield create
    resources._get_cpu_quotas.cache_clear()


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, HOST_CORES),
        ("0::/pod/job", {"pod/cpu.max": "400000 100000", "pod/job/cpu.max": "max 100000"}, 4),
        ("3:cpu,cpuacct:/job", {"cpu,cpuacct/cpu.cfs_quota_us": "50000", "cpu,cpuacct/cpu.cfs_period_us": "100000"}, 1),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, HOST_CORES),
    ],
)
def test_core_count_respects_cgroup_quota(create_cgroups, membership, files, expected):
    create_cgroups(membership, files)
    assert resources.count_cores() == expected


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/pod/job", {"pod/memory.max": str(300 * 2**20), "pod/job/memory.max": "max"}),
        ("5:memory:/job", {"memory/memory.limit_in_bytes": str(300 * 2**20)}),
    ],
)
def test_memory_respects_cgroup_limit(create_cgroups, membership, files):
    create_cgroups(membership, files)
    assert resources.get_memory_mb() == 300
