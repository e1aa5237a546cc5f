"""How many threads this process may usefully run."""

import math
import os


def _words(*path: str) -> list[str]:
    try:
        with open(os.path.join(*path), "rb") as file:
            return os.fsdecode(file.read()).split()
    except OSError:
        return []


def cgroup_quota(root: str = "/sys/fs/cgroup", membership: str = "/proc/self/cgroup") -> float:
    """The cores' worth of time allowed by this process's control groups and their ancestors."""
    # A container often sees its own group mounted as the root, whatever the membership says.
    groups = {""}
    for line in _words(membership):
        controllers, _, group = line.partition(":")[2].partition(":")
        if not controllers or "cpu" in controllers.split(","):
            names = group.strip("/").split("/")
            groups.update("/".join(names[: depth + 1]) for depth in range(len(names)))
    quota = math.inf
    for group in groups:
        limit = _words(root, group, "cpu.max") or [
            *_words(root, "cpu", group, "cpu.cfs_quota_us"),
            *_words(root, "cpu", group, "cpu.cfs_period_us"),
        ]
        if len(limit) == 2 and limit[0].isdecimal():  # No limit is spelled "max" or -1.
            quota = min(quota, int(limit[0]) / int(limit[1]))
    return quota


def default_thread_count() -> int:
    """The cores that this process may run on, capped by its quota and by the environment."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cores or 1, cgroup_quota()]
    for name in "MKL_NUM_THREADS", "OMP_NUM_THREADS":  # As in PyTorch, the first that is set wins.
        # OpenMP allows a list, with one entry for each level of nesting.
        requested = os.environ.get(name, "").partition(",")[0].strip()
        if requested.isdecimal() and int(requested):
            limits.append(int(requested))
            break
    return math.ceil(min(limits))
