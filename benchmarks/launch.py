"""The host's time for one launch, beside CuPy's."""

import statistics
import time

import cupy
import numpy as np
from figures import Figure

SOURCE = """extern "C" __global__ void axpy(float a, const float* x, float* y, int n) {
  if (threadIdx.x < n) y[threadIdx.x] += a * x[threadIdx.x];
}"""
# Few enough that the driver's queue never fills, which would time the device instead.
LAUNCHES = 500
ROUNDS = 101


def measure(device, tables):
    x, y = device.upload(np.ones(32, np.float32)), device.zeros(32, np.float32)
    arguments = np.float32(1), x, y, np.int32(32)
    bare, kernel = cupy.RawKernel(SOURCE, "axpy"), device.compile(SOURCE).kernel("axpy")
    prepared, stream = kernel.prepare(*arguments, grid=1, block=32), device.stream()

    def traced():
        with device.trace():
            for _ in range(LAUNCHES):
                prepared()

    def repeated(launch):
        def run():
            for _ in range(LAUNCHES):
                launch()

        return run

    with device.capture() as graph:
        repeated(prepared)()
    contenders = {
        "CuPy's RawKernel": repeated(lambda: bare((1,), (32,), arguments)),
        "prepared": repeated(lambda: prepared()),
        "prepared, with new arguments": repeated(lambda: prepared(*arguments)),
        "prepared, on another stream": repeated(lambda: prepared(stream=stream)),
        "launch()": repeated(lambda: kernel.launch(*arguments, grid=1, block=32)),
        "prepared, traced": traced,
        f"in a graph of {LAUNCHES}": graph.replay,
    }
    times = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, run in contenders.items():
            start = time.perf_counter()
            run()
            times[name].append((time.perf_counter() - start) / LAUNCHES)
            device.download(y)
    assert (device.download(y) == ROUNDS * LAUNCHES * len(contenders)).all()
    medians = {name: statistics.median(found) for name, found in times.items()}
    for name, seconds in medians.items():
        ratio = seconds / medians["CuPy's RawKernel"]
        yield Figure("one launch", name, 1e6 * seconds, "µs", f"{ratio:.2f} of CuPy's")
