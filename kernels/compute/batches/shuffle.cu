// The row of each place in a run of batches. shuffle.py explains the method, and shuffle_cpu.py is the same in Numba.
// Stored loader states rely on this order, so it must never change.
#include "runtime/types.cuh"

struct Draw {
  u64 is_shuffled, key;
  u64 rows, slots;  // of the whole window, on all ranks
  u64 first_slot, first_step, batch_rows, is_remainder;
  u64 count;
};

// One of the window's blocks that this rank holds. They come in the epoch's order.
struct Block {
  i64 start;  // its first position in the window, which is negative if it began in an earlier one
  u64 rows, key, first_row;
};

__device__ inline u64 mixed(u64 key, u64 number) {
  u64 x = key + (number + 1) * 0x9E3779B97F4A7C15ull;
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9ull;
  x = (x ^ x >> 27) * 0x94D049BB133111EBull;
  return x ^ x >> 31;
}

// Where the key's permutation of [0, size) takes `place`: a Feistel network, repeated until it lands within the size.
__device__ inline u64 permuted(u64 place, u64 size, u64 key) {
  u32 half = 2;
  while (1ull << 2 * half < size) half++;
  const u64 mask = (1ull << half) - 1;
  do {
    u64 left = place >> half, right = place & mask;
    for (u64 round = 0; round < 6; round++) {
      const u64 next = left ^ (mixed(key, round << 32 | right) & mask);
      left = right, right = next;
    }
    place = left << half | right;
  } while (place >= size);
  return place;
}

extern "C" __global__ void draw_rows(Draw draw, const Block* blocks, u64 block_count, i64* rows) {
  const u64 i = global_thread();
  if (i >= draw.count) return;
  const u64 step = draw.first_step + i / draw.batch_rows, place = i % draw.batch_rows;
  if (!draw.is_shuffled) {
    rows[i] = i64(step * draw.slots + draw.first_slot + place) - blocks[0].start;
    return;
  }
  u64 slot = draw.first_slot + permuted(place, draw.batch_rows, mixed(~draw.key, step));
  if (draw.is_remainder) slot = ((slot + 1) * draw.slots - 1) / (draw.rows % draw.slots);
  const u64 start = slot * draw.rows / draw.slots, stop = (slot + 1) * draw.rows / draw.slots;
  const i64 position = start + permuted(step, stop - start, mixed(draw.key, slot));
  u64 low = 0, high = block_count;
  while (high - low > 1) {
    const u64 middle = (low + high) / 2;
    (blocks[middle].start <= position ? low : high) = middle;
  }
  const Block block = blocks[low];
  rows[i] = block.first_row + permuted(position - block.start, block.rows, block.key);
}
