"""How many CPU cores this process should keep busy."""

from __future__ import annotations

import functools
import math
import os
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")

_share: int | None = None


class Allowance(NamedTuple):
    """The CPU time that a process may use. Others on its machine may be allowed the same."""

    machine: str
    cores: frozenset[int]  # the cores that the process may run on
    group: str = ""  # the control group with the tightest quota, if any has one
    quota: float = math.inf  # that group's quota, in cores


def usable_cores() -> int:
    if _share:
        return _share
    cores, quota = len(os.sched_getaffinity(0)), _tightest_quota()[0]
    return cores if cores <= quota else math.ceil(quota)


def limit_cores(share: int) -> None:
    """Sets what `usable_cores` returns, for a worker that shares its machine with others."""
    global _share
    _share = share


def own_allowance() -> Allowance:
    quota, group = _tightest_quota()
    return Allowance(machine_identity(), frozenset(os.sched_getaffinity(0)), group, quota)


def fair_shares(allowances: Collection[Allowance]) -> dict[Allowance, int]:
    """Returns how many cores each process should use, given one allowance for each of them.

    A core is divided among those that may run on it, and a quota among those in its group.
    """
    on_core = Counter((own.machine, core) for own in allowances for core in own.cores)
    in_group = Counter((own.machine, own.group) for own in allowances)

    def share(own: Allowance) -> int:
        cores = math.fsum(1 / on_core[own.machine, core] for core in own.cores)
        return max(int(min(cores, own.quota / in_group[own.machine, own.group]) + 1e-9), 1)

    return {own: share(own) for own in set(allowances)}


@functools.cache
def machine_identity() -> str:
    """Returns a name that every container on this machine shares, until the machine restarts."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text()
    except OSError:
        return os.uname().nodename


@functools.cache
def _tightest_quota() -> tuple[float, str]:
    """Returns the smallest CPU quota on this process, in cores, and a name for its control group.

    The quota of every enclosing group applies too.
    """
    found = [(math.inf, "")]
    for folder in _control_groups():
        try:
            if (folder / "cpu.max").exists():
                limit, period = (folder / "cpu.max").read_text().split()
            else:
                names = "cpu.cfs_quota_us", "cpu.cfs_period_us"
                limit, period = ((folder / name).read_text() for name in names)
            # Each container calls its own group "/", so only the inode tells two groups apart.
            if int(limit) > 0:
                found.append((int(limit) / int(period), str(folder.stat().st_ino)))
        except (OSError, ValueError):  # it is not mounted here, or its limit is "max"
            continue
    return min(found)


def _control_groups() -> Iterator[Path]:
    """The folders of this process's groups for the CPU, in version 1 or 2, and of their parents."""
    lines = _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if not controllers or "cpu" in controllers.split(","):
            own = Path(path).relative_to("/")
            yield from (_CGROUPS / controllers / group for group in (own, *own.parents))
