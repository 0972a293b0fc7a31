// Encodings that choose among other arrays' values, whatever their type.
#pragma once
#include "vortex/encodings/item.cuh"

template <typename T, typename Values, typename Validity>
struct Masked {
  i64 length;
  Values values;
  Validity validity;

  __device__ Item<T> get(u32 i, Faults& faults) const {
    Faults of_value = 0;  // what lies under a null is arbitrary, and so is no fault
    const Item<T> item = values.get(i, of_value);
    const Item<bool> flag = validity.get(i, faults);
    const bool valid = flag.valid && flag.value;
    if (valid) faults |= of_value;
    return {item.value, valid && item.valid};
  }
};

template <typename T, typename Codes, typename Values>
struct Dict {
  i64 length;
  Codes codes;
  Values values;

  __device__ Item<T> get(u32 i, Faults& faults) const {
    const auto code = codes.get(i, faults);
    if (!code.valid) return {};
    if (u64(code.value) < u64(values.length)) return values.get(code.value, faults);
    faults |= BAD_CODE;
    return {};
  }
};

struct Rank {
  u32 count;    // positions at or before the row
  bool is_hit;  // one is at the row itself
};

// Strictly ascending rows (plus `offset`): where patches go, or where runs end.
//
// Read at random it takes a binary search. For a tile, the block finds the tile's positions once and
// marks them in a bitmap, so that a row's rank is a population count.
template <typename T, bool ARE_ENDS, int SLOT, typename Values>
struct Positions {
  i64 length, offset, rows;
  Values values;

  struct Marks {
    u32 first_row, bits[TILE / WARP], before[TILE / WARP];
  };
  static_assert(TILE / WARP == WARP, "one warp scans the bitmap");

  __device__ static Marks& marks() {
    __shared__ Marks shared;
    return shared;
  }

  __device__ void check(u32 first, u32 stride, Faults& faults) const {
    const u64 end = offset + rows;
    for (u32 j = first; j < length; j += stride) {
      const u64 position = index_at(values, j, faults);
      bool good = j == 0 ? ARE_ENDS || position >= u64(offset)
                         : position > index_at(values, j - 1, faults);
      if (j == length - 1) good &= ARE_ENDS ? position >= end : position < end;
      if (!good) faults |= ARE_ENDS ? BAD_RUN_END : BAD_PATCH;
    }
  }

  __device__ void enter_tile(u32 first_row, u32 count, Faults& faults) const {
    Marks& tile = marks();
    const u64 low = first_row + offset;
    if (threadIdx.x < WARP) tile.bits[threadIdx.x] = 0;
    u32 earlier = 0;  // each round narrows the search to one BLOCK-th
    for (u32 remaining = length; remaining;) {
      const u32 step = (remaining + BLOCK - 1) / BLOCK, reach = (threadIdx.x + 1) * step;
      const bool is_earlier = reach <= remaining && index_at(values, earlier + reach - 1, faults) < low;
      const u32 passed = __syncthreads_count(is_earlier) * step;
      earlier += passed;
      remaining = least(step - 1, remaining - passed);
    }
    for (u32 j = earlier + threadIdx.x, round = 0; round < TILE / BLOCK; j += BLOCK, ++round) {
      const u64 row = j < length ? index_at(values, j, faults) - low : count;
      if (row < count) atomicOr(tile.bits + row / WARP, 1u << row % WARP);
      if (!__syncthreads_and(row < count)) break;
    }
    if (threadIdx.x < WARP) {
      const u32 marked = __popc(tile.bits[threadIdx.x]);
      tile.before[threadIdx.x] = earlier + warp_inclusive_sum(marked) - marked;
      if (threadIdx.x == 0) tile.first_row = first_row;
    }
  }

  __device__ Rank rank(u32 i, Faults& faults) const {
    if constexpr (SLOT != NO_SLOT) {
      const Marks& tile = marks();
      const u32 row = i - tile.first_row, through = tile.bits[row / WARP] << (WARP - 1 - row % WARP);
      return {tile.before[row / WARP] + __popc(through), bool(through >> (WARP - 1))};
    } else {
      Rank found{0, false};
      for (u32 end = length; found.count < end;) {
        const u32 middle = (found.count + end) / 2;
        const u64 position = index_at(values, middle, faults);
        if (position <= u64(i + offset)) found = {middle + 1, position == u64(i + offset)};
        else end = middle;
      }
      return found;
    }
  }
};

template <typename T, typename Ends, typename Values>
struct RunEnd {
  i64 length;
  Ends ends;
  Values values;

  __device__ Item<T> get(u32 i, Faults& faults) const {
    const u32 run = ends.rank(i, faults).count;
    if (run < values.length) return values.get(run, faults);
    faults |= BAD_RUN_END;
    return {};
  }
};

// With OWN_VALIDITY a patch decides whether its row is null; otherwise the base does.
template <typename T, bool OWN_VALIDITY, typename Base, typename Rows, typename Values>
struct Patched {
  i64 length;
  Base base;
  Rows rows;
  Values values;

  __device__ Item<T> get(u32 i, Faults& faults) const {
    Faults of_base = 0;
    const Item<T> item = base.get(i, of_base);
    const Rank patch = rows.rank(i, faults);
    if (!patch.is_hit) {
      faults |= of_base;
      return item;
    }
    const Item<T> replacement = values.get(patch.count - 1, faults);
    return {replacement.value, OWN_VALIDITY ? replacement.valid : item.valid};
  }
};

// Each block of 1,024 rows indexes its own stretch of the values.
template <typename T, typename Values, typename Indices, typename Starts>
struct Rle {
  i64 length, offset;
  Values values;
  Indices indices;
  Starts starts;

  __device__ Item<T> get(u32 i, Faults& faults) const {
    const u32 row = i + u32(offset), block = row / 1024;
    const auto index = indices.get(row, faults);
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

// Which of the valid rows a row is, from the running count of valid rows.
template <typename T, typename Counts>
struct ValidRank {
  i64 length;
  Counts counts;

  __device__ Item<T> get(u32 i, Faults& faults) const {
    const u64 before = index_at(counts, i, faults);
    return {T(before - index_at(counts, 0, faults)), index_at(counts, i + 1, faults) > before};
  }
};

// The positions of the elements of the fixed-size lists at the positions `lists`.
template <typename T, typename Lists>
struct Spread {
  i64 length, size;
  Lists lists;

  __device__ Item<T> get(u32 i, Faults& faults) const {
    const auto list = lists.get(i / u32(size), faults);
    return {T(list.value * u32(size) + i % u32(size)), list.valid};
  }
};
