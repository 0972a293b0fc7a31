// Copies from pinned host memory in a kernel, so that it does not queue for the copy engine.
#include "runtime/types.cuh"

extern "C" __global__ void fetch_table(uint4* target, const uint4* source, u64 count) {
  if (global_thread() < count) target[global_thread()] = source[global_thread()];
}
