// DELTA_BYTE_ARRAY, in which a value is a prefix of the one before it and then a suffix of its own.
//   1. measure_values  reads and checks both runs of lengths, with a block for each page.
//   2. The host allocates by the pages' totals.
//   3. spell_values    has each thread write 16 bytes. Byte b of a value is in the suffix of the
//      nearest value, this or an earlier one, whose prefix is at most b long. A binary tree of the
//      least prefixes finds that one in logarithmic time.
#include "parquet/read/deltas.cuh"

struct Job : Page {
  u32* starts;
  u32* suffix_starts;
  u32* tree;
  u64 room;  // in values
  u64 width;  // the length that every value must have, or 0
};

struct Measured {
  u64 total;
  const u8* suffixes;
};

// Refers to the least prefix of the `span` values before `end`. A span is a power of two that
// divides `end`.
__device__ inline u32& least_prefix(u32* tree, u32 end, u32 span) {
  return tree[2 * end - span - 1];
}

__device__ inline u32& prefix_of(u32* tree, u32 value) { return least_prefix(tree, value + 1, 1); }

__device__ inline void build_tree(u32* tree, u32 count) {
  for (u32 half = 1, span = 2; span <= count; half = span, span *= 2) {
    for (u32 node = threadIdx.x; node < count / span; node += BLOCK) {
      const u32 end = (node + 1) * span;
      least_prefix(tree, end, span) =
          least(least_prefix(tree, end - half, half), least_prefix(tree, end, half));
    }
    __syncthreads();
  }
}

// Finds the value whose suffix has this byte of `value`. One exists, since the first value has no
// prefix.
__device__ inline u32 owner_of(u32* tree, u32 value, u32 byte) {
  if (prefix_of(tree, value) <= byte) return value;
  u32 end = value, span;
  while (span = end & -end, least_prefix(tree, end, span) > byte) end -= span;
  while (span /= 2) {
    if (least_prefix(tree, end, span) > byte) end -= span;
  }
  return end - 1;
}

// Reads and checks a page's lengths. All threads must call it, and get the same fault.
__device__ inline u32 measure(const Job& job, const Values& values, Measured& measured) {
  const u32 count = values.count;
  if (count > job.room) return TOO_FEW_VALUES;
  RunEnd end = read_deltas<u32>(values, 0, true, [&](u32 first, const Batch<u32>& prefixes) {
#pragma unroll
    for (u32 k = 0; k < EACH; ++k) {
      if (first + k < count) prefix_of(job.tree, first + k) = prefixes.values[k];
    }
  });
  if (end.fault) return end.fault;

  Places suffixes, wholes;
  bool is_bad = threadIdx.x == 0 && prefix_of(job.tree, 0);
  end = read_deltas<u32>(values, end.at, true, [&](u32 first, Batch<u32> lengths) {
    suffixes.add(lengths, first, count, job.suffix_starts);
#pragma unroll
    for (u32 k = 0; k < EACH; ++k) {
      if (first + k >= count) continue;
      // The sum can wrap only if a suffix or the total has 2 GiB, and both are refused below.
      const u32 length = lengths.values[k] += prefix_of(job.tree, first + k);
      is_bad |= job.width && length != job.width;
      is_bad |= first + k + 1 < count && prefix_of(job.tree, first + k + 1) > length;
    }
    wholes.add(lengths, first, count, job.starts);
  });
  if (end.fault) return end.fault;
  is_bad |= suffixes.total > values.size - end.at || wholes.total >> 31;
  if (__syncthreads_or(is_bad)) return BAD_LENGTH;
  build_tree(job.tree, count);
  measured = {wholes.total, values.data + end.at};
  return 0;
}

extern "C" __global__ void __launch_bounds__(BLOCK) measure_values(const Job* jobs, Measured* all) {
  const Job job = jobs[blockIdx.x];
  const Values values = values_of(job);
  Measured measured{};
  const u32 fault = values.is_sound && values.count ? measure(job, values, measured) : 0;
  if (threadIdx.x) return;
  all[blockIdx.x] = measured;
  if (fault) return job.refuse(fault);
  job.starts[0] = 0;
  job.values->starts = job.starts;
  job.values->size = measured.total;
  job.values->gap = 0;
}

// `targets` has the address of each page's bytes. They ascend, with only padding between pages.
extern "C" __global__ void __launch_bounds__(BLOCK)
    spell_values(const Job* jobs, const Measured* all, const u64* targets, u32 job_count) {
  const u64 address = targets[0] + global_thread() * PIECE_BYTES;
  const u32 number = last_up_to(address, job_count, [&](u32 k) { return targets[k]; });
  const Measured measured = all[number];
  const u32 begin = address - targets[number];
  if (begin >= measured.total) return;
  const Job job = jobs[number];
  if (begin == 0) job.values->data = reinterpret_cast<const u8*>(address);

  // The piece is spelled backwards, because each owner is found from the one after it.
  static_assert(PIECE_BYTES == sizeof(uint4));
  uint4 piece{};
  u32 end = least<u32>(begin + PIECE_BYTES, measured.total), value = job.values->count;
  while (end > begin) {
    // Only a search passes over any number of empty values quickly.
    if (job.starts[--value] >= end) {
      value = last_up_to(end - 1, value, [&](u32 k) { return job.starts[k]; });
    }
    const u32 start = job.starts[value], stop = greatest(start, begin);
    for (u32 owner = value; end > stop;) {
      owner = owner_of(job.tree, owner, end - 1 - start);
      const u32 suffix_at = start + prefix_of(job.tree, owner);
      const u8* suffix = measured.suffixes + job.suffix_starts[owner];
      for (; end > greatest(suffix_at, stop); --end) {
        piece = {piece.x << 8 | suffix[end - 1 - suffix_at], piece.y << 8 | piece.x >> 24,
                 piece.z << 8 | piece.y >> 24, piece.w << 8 | piece.z >> 24};
      }
    }
  }
  *reinterpret_cast<uint4*>(address) = piece;
}
