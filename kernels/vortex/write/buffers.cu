// Writing the buffers of numbers and bools to their places in the file.
#include "vortex/write/arrays.cuh"

constexpr u32 PACKED_ROWS = 1024;

// FastLanes: each lane of a block is a stream of values that runs through every `lanes`-th word.
// A value is the low `b` bits of its residual by `a` and `c`, or 0 if it is null.
__device__ inline void pack(const Tile& tile) {
  __shared__ u64 values[PACKED_ROWS];
  const Array& array = tile.array;
  const u32 width = array.b, bits = 8 * array.stored, lane_bits = 11 - bit_length(bits), words = width << lane_bits;
  for (u32 first = tile.begin; first < tile.end; first += PACKED_ROWS) {
#pragma unroll
    for (u32 k = threadIdx.x; k < PACKED_ROWS; k += BLOCK) {
      const Item item = first + k < tile.end ? array.get(first + k) : Item{};
      values[k] = item.valid ? residual(item.value, array.a, array.c) & low_bits(width) : 0;
    }
    __syncthreads();
    for (u32 k = threadIdx.x; k < words; k += BLOCK) {
      const u32 lane = k & low_bits(lane_bits), start = (k >> lane_bits) * bits;
      u64 word = 0;
      for (u32 row = start / width; row * width < start + bits; ++row) {
        const u64 value = values[16 * (0x73516240 >> row / 8 * 4 & 7) + 128 * (row % 8) + lane];
        word |= row * width < start ? value >> (start - row * width) : value << (row * width - start);
      }
      store(array.out, u64(first / PACKED_ROWS) * words + k, array.stored, word);
    }
    __syncthreads();
  }
}

// A bitmap's last word may reach past its buffer, into padding.
__device__ inline void write_bits(const Tile& tile) {
  const u32 lane = threadIdx.x % WARP;
  for (u32 i = tile.begin + threadIdx.x; i - lane < tile.end; i += BLOCK) {
    const u32 word = __ballot_sync(WHOLE_WARP, i < tile.end && tile.array.get(i).value);
    if (lane == 0) store(tile.array.out, i / WARP, 4, word);
  }
}

extern "C" __global__ void __launch_bounds__(BLOCK) write_buffers(const Array* jobs, u32 job_count) {
  const Tile tile = own_tile<TILE>(jobs, job_count);
  const Array& array = tile.array;
  if (array.operation == PACK) return pack(tile);
  if (array.holds == BOOL || array.holds == MASK) return write_bits(tile);
  const u32 words = array.stored / 8;
  for (u32 i = tile.begin + threadIdx.x; i < tile.end; i += BLOCK) {
    if (words <= 1) store(array.out, i, array.stored, array.get(i).value);
    for (u32 k = 0; words > 1 && k < words; ++k) store(array.out, u64(i) * words + k, 8, array.wide_word(i, k));
  }
}
