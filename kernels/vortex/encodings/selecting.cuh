// FastLanes' run-length encoding.
#pragma once
#include "decode/nodes/selecting.cuh"

// Each block of 1,024 rows indexes its own stretch of the values.
template <typename T, typename Values, typename Indices, typename Starts>
struct Rle {
  i64 length, offset;
  Values values;
  Indices indices;
  Starts starts;

  __device__ Item<T> get(u32 i, Faults& faults) const {
    const u32 block = (i + u32(offset)) / 1024;
    const auto index = indices.get(i, faults);
    if (!index.valid) return {};
    const u64 origin = index_at(starts, 0, faults), total = values.length;
    const u64 begin = index_at(starts, block, faults) - origin;
    const u64 end = block + 1 < starts.length ? index_at(starts, block + 1, faults) - origin : total;
    // The indices of a block with one value are arbitrary.
    const u64 within = end - begin == 1 ? 0 : index.value;
    if (begin < end && end <= total && within < end - begin) return values.get(begin + within, faults);
    faults |= BAD_CODE;
    return {};
  }
};
