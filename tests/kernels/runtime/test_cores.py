import os

import pytest

from tailrace.kernels.runtime import cores
from tailrace.kernels.runtime.cores import Allowance, fair_shares


def on(first, stop, machine="a", **limits):
    return Allowance(machine, frozenset(range(first, stop)), **limits)


@pytest.mark.parametrize(
    ("allowances", "shares"),
    [
        ([on(0, 16)], [16]),
        ([on(0, 48)] * 4 + [on(48, 96)] * 3, [12] * 4 + [16] * 3),  # GPUs on two sockets
        ([on(0, 8), on(0, 8, "b")], [8, 8]),
        ([on(0, 8), on(0, 4)], [6, 2]),
        ([on(0, 2)] * 5, [1] * 5),
        ([on(0, 48, group="job", quota=12), on(48, 96, group="job", quota=12)], [6, 6]),
        ([on(0, 96, group="x", quota=4.5), on(0, 96, group="y", quota=8)], [4, 8]),
    ],
)
def test_processes_share_their_cores_and_their_quota(allowances, shares):
    assert list(map(fair_shares(allowances).get, allowances)) == shares


@pytest.mark.parametrize(
    ("membership", "files", "usable"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/a/b", {"a/b/cpu.max": "800000 100000", "a/cpu.max": "200000 100000"}, 2),
        ("0::/outside/the/container", {"cpu.max": "50000 100000"}, 1),
        (
            "5:memory:/x\n4:cpu,cpuacct:/x",
            {
                "cpu,cpuacct/x/cpu.cfs_quota_us": "400000",
                "cpu,cpuacct/x/cpu.cfs_period_us": "100000",
            },
            4,
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
        ("", {}, 64),
    ],
)
def test_a_control_groups_quota_counts(tmp_path, monkeypatch, membership, files, usable):
    for name, text in {**files, "own": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text and f"{text}\n")
    monkeypatch.setattr(cores, "_CGROUPS", tmp_path)
    monkeypatch.setattr(cores, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(cores, "_share", None)
    monkeypatch.setattr(cores, "_tightest_quota", cores._tightest_quota.__wrapped__)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    assert cores.usable_cores() == usable
