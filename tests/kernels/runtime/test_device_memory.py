import subprocess
import sys
import time
import weakref

import numpy as np
import pytest

import tailrace
from tailrace.kernels.runtime import staging
from tailrace.kernels.runtime.backends import find_gpus

VALUES = np.arange(5000, dtype=np.int32)


@pytest.mark.parametrize("nbytes", [0, 1, 5 * staging.PIECE_BYTES + 3])
def test_upload_round_trips(device, nbytes):
    data = np.random.default_rng(1).integers(0, 256, nbytes, np.uint8)[::-1]
    np.testing.assert_array_equal(device.download(device.upload(data)), data)


def test_upload_leaves_what_is_on_the_device(device, double_up):
    x = device.upload(VALUES)
    assert device.upload(x) is x
    strided = device.upload(x[::2])
    double_up(strided)
    np.testing.assert_array_equal(device.download(strided), 2 * VALUES[::2])
    np.testing.assert_array_equal(device.download(x), VALUES)


@pytest.mark.gpu
def test_a_torch_tensor_is_used_in_place():
    tensor = pytest.importorskip("torch").ones(4, device="cuda")
    device = tailrace.device("cuda")
    device.memset(device.upload(tensor), 0)
    assert tensor.tolist() == [0] * 4


@pytest.mark.parametrize("space", ["pinned", "registered", "host"])
def test_copies_through_each_kind_of_host_memory(device, double_up, space):
    own = VALUES.copy()
    host = {
        "pinned": lambda: device.pinned(5000, np.int32),
        "registered": lambda: device.register(own),
    }
    host = host.get(space, VALUES.copy)()
    host[:] = VALUES
    x, y = device.empty(5000, np.int32), device.empty(5000, np.int32)
    device.copy_async(x, host)
    double_up(x)
    device.copy_async(y, x)
    device.memset(y[:2], 0xFF)
    device.copy(host, y)
    np.testing.assert_array_equal(own if space == "registered" else host, [-1, -1, *2 * VALUES[2:]])
    assert device.locate(host).space == ("host" if space == "host" else "pinned")


def test_registration_ends_with_its_view(device):
    own = VALUES.copy()
    view = device.register(own)[10:]
    assert device.locate(own) == ("pinned", own.ctypes.data, own.nbytes)
    with pytest.raises(tailrace.TailraceError, match="already"):
        device.register(own)
    del view
    assert device.locate(own) == ("host", None, None)


def test_held_arrays_are_let_go_without_a_wait(device, double_up):
    x = device.upload(VALUES)
    double_up(x, stream=device.stream())
    gone, deadline = weakref.ref(x), time.monotonic() + 60
    del x
    while gone() is not None and time.monotonic() < deadline:
        time.sleep(0.01)
    assert gone() is None


def test_a_graph_keeps_its_registrations(device):
    own, x = VALUES.copy(), device.empty(5000, np.int32)
    view = device.register(own)
    with device.capture() as graph:
        device.copy_async(x, own)
    del view
    assert device.locate(own).space == "pinned"
    graph.replay()
    np.testing.assert_array_equal(device.download(x), VALUES)


def test_an_array_from_another_stream_outlives_its_launch(device, double_up, linger):
    stream = device.stream(independent=True)
    with stream:
        x = device.upload(VALUES)
    device.current_stream().wait(stream)
    linger()
    double_up(x)
    del x
    with stream:
        reused = device.upload(VALUES)
    device.current_stream().wait(stream)
    np.testing.assert_array_equal(device.download(reused), VALUES)


def test_a_pointer_is_located_within_its_allocation(device):
    x = device.empty(1 << 20)
    space, start, nbytes = device.locate(device.address(x) + 1000)
    assert device.locate(x[5:]) == (space, start, nbytes)
    assert space == "device"
    assert start <= device.address(x) <= start + nbytes - x.nbytes


def test_queued_work_keeps_its_arrays_until_it_has_run(device, double_up, linger):
    stream, out = device.stream(independent=True), device.zeros(5000, np.int32)
    source = device.pinned(5000, np.int32)
    source[:] = VALUES
    between, gone = device.empty(5000, np.int32), weakref.ref(source)
    device.synchronize()
    linger(stream)
    device.copy_async(between, source, stream)
    double_up(between, stream=stream)
    device.copy_async(out, between, stream)
    del source, between
    # The pools would hand out the same memory again.
    device.pinned(5000, np.int32)[:] = -1
    reused = device.zeros(5000, np.int32)
    stream.synchronize()
    np.testing.assert_array_equal(device.download(out), 2 * VALUES)
    assert not device.download(reused).any()
    assert gone() is None


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda d, x: d.empty(1 << 50), "cannot allocate"),
        (lambda d, x: d.empty(-1), "no array has the shape"),
        (lambda d, x: d.pinned(3, object), "dtype object cannot"),
        (lambda d, x: d.copy(x, VALUES), r"target is int32\[8\] and the source int32\[5000\]"),
        (lambda d, x: d.copy(x[:4], x[::2]), "C-contiguous"),
        (lambda d, x: d.copy(x[:4], x[2:6]), "overlap"),
        (lambda d, x: d.copy(np.frombuffer(bytes(32), np.int32), x), "read-only"),
        (lambda d, x: d.copy(x, [0] * 8), "source must be a host or device array"),
        (lambda d, x: d.memset(x, 256), "from 0 to 255"),
        (lambda d, x: d.memset(x[::2]), "not contiguous"),
        (lambda d, x: d.register(VALUES[::2]), "C-contiguous"),
    ],
)
def test_a_mistake_is_named(device, mistake, message):
    with pytest.raises(tailrace.TailraceError, match=message):
        mistake(device, device.zeros(8, np.int32))


def test_peer_access():
    if find_gpus().visible < 2:
        pytest.skip("peer access needs two GPUs")
    first, second = tailrace.device("cuda", 0), tailrace.device("cuda", 1)
    if not first.can_access(second):
        pytest.skip("these two GPUs have no peer access")
    kernel = first.compile("__global__ void f(int* x) { x[threadIdx.x] *= 2; }").kernel("f")
    x = second.upload(VALUES[:8])
    second.synchronize()
    with pytest.raises(tailrace.TailraceError, match="is on GPU 1"):
        kernel.launch(x, grid=1, block=8)
    first.enable_peer_access(second)
    kernel.launch(x, grid=1, block=8)
    first.synchronize()
    np.testing.assert_array_equal(first.download(first.upload(x)), 2 * VALUES[:8])


def test_a_forked_process_stages_its_own_uploads():
    script = """if True:
        import os, numpy, tailrace
        device, data = tailrace.device("emulate"), numpy.arange(1 << 20)
        device.upload(data)
        child = os.fork()
        is_same = (device.download(device.upload(data + child)) == data + child).all()
        os._exit(not is_same or (child and os.waitpid(child, 0)[1] != 0))
    """
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


def test_signals_do_not_disturb_an_upload():
    script = """if True:
        import signal, numpy, tailrace
        device, data = tailrace.device("emulate"), numpy.arange(1 << 22)
        device.upload(data)
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
        is_same = all((device.upload(data) == data).all() for _ in range(5))
        signal.setitimer(signal.ITIMER_REAL, 0)
        assert is_same
    """
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
