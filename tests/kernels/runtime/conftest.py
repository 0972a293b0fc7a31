import numpy as np
import pytest

SOURCE = """
extern "C" __global__ void double_up(int* x, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) x[i] *= 2;
}

extern "C" __global__ void linger(unsigned long long nanoseconds) {
#ifdef __CUDA_ARCH__
  unsigned long long start, now;
  asm volatile("mov.u64 %0, %globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %globaltimer;" : "=l"(now));
  while (now - start < nanoseconds);
#endif
}
"""


@pytest.fixture
def double_up(device):
    kernel = device.resident(SOURCE).kernel("double_up")
    return lambda x, **options: kernel.launch(x, np.int32(x.size), elements=x.size, **options)


@pytest.fixture
def linger(device):
    """Keeps a GPU's stream busy, so that what follows it cannot be right by luck."""
    kernel = device.resident(SOURCE).kernel("linger")
    return lambda stream=None: kernel.launch(np.uint64(200_000_000), grid=1, block=1, stream=stream)
