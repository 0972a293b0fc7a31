// Reads a run of DELTA_BINARY_PACKED integers with a block of threads. In each round:
//   1. all threads copy the next bytes to shared memory;
//   2. one thread walks the headers there, and notes where each group of 32 deltas lies;
//   3. each thread unpacks 8 deltas, and a scan over the block turns them into values.
#pragma once
#include "parquet/read/addressing.cuh"
#include "runtime/scan.cuh"

constexpr u32 GROUP = 32;  // every miniblock is a whole number of groups
constexpr u32 ROUND = BLOCK * EACH;
using Bytes = Window<4 * ROUND - 64, BLOCK>;

// The values of one thread in one round.
template <typename T>
struct alignas(16) Batch {
  T values[EACH];
};

struct Group {
  u64 least_delta;
  u32 at, width;
};

// Parses the blocks' headers, which one thread must do in order. Once `is_bad` is set, the other
// fields mean nothing.
struct Headers {
  u64 at;  // the next byte that is neither read nor part of a miniblock that was entered
  u64 least_delta;
  u32 miniblocks, miniblock_size;
  u32 widths_at, widths_left;
  u32 width;
  bool is_bad;

  __device__ u64 varint(const Bytes& bytes) {
    u64 value = 0;
    for (u32 shift = 0; shift < 64 && at < bytes.size; shift += 7) {
      const u8 byte = bytes.byte(at++);
      value |= u64(byte & 127) << shift;
      if (byte < 128) return value;
    }
    is_bad = true;
    return 0;
  }

  __device__ u64 zigzag(const Bytes& bytes) {
    const u64 value = varint(bytes);
    return value >> 1 ^ -(value & 1);
  }

  // Returns the number of values that the run claims.
  __device__ u32 open(const Bytes& bytes) {
    const u64 block_size = varint(bytes), parts = varint(bytes), total = varint(bytes);
    is_bad |= (block_size | parts | total) >> 32 || block_size % 128 || !parts;
    miniblocks = parts;
    miniblock_size = is_bad ? 0 : u32(block_size) / miniblocks;
    is_bad |= !miniblock_size || miniblock_size % GROUP;
    return total;
  }

  // Returns where the next miniblock's deltas start. Widths are checked only here, as unused ones
  // may be anything.
  __device__ u64 enter_miniblock(const Bytes& bytes, u32 most_width) {
    if (!widths_left) {
      least_delta = zigzag(bytes);
      widths_at = at, widths_left = miniblocks;
      at += miniblocks;
      if (is_bad |= at > bytes.size) return 0;
    }
    --widths_left;
    width = bytes.byte(widths_at++);
    is_bad |= width > most_width;
    const u64 start = at;
    at += u64(miniblock_size / 8) * width;
    return start;
  }
};

template <typename T>
__device__ inline T unpack(const u8* data, u32 bit, u32 width) {
  const u32 skipped = reinterpret_cast<u64>(data) % 4;
  bit += 8 * skipped;
  const u32* words = reinterpret_cast<const u32*>(data - skipped) + bit / 32;
  u64 bits = __funnelshift_r(words[0], words[1], bit);
  if (sizeof(T) == 8 && width > 32) bits |= u64(__funnelshift_r(words[1], words[2], bit)) << 32;
  return width < 64 ? bits & ((1ull << width) - 1) : bits;
}

struct RunEnd {
  u32 fault;
  u32 at;
};

// Reads `count` values, at least one, from the run at `from`. All threads must call it, and get the
// same result. In each round every thread calls `take(first, batch)`, where values from `count` on
// are meaningless. The run's end is found only if it `is_followed` by something.
template <typename T, typename Take>
__device__ inline RunEnd read_deltas(const Values& page, u32 from, bool is_followed, Take take) {
  __shared__ Group groups[ROUND / GROUP];
  __shared__ RunEnd reached;
  __shared__ T first_value;
  const u32 count = page.count, deltas = count - 1;
  Bytes bytes{page.data, page.size};
  Headers headers{from};
  u32 claimed = 0, entered = 0;  // the values of the run, and the deltas of its miniblocks so far
  u64 group_at = 0;
  T carried = 0;

  for (u32 done = 0; done < count; done += ROUND) {
    bytes.move_to(from);
    __syncthreads();
    if (threadIdx.x == 0) {
      if (!done) claimed = headers.open(bytes), first_value = headers.zigzag(bytes);
      const u32 end = claimed < count ? 0 : least(done + ROUND, deltas);
      for (u32 delta = done; delta < end && !headers.is_bad; delta += GROUP) {
        if (delta == entered) {
          group_at = headers.enter_miniblock(bytes, 8 * sizeof(T));
          entered += headers.miniblock_size;
        }
        groups[(delta - done) / GROUP] = {headers.least_delta, u32(group_at), headers.width};
        // The last miniblock need not be padded.
        const u32 bits = least(GROUP, end - delta) * headers.width;
        headers.is_bad |= group_at + (bits + 7) / 8 > page.size;
        group_at += GROUP / 8 * headers.width;
      }
      if (is_followed && done + ROUND >= count && claimed >= count) {
        for (u64 passed = entered; passed + 1 < claimed && !headers.is_bad;) {
          headers.enter_miniblock(bytes, 8 * sizeof(T));
          passed += headers.miniblock_size;
        }
        headers.is_bad |= headers.at > page.size;
      }
      const u32 fault = headers.is_bad ? BAD_DELTAS : claimed < count ? TOO_FEW_VALUES : 0;
      reached = {fault, u32(least<u64>(headers.at, page.size))};
    }
    __syncthreads();
    if (reached.fault) return reached;
    from = reached.at;
    if (!done) carried = first_value;

    const u32 first = done + threadIdx.x * EACH;
    const Group group = first < deltas ? groups[threadIdx.x * EACH / GROUP] : Group{};
    Batch<T> batch;
    T sum = 0, total;
#pragma unroll
    for (u32 k = 0; k < EACH; ++k) {
      batch.values[k] = sum;
      if (first + k >= deltas) continue;
      const u32 bit = (first + k) % GROUP * group.width;
      sum += T(group.least_delta) + unpack<T>(page.data + group.at, bit, group.width);
    }
    // Its barriers also keep the next round from overwriting what this one has just read.
    const T before = carried + block_exclusive_sum<BLOCK>(sum, total);
    carried += total;
#pragma unroll
    for (u32 k = 0; k < EACH; ++k) batch.values[k] += before;
    take(first, batch);
  }
  return {0, from};
}

// Reads a page's `Values` in every thread, so that thread 0 may change them afterwards.
__device__ inline Values values_of(const Page& page) {
  const Values values = *page.values;
  __syncthreads();
  return values;
}

// Turns lengths into the places where they start, round by round. All threads must take part.
struct Places {
  u64 total = 0;

  // Also writes the place after the last length, so `places` has room for a batch more.
  __device__ void add(const Batch<u32>& lengths, u32 first, u32 count, u32* places) {
    u64 sum = 0, round_total;
    Batch<u32> batch;
#pragma unroll
    for (u32 k = 0; k < EACH; ++k) {
      batch.values[k] = sum;
      if (first + k < count) sum += lengths.values[k];
    }
    const u64 before = total + block_exclusive_sum<BLOCK>(sum, round_total);
    total += round_total;
    if (first >= count) return;
#pragma unroll
    for (u32 k = 0; k < EACH; ++k) batch.values[k] += before;
    *reinterpret_cast<Batch<u32>*>(places + first) = batch;
    if (first + EACH == count) places[count] = before + sum;
  }
};
