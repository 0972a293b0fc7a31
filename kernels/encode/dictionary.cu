// Building dictionaries for many chunks at once, in four launches: screen, insert, number and look
// up.
//
// Each chunk has a hash table whose slots end up with the first row of each value, whatever the
// order of the threads. Entries are numbered by that row, so the result is the same on every run.
#include "encode/values.cuh"
#include "runtime/scan.cuh"

constexpr u32 EMPTY = 0xFFFFFFFFu;

struct Chunk {
  Values values;
  u64 start, count;  // the chunk's rows within the column
  u64 most_entries, most_bytes;
  u32* slots;  // all EMPTY at first
  u64 slot_mask;
  u32* codes;
  u32* first_rows;
  u32* used_slots;  // in the order in which they were taken
  u32* marks;       // pairs of words: 32 bits that mark first rows, then the marks before them
};

struct Found {
  u64 entries, bytes, has_given_up;
};

__device__ inline bool has_given_up(const Found& found) {
  return *static_cast<const volatile u64*>(&found.has_given_up);
}

// Gives up on a chunk if a random sample has far fewer repeats than it would have with the most
// entries that are allowed. That spares a column of measurements its hash table.
extern "C" __global__ void screen_dictionaries(const Chunk* chunks, Found* founds) {
  __shared__ u32 seen[2 * SAMPLES];
  const Chunk chunk = chunks[blockIdx.x];
  if (chunk.count < 4 * SAMPLES || chunk.most_entries >= chunk.count) return;
  const float pairs = 0.5f * SAMPLES * SAMPLES;
  const float expected = pairs * (1.0f / chunk.most_entries - 1.0f / chunk.count);
  if (expected < 16) return;
  for (u32 k = threadIdx.x; k < 2 * SAMPLES; k += BLOCK) seen[k] = EMPTY;
  __syncthreads();
  // One row is drawn from each of SAMPLES ranges, so that none is drawn twice. Such rows would miss
  // the repeats of a sorted column, so each is also compared with the row before it.
  const u32 range = chunk.count / SAMPLES;
  u32 repeats = 0, total;
  for (u32 k = threadIdx.x; k < SAMPLES; k += BLOCK) {
    const u32 row = k * range + 1 + u32(mixed(k + 1)) % (range - 1);
    const u64 at = chunk.start + row;
    if (!chunk.values.is_valid(at) || (chunk.values.is_valid(at - 1) && chunk.values.are_equal(at, at - 1))) {
      ++repeats;
      continue;
    }
    for (u32 slot = chunk.values.hash(at);; ++slot) {
      const u32 other = atomicCAS(&seen[slot % (2 * SAMPLES)], EMPTY, row);
      if (other == EMPTY) break;
      if (chunk.values.are_equal(at, chunk.start + other)) {
        ++repeats;
        break;
      }
    }
  }
  block_exclusive_sum<BLOCK>(repeats, total);
  if (threadIdx.x == 0 && total < expected / 4) founds[blockIdx.x].has_given_up = 1;
}

// Adds a row's value to the hash table unless it is there, and returns its slot.
__device__ inline u32 insert(const Chunk& chunk, Found& found, u32 row) {
  const u64 at = chunk.start + row;
  u32 slot = chunk.values.hash(at) & chunk.slot_mask;
  for (u32 probes = 1;; ++probes, slot = (slot + 1) & chunk.slot_mask) {
    // A stale value does no harm: it is EMPTY, or a later row of the same value.
    u32 other = chunk.slots[slot];
    if (other == EMPTY) other = atomicCAS(&chunk.slots[slot], EMPTY, row);
    if (other == EMPTY) break;
    if (chunk.values.are_equal(at, chunk.start + other)) {
      if (row < other) atomicMin(&chunk.slots[slot], row);
      return slot;
    }
    if (probes % 16 == 0 && has_given_up(found)) return 0;  // the table may be full
  }
  const u64 entry = atomicAdd(&found.entries, 1ull), size = chunk.values.bytes(at).size;
  const u64 bytes = size + (chunk.values.offsets ? atomicAdd(&found.bytes, size) : entry * size);
  if (entry < chunk.most_entries) chunk.used_slots[entry] = slot;
  if (entry >= chunk.most_entries || bytes > chunk.most_bytes) found.has_given_up = 1;
  return slot;
}

// The grid's x is the chunk, so that all chunks advance together and early rows tend to come first.
extern "C" __global__ void fill_dictionaries(const Chunk* chunks, Found* founds) {
  const Chunk chunk = chunks[blockIdx.x];
  for (u64 tile = u64(blockIdx.y) * TILE; tile < chunk.count; tile += u64(gridDim.y) * TILE) {
    if (has_given_up(founds[blockIdx.x])) return;
    const u32 end = least<u64>(tile + TILE, chunk.count);
    for (u32 row = tile + threadIdx.x; row < end; row += BLOCK) {
      chunk.codes[row] = chunk.values.is_valid(chunk.start + row) ? insert(chunk, founds[blockIdx.x], row) : EMPTY;
    }
  }
}

// Numbers the entries in the order of their first rows, and puts each number in its slot.
extern "C" __global__ void number_dictionaries(const Chunk* chunks, Found* founds) {
  const Chunk chunk = chunks[blockIdx.x];
  if (founds[blockIdx.x].has_given_up) return;
  __shared__ u32 last_row;
  const u32 entries = founds[blockIdx.x].entries;
  if (threadIdx.x == 0) last_row = 0;
  __syncthreads();
  u32 latest = 0;
  for (u32 k = threadIdx.x; k < entries; k += blockDim.x) {
    const u32 row = chunk.slots[chunk.used_slots[k]];
    atomicOr(&chunk.marks[row / 32 * 2], 1u << row % 32);
    latest = greatest(latest, row);
  }
  atomicMax(&last_row, latest);
  __syncthreads();
  const u32 words = last_row / 32 + 1, share = (words + BLOCK - 1) / BLOCK;
  const u32 first = threadIdx.x * share, end = least(first + share, words);
  u32 mine = 0, total;
  for (u32 word = first; word < end; ++word) mine += __popc(chunk.marks[2 * word]);
  u32 before = block_exclusive_sum<BLOCK>(mine, total);
  for (u32 word = first; word < end; ++word) {
    chunk.marks[2 * word + 1] = before;
    before += __popc(chunk.marks[2 * word]);
  }
  __syncthreads();
  for (u32 k = threadIdx.x; k < entries; k += blockDim.x) {
    u32& slot = chunk.slots[chunk.used_slots[k]];
    const u32 row = slot, *marks = chunk.marks + row / 32 * 2;
    slot = marks[1] + __popc(marks[0] & ((1u << row % 32) - 1));
    chunk.first_rows[slot] = row;
  }
  if (threadIdx.x == 0 && !chunk.values.offsets) founds[blockIdx.x].bytes = entries * chunk.values.width;
}

extern "C" __global__ void look_up_codes(const Chunk* chunks, const Found* founds) {
  const Chunk chunk = chunks[blockIdx.x];
  if (founds[blockIdx.x].has_given_up) return;
  for (u64 tile = u64(blockIdx.y) * TILE; tile < chunk.count; tile += u64(gridDim.y) * TILE) {
    const u32 end = least<u64>(tile + TILE, chunk.count);
    for (u32 row = tile + threadIdx.x; row < end; row += BLOCK) {
      const u32 slot = chunk.codes[row];
      chunk.codes[row] = slot == EMPTY ? 0 : chunk.slots[slot];
    }
  }
}
