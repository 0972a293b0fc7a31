import threading

import numpy as np
import pytest

import tailrace

SOURCE = r"""
#include <cooperative_groups.h>

struct Line { double slope; int offset; };

extern "C" __global__ void affine(double* x, char sign, Line line, const double* extra, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) x[i] = sign * (line.slope * x[i] + line.offset) + (extra ? *extra : 0);
}

extern "C" __global__ void add(long long* x, long long amount) {
  atomicAdd((unsigned long long*)x, (unsigned long long)amount);
}

extern "C" __global__ void reverse(int* x, int n) {
  extern __shared__ int tile[];
  for (int i = threadIdx.x; i < n; i += blockDim.x) tile[i] = x[i];
  __syncthreads();
  for (int i = threadIdx.x; i < n; i += blockDim.x) x[i] = tile[n - 1 - i];
}

// Each round reads what threads far away wrote in the one before.
extern "C" __global__ void mix(unsigned* x, int rounds) {
  const auto grid = cooperative_groups::this_grid();
  const unsigned i = grid.thread_rank(), n = grid.size();
  for (int round = 0; round < rounds; ++round) {
    const unsigned mixed = 3 * x[i] + x[n - 1 - i];
    grid.sync();
    x[i] = mixed;
    grid.sync();
  }
}
"""
LINE = np.array((2.0, 5), np.dtype([("slope", "f8"), ("offset", "i4")], align=True))[()]


@pytest.fixture
def module(device):
    return device.resident(SOURCE)


@pytest.mark.parametrize("n", [0, 1, 256, 257])
def test_elements_structs_and_null_pointers(device, module, n):
    x = device.upload(np.arange(n + 1.0))
    module.kernel("affine").launch(x, np.int8(1), LINE, None, np.int32(n), elements=n)
    np.testing.assert_array_equal(device.download(x), [*(2 * np.arange(n) + 5), n])


def test_three_dimensions(device, module):
    x = device.zeros(1, np.int64)
    module.kernel("add").launch(x, np.int64(1), grid=(2, 3, 4), block=[5, 6, 7])
    assert device.download(x)[0] == 5040


def test_all_of_shared_memory(device, module):
    kernel = module.kernel("reverse")
    n = kernel.max_shared // 4
    assert 4 * n > 48 << 10
    x = device.upload(np.arange(n, dtype=np.int32))
    kernel.launch(x, np.int32(n), grid=1, block=256, shared=4 * n)
    np.testing.assert_array_equal(device.download(x), np.arange(n)[::-1])
    assert kernel.occupancy(256, 4 * n).blocks_per_multiprocessor == 1


def test_a_grid_wide_sync(device, module):
    kernel = module.kernel("mix")
    blocks = kernel.occupancy(128).blocks
    expected = np.random.default_rng(0).integers(0, 2**32, 128 * blocks, np.uint32)
    x = device.upload(expected)
    kernel.launch(x, np.int32(9), grid=blocks, block=128, cooperative=True)
    for _ in range(9):
        expected = 3 * expected + expected[::-1]
    np.testing.assert_array_equal(device.download(x), expected)
    with pytest.raises(tailrace.TailraceError, match=f"at most {blocks} such blocks"):
        kernel.launch(x, np.int32(9), grid=blocks + 1, block=128, cooperative=True)


def test_a_prepared_launch_is_reused_from_many_threads(device, module):
    totals = device.zeros(5, np.int64)
    add = module.kernel("add").prepare(totals[:1], np.int64(1), grid=1, block=1)

    def work(k):
        for _ in range(200):
            add()
            add(totals[k:], np.int64(k))

    threads = [threading.Thread(target=work, args=[k]) for k in range(1, 5)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert device.download(totals).tolist() == [800, 200, 400, 600, 800]
    with pytest.raises(tailrace.TailraceError, match="takes 2 arguments; got 1"):
        add(totals)


ONE = {"grid": 1, "block": 1}


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (lambda x: (x, 3), ONE, "argument 1 .* is a int; pass .* NumPy scalar"),
        (lambda x: (x, np.array((5,), [("n", ">i4")])[()]), ONE, "cannot go to a device"),
        (lambda x: (x,), ONE, "takes 2 arguments; got 1"),
        (
            lambda x: (x, np.int64(3)),
            ONE,
            "argument 1 .* must have 4 bytes; got int64, which has 8",
        ),
        (lambda x: (x, x), ONE, "must have 4 bytes; got a pointer"),
        (lambda x: (x[::2], np.int32(1)), ONE, "argument 0 .* not contiguous"),
        (None, {"grid": 0, "block": 1}, "grid must be"),
        (None, {"grid": (1, 65536), "block": 1}, "grid can be at most"),
        (None, {"grid": 1, "block": (1, 1, 65)}, "block can be at most"),
        (None, {"grid": 1, "block": (64, 32)}, "at most 1024 threads"),
        (None, {"grid": 1}, "grid and block; or elements"),
        (None, {"elements": 1, **ONE}, "grid and block; or elements"),
        (None, {"elements": -1}, "elements must be"),
        (None, {"shared": 1 << 20, **ONE}, "shared, for kernel reverse, must be"),
        (None, {"stream": 0.5, **ONE}, "stream must be"),
    ],
)
def test_a_bad_launch_is_refused(device, module, arguments, options, message):
    x = device.zeros(8, np.int32)
    with pytest.raises(tailrace.TailraceError, match=message):
        module.kernel("reverse").launch(
            *(arguments(x) if arguments else (x, np.int32(0))), **options
        )
    assert not device.fault()


@pytest.mark.gpu
def test_a_gpu_refuses_host_arrays_and_blocks_beyond_launch_bounds():
    device = tailrace.device("cuda")
    source = "__global__ void __launch_bounds__(64) f(int* x) { atomicAdd(x, 1); }"
    kernel, x = device.compile(source).kernel("f"), device.zeros(1, np.int32)
    with pytest.raises(tailrace.TailraceError, match="is in host memory"):
        kernel.launch(np.zeros(1, np.int32), **ONE)
    with pytest.raises(tailrace.TailraceError, match="at most 64 threads"):
        kernel.launch(x, grid=1, block=65)
    kernel.launch(x, elements=65)
    assert device.download(x)[0] == 128


@pytest.mark.gpu
def test_a_bad_tensor_map_is_refused(monkeypatch):
    device = tailrace.device("cuda")
    matrix = device.zeros((32, 32), np.float32)
    monkeypatch.setattr(device, "compute_capability", (9, 0))
    for array, box, swizzle, message in [
        (matrix[:, 1:], (4, 4), 0, "multiple of 16 bytes; the strides"),
        (matrix, (4,), 0, "for each of 2 axes"),
        (matrix, (4, 3), 0, "they are 12"),
        (matrix, (4, 16), 32, "they are 64"),
        (np.zeros((4, 4)), (4, 4), 0, "an array on this device"),
    ]:
        with pytest.raises(tailrace.TailraceError, match=message):
            device.tensor_map(array, box, swizzle)
    monkeypatch.setattr(device, "compute_capability", (8, 0))
    with pytest.raises(tailrace.TailraceError, match=r"need compute capability 9\.0.* has 8\.0"):
        device.tensor_map(matrix, (4, 4))
