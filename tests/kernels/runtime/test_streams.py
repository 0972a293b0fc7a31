"""Streams, graphs, libraries and tracing."""

import asyncio
import contextlib
import gc
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from support.manual import code_blocks

import tailrace
from tailrace.kernels.runtime.streams import Stream

VALUES = np.arange(3000, dtype=np.int32)


def test_streams_wait_for_streams_and_events(device, double_up, linger):
    x, y = device.upload(VALUES), device.zeros(3000, np.int32)
    first, second, third = (device.stream(priority, independent=True) for priority in (0, -1, 0))
    first.wait(device.current_stream())
    linger(first)
    double_up(x, stream=first)
    second.wait(first.record())
    device.copy_async(y, x, second)
    third.wait(second)
    with third:
        assert device.current_stream() is third
        double_up(y)
        np.testing.assert_array_equal(device.download(y), 4 * VALUES)
    assert device.current_stream() is not third


def test_a_stream_is_ordered_with_the_default_one(device, double_up, linger):
    x, stream = device.upload(VALUES), device.stream()
    linger(stream)
    double_up(x, stream=stream)
    np.testing.assert_array_equal(device.download(x), 2 * VALUES)


@pytest.mark.gpu
def test_streams_are_pooled_and_have_their_priorities():
    from cuda.bindings import driver

    device = tailrace.device("cuda")
    held, dropped = device.stream(-2), device.stream(-2).ptr
    assert device.stream(-2).ptr == dropped != held.ptr
    assert driver.cuStreamGetPriority(held.ptr)[1] == -2


def test_callbacks_and_awaiting_follow_the_work(device, double_up, linger):
    x, host, stream = device.upload(VALUES), device.pinned(3000, np.int32), device.stream()

    def queue():
        linger(stream)
        double_up(x, stream=stream)
        device.copy_async(host, x, stream)

    async def awaited():
        queue()
        await stream.drained()
        return host[-1]

    queue()
    assert stream.when_drained(lambda: host[-1]).result() == 2 * 2999
    assert asyncio.run(awaited()) == 4 * 2999


def test_a_timer_measures_the_device(device, linger):
    with device.timer() as timer:
        linger()
    assert timer.seconds > (0.19 if device.backend == "cuda" else 0)
    stream = device.current_stream()
    with pytest.raises(tailrace.TailraceError, match="timing=True"):
        stream.record().seconds_since(stream.record())


def test_a_graph_replays_with_new_data(device, double_up):
    host, result = device.pinned(3000, np.int32), device.pinned(3000, np.int32)
    result[:] = 0
    with device.capture() as graph:
        x = device.empty(3000, np.int32)
        device.copy_async(x, host)
        double_up(x)
        device.compile("__global__ void mark(int* x) { *x = -7; }").kernel("mark").launch(
            x, grid=1, block=1
        )
        device.memset(x[1:2], 0)
        device.copy_async(result, x)
    del x
    gc.collect()
    device.release_memory()
    assert not result.any()
    for factor, stream in (1, device.current_stream()), (3, device.stream()):
        host[:] = factor * VALUES
        graph.replay(stream)
        stream.synchronize()
        np.testing.assert_array_equal(result, [-7, 0, *2 * factor * VALUES[2:]])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda d, x: d.download(x), "a download cannot"),
        (lambda d, x: d.upload(VALUES), "an upload cannot"),
        (lambda d, x: d.synchronize(), "a wait cannot"),
        (lambda d, x: d.copy_async(x, VALUES), "pinned or registered"),
        (lambda d, x: d.memset(x, 0, d.stream()), "current stream alone"),
        (lambda d, x: d.capture().__enter__(), "another capture"),
    ],
)
def test_a_failed_capture_leaves_the_device_usable(device, double_up, mistake, message):
    x = device.upload(VALUES)

    def capture():
        with device.capture() as graph:
            graphs.append(graph)
            double_up(x)
            mistake(device, x)

    graphs = []
    with pytest.raises(tailrace.TailraceError, match=message):
        capture()
    with pytest.raises(tailrace.TailraceError, match="ended well"):
        graphs[0].replay()
    double_up(x)
    np.testing.assert_array_equal(device.download(x), 2 * VALUES)


