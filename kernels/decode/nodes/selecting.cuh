// Nodes that choose among other arrays' values, whatever their type.
#pragma once
#include "decode/item.cuh"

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

template <typename T, typename Values>
struct Sliced {
  i64 length, offset;
  Values values;

  __device__ Item<T> get(u32 i, Faults& faults) const { return values.get(i + u32(offset), faults); }
};

// A value if it is wanted, else a null. A branch here would make a thread's rows wait for each
// other's loads, so when every chunk HAS_VALUES, the first stands in for an unwanted one.
template <bool HAS_VALUES, typename Values>
__device__ inline auto pick(const Values& values, u32 index, bool is_wanted, Faults& faults) {
  using Value = decltype(values.get(0, faults));
  if constexpr (!HAS_VALUES) {
    return is_wanted ? values.get(index, faults) : Value{};
  } else {
    Faults of_value = 0;
    const Value item = values.get(is_wanted ? index : 0, of_value);
    if (is_wanted) faults |= of_value;
    return is_wanted ? item : Value{};
  }
}

template <typename T, bool HAS_VALUES, typename Codes, typename Values>
struct Dict {
  i64 length;
  Codes codes;
  Values values;

  __device__ Item<T> get(u32 i, Faults& faults) const {
    const auto code = codes.get(i, faults);
    const bool is_known = code.value < u32(values.length);
    if (code.valid && !is_known) faults |= BAD_CODE;
    return pick<HAS_VALUES>(values, code.value, code.valid && is_known, faults);
  }
};

struct Rank {
  u32 count;    // how many positions are at or before the row
  bool is_hit;  // whether one of them is the row itself
};

// Strictly ascending rows (plus `offset`): where patches go, or where runs end.
//
// Read at random it takes a binary search. A block finds its stretch's positions once and
// marks them in a bitmap, so that a row's rank is a population count.
template <typename T, bool ARE_ENDS, int SLOT, typename Values>
struct Positions {
  i64 length, offset, rows;
  Values values;

  struct alignas(8) Marks {
    u32 bits, before;
  };
  static constexpr u32 AT_ONCE = 3;
  static_assert(STRETCH / WARP == BLOCK, "a thread has a word of marks");
  static constexpr Faults FAULT = ARE_ENDS ? BAD_RUN_END : BAD_PATCH;

  __device__ static Marks& marks(u32 word) {
    __shared__ Marks shared[BLOCK];
    return shared[word % BLOCK];
  }

  // A warp takes 31 positions at a time, after the one that precedes them.
  __device__ void check(u32 first, u32 stride, Faults& faults) const {
    const u64 end = offset + rows;
    const u32 lane = first % WARP, count = length;
#pragma unroll 4
    for (u32 at = first / WARP * (WARP - 1); at < count; at += stride / WARP * (WARP - 1)) {
      const u32 j = least(at + lane, count - 1);
      const auto position = values.get(j, faults).value;
      const auto previous = __shfl_up_sync(WHOLE_WARP, +position, 1);
      if (lane && at + lane < count && position <= previous) faults |= FAULT;
    }
    if (first == 0 && count) {
      const u64 low = index_at(values, 0, faults), high = index_at(values, count - 1, faults);
      if (ARE_ENDS ? high < end : low < u64(offset) || high >= end) faults |= FAULT;
    }
  }

