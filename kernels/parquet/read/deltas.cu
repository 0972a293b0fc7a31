// DELTA_BINARY_PACKED and DELTA_LENGTH_BYTE_ARRAY. A block takes a page.
#include "parquet/read/deltas.cuh"

struct Job : Page {
  u8* target;
  u64 room;  // in values
  u64 width;
};

template <typename T>
__device__ inline u32 write_integers(const Values& values, u8* target) {
  const auto store = [&](u32 first, const Batch<T>& batch) {
    if (first < values.count) reinterpret_cast<Batch<T>*>(target)[first / EACH] = batch;
  };
  return read_deltas<T>(values, 0, false, store).fault;
}

extern "C" __global__ void __launch_bounds__(BLOCK) sum_deltas(const Job* jobs) {
  const Job job = jobs[blockIdx.x];
  const Values values = values_of(job);
  if (!values.is_sound || !values.count) return;
  const u32 fault = values.count > job.room ? TOO_FEW_VALUES
                    : job.width == 4        ? write_integers<u32>(values, job.target)
                                            : write_integers<u64>(values, job.target);
  if (threadIdx.x) return;
  if (fault) return job.refuse(fault);
  job.values->data = job.target;
  job.values->size = values.count * job.width;
}

// The values' bytes follow their lengths, end to end, and stay where they are.
extern "C" __global__ void __launch_bounds__(BLOCK) sum_lengths(const Job* jobs) {
  const Job job = jobs[blockIdx.x];
  const Values values = values_of(job);
  if (!values.is_sound) return;
  u32* starts = reinterpret_cast<u32*>(job.target);
  Places places;
  RunEnd end{values.count > job.room ? TOO_FEW_VALUES : 0, 0};
  if (values.count && !end.fault) {
    end = read_deltas<u32>(values, 0, true, [&](u32 first, const Batch<u32>& lengths) {
      places.add(lengths, first, values.count, starts);
    });
  }
  if (threadIdx.x) return;
  if (end.fault) return job.refuse(end.fault);
  if (places.total > values.size - end.at) return job.refuse(BAD_LENGTH);
  starts[0] = 0;
  *job.values = {values.data + end.at, starts, u32(places.total), values.count, 0, 1};
}
