import os
import subprocess
import sys

import pytest

from tailrace.kernels.runtime.compile.cache import cached_binary


class CountingCompiler:
    def __init__(self, identity="compiler 1 sm_90"):
        self.identity = identity
        self.calls = 0

    def compile(self, source, options):
        self.calls += 1
        return f"{self.identity}|{source}|{options}".encode()


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TAILRACE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_the_key_is_source_options_and_compiler():
    requests = [
        ("1 sm_90", "a", ()),
        ("1 sm_90", "b", ()),
        ("1 sm_90", "a", ("-DX",)),
        ("1 sm_80", "a", ()),
        ("2 sm_90", "a", ()),
    ]
    for expected_calls in (1, 0):
        for identity, source, options in requests:
            compiler = CountingCompiler(identity)
            binary = cached_binary(compiler, source, options)
            assert binary == f"{identity}|{source}|{options}".encode()
            assert compiler.calls == expected_calls


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"?", lambda b: b"?" + b[1:]]
)
def test_a_damaged_entry_is_replaced(cache, damage):
    compiler = CountingCompiler()
    binary = cached_binary(compiler, "a")
    (entry,) = cache.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cached_binary(compiler, "a") == cached_binary(compiler, "a") == binary
    assert compiler.calls == 2


def test_an_unwritable_cache_only_warns(cache, caplog):
    cache.write_text("a file where the folder should be")
    assert cached_binary(CountingCompiler("c"), "a") == b"c|a|()"
    assert "TAILRACE_CACHE_DIR" in caplog.text


def test_racing_processes_all_get_a_working_kernel(cache, kernel_backend):
    script = f"""
import numpy as np, tailrace
device = tailrace.device({kernel_backend!r})
x = device.zeros(1, np.int32)
module = device.compile('extern "C" __global__ void f(int* x) {{ *x = 42; }}')
module.kernel("f").launch(x, grid=1, block=1)
print(device.download(x)[0])
"""
    command = [sys.executable, "-c", script]
    racers = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(4)]
    assert [racer.communicate()[0] for racer in racers] == ["42\n"] * 4
    written = {entry.name: entry.stat().st_mtime_ns for entry in os.scandir(cache)}
    assert written
    assert all(name.endswith(".kernel") for name in written)
    assert subprocess.check_output(command, text=True) == "42\n"
    assert {entry.name: entry.stat().st_mtime_ns for entry in os.scandir(cache)} == written
