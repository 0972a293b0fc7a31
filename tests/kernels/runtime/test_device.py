"""With the other files here, one contract for both devices. This has the language itself."""

import json
import subprocess

import numpy as np
import pytest

import tailrace
from tailrace.kernels.runtime.backends import find_gpus

SOURCE = r"""
extern "C" __global__ void scale(float* x, int n, float factor) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) x[i] *= factor;
}

extern "C" __global__ void reverse(int* x) {
  extern __shared__ int tile[];
  tile[threadIdx.x] = x[blockIdx.x * blockDim.x + threadIdx.x];
  __syncthreads();
  x[blockIdx.x * blockDim.x + threadIdx.x] = tile[blockDim.x - 1 - threadIdx.x];
}

extern "C" __global__ void total(const double* x, double* sum, unsigned* positive) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  const unsigned votes = __ballot_sync(~0u, x[i] > 0);
  double partial = x[i];
  for (int distance = 16; distance; distance /= 2)
    partial += __shfl_down_sync(~0u, partial, distance);
  if (threadIdx.x % 32) return;
  atomicAdd(sum, partial);
  positive[i / 32] = votes;
}

extern "C" __global__ void coordinates(int* out) {
  const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  out[y * gridDim.x * blockDim.x + x] = 100 * y + x;
}
"""


@pytest.fixture
def module(device):
    return device.compile(SOURCE)


def test_a_device_is_built_once_and_describes_itself(device):
    assert tailrace.device(device.backend, ordinal=0) is device
    found = device.describe()
    assert json.loads(json.dumps(found)) == found
    assert 0 < found["free_memory"] <= found["total_memory"]
    source = 'extern "C" __global__ void f(int* x) { atomicAdd(x, warpSize); }'
    x, threads = device.zeros(1, np.int32), found["limits"]["threads_per_block"]
    device.compile(source).kernel("f").launch(x, grid=1, block=threads)
    assert device.download(x)[0] == threads * found["limits"]["warp_size"]


@pytest.mark.gpu
def test_the_description_is_nvidia_smis():
    found = tailrace.device("cuda").describe()
    query = (
        "nvidia-smi",
        "--query-gpu=name,compute_cap",
        "--format=csv,noheader",
        "-i",
        found["uuid"],
    )
    expected = "{}, {}.{}".format(found["name"], *found["compute_capability"])
    assert subprocess.check_output(query, text=True).strip() == expected


def test_launch_keeps_float32_denormals(device, module):
    values = np.r_[np.arange(999), 1e-40].astype(np.float32)
    x = device.upload(values)
    module.kernel("scale").launch(x, np.int32(1000), np.float32(0.5), grid=4, block=256)
    assert device.download(x).tobytes() == (values * np.float32(0.5)).tobytes()


def test_shared_memory_and_barriers(device, module):
    values = np.arange(3 * 96, dtype=np.int32).reshape(3, 96)
    x = device.upload(values)
    module.kernel("reverse").launch(x, grid=3, block=96, shared=96 * 4)
    np.testing.assert_array_equal(device.download(x), values[:, ::-1])


def test_shuffles_ballots_and_atomics(device, module):
    values = np.random.default_rng(0).integers(-99, 99, 512).astype(np.float64)
    total, positive = device.zeros(1, np.float64), device.empty(16, np.uint32)
    module.kernel("total").launch(device.upload(values), total, positive, grid=4, block=128)
    assert device.download(total)[0] == values.sum()
    expected = np.packbits(values > 0, bitorder="little")
    assert device.download(positive).tobytes() == expected.tobytes()


def test_two_dimensional_geometry(device, module):
    out = device.empty((6, 8), np.int32)
    module.kernel("coordinates").launch(out, grid=(2, 3), block=(4, 2))
    np.testing.assert_array_equal(device.download(out), 100 * np.arange(6)[:, None] + np.arange(8))


def test_emulate_reports_a_deadlock_and_carries_on():
    device = tailrace.device("emulate")
    source = """extern "C" __global__ void stuck() {
      if (threadIdx.x) __syncthreads(); else __syncwarp();
    }"""
    with pytest.raises(tailrace.TailraceError, match="never complete"):
        device.compile(source).kernel("stuck").launch(grid=1, block=32)
    test_shared_memory_and_barriers(device, device.compile(SOURCE))


def test_emulate_reports_a_division_by_zero_and_carries_on():
    device = tailrace.device("emulate")
    kernel = device.compile("__global__ void f(int* x) { x[0] /= x[1]; }").kernel("f")
    for _ in range(2):
        with pytest.raises(tailrace.TailraceError, match="divided an integer by zero"):
            kernel.launch(np.int32([6, 0]), elements=1, block=1)
    kernel.launch(x := np.int32([6, 3]), elements=1, block=1)
    assert x[0] == 2


@pytest.mark.skipif(find_gpus().visible > 0, reason="needs a machine with no GPU")
def test_cuda_without_a_gpu_says_what_is_missing():
    with pytest.raises(tailrace.TailraceError, match=r"unavailable: .*(driver|CuPy|GPU)"):
        tailrace.device("cuda")
