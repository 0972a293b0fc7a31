// BYTE_STREAM_SPLIT, which stores the first bytes of all values, then their second, and so on.
//   1. interleave_streams  has each block write a tile of a page's PLAIN values.
//   2. adopt_interleaved   then points the page at them, when no block needs the old address.
#include "parquet/read/addressing.cuh"

struct Job : Page {
  u8* target;
  u64 most_values;
  u64 width;
  u64 first_tile;
};

// Only the page's size tells how long a stream is, so bytes to spare make the values uncertain.
__device__ inline u32 fault_of(const Job& job, const Values& values) {
  const u32 width = job.width, stream_bytes = values.size / width;
  if (stream_bytes < values.count) return TOO_FEW_VALUES;
  return values.size % width || stream_bytes > job.most_values ? BAD_LENGTH : 0;
}

extern "C" __global__ void __launch_bounds__(BLOCK)
    interleave_streams(const Job* jobs, u32 job_count) {
  const Job job = jobs[job_of_tile(jobs, job_count)];
  const Values values = *job.values;
  if (!values.is_sound || fault_of(job, values)) return;
  const u32 width = job.width, stream_bytes = values.size / width;
  const u32 begin = (blockIdx.x - job.first_tile) * SPLIT_TILE_BYTES;
  const u32 end = least(begin + SPLIT_TILE_BYTES, values.count * width);
  for (u32 at = begin + threadIdx.x * sizeof(uint4); at < end; at += BLOCK * sizeof(uint4)) {
    u32 value = at / width, stream = at % width, words[4] = {};
#pragma unroll
    for (u32 k = 0; k < sizeof(uint4); ++k) {
      // Past the last value, this reads at most 16 bytes past the page.
      words[k / 4] |= u32(values.data[stream * stream_bytes + value]) << k % 4 * 8;
      if (++stream == width) stream = 0, ++value;
    }
    *reinterpret_cast<uint4*>(job.target + at) = {words[0], words[1], words[2], words[3]};
  }
}

extern "C" __global__ void adopt_interleaved(const Job* jobs, u32 job_count) {
  if (global_thread() >= job_count) return;
  const Job job = jobs[global_thread()];
  const Values values = *job.values;
  if (!values.is_sound || !values.count) return;
  if (const u32 fault = fault_of(job, values)) return job.refuse(fault);
  job.values->data = job.target;
  job.values->size = values.count * job.width;
}
