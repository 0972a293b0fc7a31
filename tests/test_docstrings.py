"""Every public call has an example in its docstring, and the examples give what they show."""

import doctest
import inspect

import matplotlib
import numpy as np
import pytest
from support.manual import code_blocks

import tailrace
from tailrace.kernels.runtime.launch import Kernel, PreparedLaunch
from tailrace.kernels.runtime.modules import Module
from tailrace.kernels.runtime.streams import Event, Graph, Stream, Timer
from tailrace.kernels.runtime.tracing import Trace

# These classes also have methods that only Tailrace calls, so their public ones are listed.
MEMBERS = {
    tailrace.Table: "schema column_names __getitem__ to_arrow to_pandas write to_cudf",
    tailrace.Column: "null_count to_arrow fill_null",
    tailrace.Device: """
        describe can_access enable_peer_access compile load constant tensor_map stream synchronize
        timer capture trace using library empty zeros pinned register upload download copy
        copy_async memset locate current_stream""",
}
# Users reach these through a device, and their examples continue from the one of `Device`.
RUNTIME_MEMBERS = {
    Module: "kernel symbol",
    Kernel: "launch prepare occupancy",
    PreparedLaunch: "__call__",
    Stream: "record wait synchronize when_drained drained",
    Event: "synchronize is_done seconds_since",
    Timer: "seconds",
    Graph: "replay",
    Trace: "launches",
}


def public_members(kind):
    if kind in MEMBERS:
        return MEMBERS[kind].split()
    if not inspect.isclass(kind) or issubclass(kind, Exception):
        return []
    names = [name for name in dir(kind) if not name.startswith("_") or name == "__arrow_c_stream__"]
    return [name for name in names if getattr(kind, name) is not None]  # None is a field's default.


def public_calls():
    """Yields each one's name, then the object whose example comes before its own, then itself."""
    for name in tailrace.__all__:
        yield name, None, (exported := getattr(tailrace, name))
        for member in public_members(exported):
            yield f"{name}.{member}", exported, getattr(exported, member)
    for kind, members in RUNTIME_MEMBERS.items():
        for member in members.split():
            yield f"{kind.__name__}.{member}", tailrace.Device, getattr(kind, member)


CALLS = {name: (owner, call) for name, owner, call in public_calls()}


def check(text, names):
    examples, failures = doctest.DocTestParser().get_doctest(text, names, "it", None, 0), []
    doctest.DocTestRunner(verbose=False).run(examples, out=failures.append)
    assert not failures, "".join(failures)


def test_every_public_call_has_an_example():
    assert [name for name, (_, call) in CALLS.items() if ">>> " not in (call.__doc__ or "")] == []


@pytest.mark.parametrize("name", CALLS)
def test_example(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("Agg")
    text = "\n\n".join(inspect.getdoc(each) for each in CALLS[name] if each is not None)
    check(text, {"tailrace": tailrace, "np": np, "__name__": "__main__"})


def test_the_examples_of_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in code_blocks("python.md", "python"):
        if not block.startswith("# Needs PyTorch."):
            exec(block, names)
    (session,) = code_blocks("python.md", "pycon")
    check(session, names)
