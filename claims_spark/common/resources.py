"""CPU and memory available to this process, including the cgroup limits of a container."""

import math
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")


def _iter_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield this process's cgroup and its ancestors: in the unified hierarchy (v2), and in `controller`'s (v1)."""
    lines = _CGROUP_MEMBERSHIP.read_text().splitlines() if _CGROUP_MEMBERSHIP.exists() else []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if not controllers or controller in controllers.split(","):
            group = PurePosixPath(path.lstrip("/"))
            yield from (_CGROUP_ROOT / controllers / ancestor for ancestor in (group, *group.parents))


def _read_limits(directory: Path, *file_names: str) -> list[int]:
    """Return the integers in those of `file_names` that exist. "No limit" is written `max` or -1, and is omitted."""
    files = [directory / name for name in file_names]
    return [int(word) for file in files if file.exists() for word in file.read_text().split() if word.isdigit()]


@cache
def _get_cpu_quotas() -> list[int]:
    """Return each enclosing cgroup's CPU quota, in cores."""
    names = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    limits = [_read_limits(directory, *names) for directory in _iter_cgroup_directories("cpu")]
    return [math.ceil(quota / period) for quota, period in (limit for limit in limits if len(limit) == 2)]


def count_cores() -> int:
    schedulable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([schedulable, *_get_cpu_quotas()])


def get_memory_mb() -> int:
    """Return the memory that this process may use, in MiB."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for directory in _iter_cgroup_directories("memory"):
        limits += _read_limits(directory, "memory.max", "memory.limit_in_bytes")
    return min(limits) // 2**20
