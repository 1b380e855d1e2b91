"""How many cores this process may use, which several defaults follow."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *_quotas()])


def default_threads(devices: int = 1) -> int:
    """For each actor. The engine and the vocoder run at the same time, and their pools must not fight over cores."""
    return max(1, min(4, usable_cores() // (2 * devices)))


def _quotas() -> Iterator[int]:
    """As `docker run --cpus`, Kubernetes and systemd set them. The kernel still shows every core of the host."""
    groups = [Path()]
    with suppress(OSError):
        own = Path(OWN_CGROUPS.read_text().rpartition("::/")[2].strip())
        groups = [own, *own.parents]
    version_1 = [CGROUPS / "cpu/cpu.cfs_quota_us", CGROUPS / "cpu/cpu.cfs_period_us"]
    for files in [version_1, *([CGROUPS / group / "cpu.max"] for group in groups)]:
        with suppress(OSError, ValueError):  # no such file, or "max"
            quota_us, period_us = map(int, " ".join(file.read_text() for file in files).split())
            if quota_us > 0:
                yield math.ceil(quota_us / period_us)