def test_libraries_run_on_our_streams_and_are_traced(device, linger, write):
    a, stream = np.random.default_rng(0).normal(size=(64, 64)), device.stream(independent=True)
    host, x = device.pinned(a.shape, a.dtype), device.zeros(a.shape, a.dtype)
    host[:] = a
    words = [f"{k} bottles of {k * k}" for k in range(5000)]
    path = write({"words": words}, compact=True)
    with device.trace() as trace:
        for name, work in ("gemm", lambda xp: xp.matmul(x, x)), ("fft", lambda xp: xp.fft.fft(x)):
            for _ in range(2):  # the first loads the library, which takes longer than the wait
                device.memset(x, 0, stream)
                linger(stream)
                device.copy_async(x, host, stream)
                with device.library(name, a.size, stream) as xp:
                    found = work(xp)
            stream.synchronize()
            expected = a @ a if name == "gemm" else np.fft.fft(a)
            np.testing.assert_allclose(device.download(found), expected, atol=1e-12)
        assert tailrace.read(path, backend=device.backend).to_arrow()["words"].to_pylist() == words
    traced = {launch.name: launch for launch in trace.launches}
    assert all(traced[name].seconds > 0 for name in ("gemm", "fft", "decode_sequences"))
    assert traced["gemm"].length == a.size


def test_tracing_waits_only_when_it_is_read(device, double_up, linger):
    x = device.upload(VALUES)
    double_up(x)
    with device.trace() as trace:
        linger()
        double_up(x)
        is_done = device.current_stream().record().is_done()
    double_up(x)
    assert is_done == (device.backend == "emulate")
    assert [launch[:2] for launch in trace.launches] == [("linger", 1), ("double_up", 3000)]
    assert trace.launches[0].seconds > (0.19 if device.backend == "cuda" else 0)
    np.testing.assert_array_equal(device.download(x), 8 * VALUES)


@pytest.mark.gpu
def test_tracing_opens_an_nvtx_range_for_each_launch(monkeypatch):
    device, calls = tailrace.device("cuda"), []
    monkeypatch.setattr("cupy.cuda.nvtx.RangePush", calls.append)
    monkeypatch.setattr("cupy.cuda.nvtx.RangePop", lambda: calls.append(None))
    launch = device.compile("__global__ void idle() {}").kernel("idle").prepare(elements=1)
    launch()
    with device.trace():
        launch()
    assert calls == ["idle", None]


def test_a_strategy_brackets_our_own_launches_too(device, double_up):
    seen, x = [], device.upload(VALUES)

    @contextlib.contextmanager
    def strategy(name, length, stream):
        yield
        stream.synchronize()
        seen.append(name)

    with device.using(strategy):
        double_up(x)
        tailrace.moments(np.array([[0.0, 1, 0, 1, 0, 0]]), backend=device.backend)
    assert seen[:2] == ["double_up", "easy_cells"]


def test_frequent_waits_leave_no_backlog_of_releases(device):
    """Each release takes 10 ms, and a process does not end until all have run."""
    stream, due = device.stream(), []
    vars(stream)["_releaser"] = SimpleNamespace(submit=due.append)
    for _ in range(100):
        Stream.hold(stream, [])  # the emulator's own method holds nothing
        stream.synchronize()
    Stream.hold(stream, last := np.zeros(1))
    last, (release,) = weakref.ref(last), due
    assert last() is not None
    release()
    assert last() is None
    Stream.hold(stream, [])
    assert len(due) == 2


def test_the_manuals_python(device):
    names, has_tma = {}, (device.compute_capability or (0, 0)) >= (9, 0)
    for block in code_blocks("device.md", "python"):
        if has_tma or "Needs Hopper" not in block:
            exec(block.replace('device("cuda")', f"device({device.backend!r})"), names)
    assert ("graph" in names, "tiles" in names) == (True, has_tma)