  __device__ void enter_stretch(u32 first_row, u32 count, Faults& faults) const {
    const u64 low = first_row + offset;
    marks(threadIdx.x).bits = 0;
    // The stretch's first position is one of the `near` positions from `earlier` on. Each round of
    // the search divides `near` by BLOCK.
    u32 earlier = 0, near = length;
    if (near > 3 * BLOCK) {  // they are often spread evenly, so first try an eighth of them
      const u32 step = near / (8 * BLOCK) + 1, guess = __fdividef(first_row, u32(rows)) * near;
      const u32 from = least(guess - least(guess, BLOCK / 2 * step), near - BLOCK * step);
      const u32 passed = __syncthreads_count(index_at(values, from + (threadIdx.x + 1) * step - 1, faults) < low);
      if (passed) earlier = from + passed * step;
      near = (passed < BLOCK ? from + (passed + 1) * step - 1 : near) - earlier;
    }
    while (near > 3 * BLOCK) {
      const u32 step = (near + BLOCK - 1) / BLOCK, reach = (threadIdx.x + 1) * step;
      const bool is_earlier = reach <= near && index_at(values, earlier + reach - 1, faults) < low;
      const u32 passed = __syncthreads_count(is_earlier) * step;
      earlier += passed;
      near = least(step - 1, near - passed);
    }
    __syncthreads();
    // From a multiple of BLOCK on, a thread stays in one lane of bit-packed positions.
    const u32 first = earlier / BLOCK, end = least(earlier + near + count, u32(length));
    u32 passed = 0;
    bool is_past = false;
#pragma unroll 1
    for (u32 round = first; round * BLOCK < end && !is_past; round += AT_ONCE) {
      u64 positions[AT_ONCE];
#pragma unroll
      for (u32 k = 0; k < AT_ONCE; ++k) {
        const u32 j = (round + k) * BLOCK | threadIdx.x % BLOCK;
        positions[k] = j < end ? index_at(values, j, faults) : low + count;
      }
#pragma unroll
      for (const u64 position : positions) {
        const u32 row = u32(position) - u32(offset);
        is_past = position >= low + count;
        if (position < low) ++passed;
        else if (!is_past) atomicOr(&marks(row / WARP).bits, 1u << row % WARP);
      }
    }
    __syncthreads();
    u32 total;  // two sums in one: of the marks, and above them of the positions passed
    const u32 sums = block_exclusive_sum<BLOCK>(passed << 16 | __popc(marks(threadIdx.x).bits), total);
    marks(threadIdx.x).before = first * BLOCK + (total >> 16) + sums % (1 << 16);
    __syncthreads();
  }

  __device__ Rank rank(u32 i, Faults& faults) const {
    if constexpr (SLOT != NO_SLOT) {
      const Marks word = marks(i / WARP);
      const u32 through = word.bits << (WARP - 1 - i % WARP);
      return {word.before + __popc(through), bool(through >> (WARP - 1))};
    } else {
      Rank found{0, false};
      // This shortcut pays when run ends are patched: often only the last end is, so most rows lie
      // before the first patch.
      if (!length || u64(i + offset) < index_at(values, 0, faults)) return found;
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

template <typename T, bool HAS_VALUES, typename Ends, typename Values>
struct RunEnd {
  i64 length;
  Ends ends;
  Values values;

  __device__ Item<T> get(u32 i, Faults& faults) const {
    const u32 run = ends.rank(i, faults).count;
    // `check` reports ends that stop short.
    if constexpr (HAS_VALUES) return values.get(least(run, u32(values.length) - 1), faults);
    if (run < u32(values.length)) return values.get(run, faults);
    faults |= BAD_RUN_END;
    return {};
  }
};

// As RunEnd, but a block first decodes its stretch's values, of which there are at most STRETCH.
template <typename T, int SLOT, typename Ends, typename Values>
struct StagedRuns {
  i64 length;
  Ends ends;
  Values values;
  static_assert(SLOT != NO_SLOT);

  __device__ static T& staged(u32 run) {
    __shared__ T shared[STRETCH];
    return shared[run % STRETCH];
  }

  __device__ void enter_stretch(u32 first_row, u32 count, Faults& faults) const {
    const u32 first = ends.rank(first_row, faults).count;
    const u32 last = ends.rank(first_row + count - 1, faults).count;
#pragma unroll 2
    for (u32 run = first + threadIdx.x; run <= last; run += BLOCK) {
      staged(run) = values.get(least(run, u32(values.length) - 1), faults).value;
    }
    __syncthreads();
  }

  __device__ Item<T> get(u32 i, Faults& faults) const { return {staged(ends.rank(i, faults).count), true}; }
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
    const Item<T> other = patch.is_hit ? values.get(patch.count - 1, faults) : item;
    if (!patch.is_hit) faults |= of_base;
    return {other.value, OWN_VALIDITY ? other.valid : item.valid};
  }
};

// Which of the valid rows a row is, from the words of a bitmap and the count of bits before each.
template <typename T, typename Words, typename Counts>
struct ValidRank {
  i64 length;
  Words words;
  Counts counts;

  __device__ Item<T> get(u32 i, Faults& faults) const {
    const u32 word = words.get(i / 32, faults).value, bit = 1u << i % 32;
    return {T(counts.get(i / 32, faults).value + __popc(word & (bit - 1))), bool(word & bit)};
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
