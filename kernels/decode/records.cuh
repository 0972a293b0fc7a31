// Both passes over many rows of strings from a dictionary, which has records (see nodes/records.cuh).
//
// At a few bytes a row, instructions limit the speed. So a thread takes consecutive rows, which
// share the work of unpacking codes, of a prefix sum and of storing offsets. Rows without a record,
// and tiles that are not whole, are treated as any other strings.
#pragma once
#include "decode/joiner.cuh"
#include "decode/nodes/records.cuh"
#include "decode/spans.cuh"

// A thread's rows of a tile are RUNS runs of NEIGHBOURS each.
constexpr u32 THREAD_ROWS = TILE / BLOCK, NEIGHBOURS = RECORD_NEIGHBOURS, RUNS = THREAD_ROWS / NEIGHBOURS;
static_assert(NEIGHBOURS % 4 == 0 && RUNS <= 2 && TILE * Record::MAX_BYTES < 1 << 16, "sizes are summed in 16 bits");

__device__ inline u32 slot_of_row(u32 k) {
  return (k / NEIGHBOURS * BLOCK | threadIdx.x % BLOCK) * NEIGHBOURS | k % NEIGHBOURS;
}

struct ThreadRecords {
  Record records[THREAD_ROWS];
  u32 head_bits = 0;  // all heads, joined by OR

  template <typename Tree>
  __device__ ThreadRecords(const Tree& tree, Tile tile, Faults& faults) {
#pragma unroll
    for (u32 k = 0; k < THREAD_ROWS; ++k) {
      records[k] = tree.record(tile.chunk_row(slot_of_row(k)), faults);
      head_bits |= records[k].head;
    }
  }

  __device__ bool are_all_present() const { return !(head_bits & Record::ABSENT); }
  __device__ bool has_longer_than(u32 bytes) const { return head_bits >> 24 > bytes; }

  // Finds where each row starts in the tile's text, and gives its size. One scan serves both runs.
  __device__ u32 place(u32 (&starts)[THREAD_ROWS]) const {
    u32 sizes[2] = {}, totals;
#pragma unroll
    for (u32 k = 0; k < THREAD_ROWS; ++k) sizes[k / NEIGHBOURS] += records[k].length();
    const u32 before = block_exclusive_sum<BLOCK>(sizes[0] + (sizes[1] << 16), totals);
#pragma unroll
    for (u32 k = 0; k < THREAD_ROWS; ++k) {
      if (k % NEIGHBOURS) starts[k] = starts[k - 1] + records[k - 1].length();
      else starts[k] = k ? u16(totals) + (before >> 16) : u16(before);
    }
    return u16(totals) + (totals >> 16);
  }

  // For strings that their heads hold whole.
  __device__ void join_bytes(u8* staged, const u32 (&starts)[THREAD_ROWS]) const {
#pragma unroll
    for (u32 byte = 0; byte < Record::HEAD_BYTES; ++byte) {
      if (byte && !has_longer_than(byte)) break;
#pragma unroll
      for (u32 k = 0; k < THREAD_ROWS; ++k) {
        if (byte < records[k].length()) staged[starts[k] + byte] = records[k].head >> 8 * byte;
      }
    }
  }

  __device__ void join_words(const u32* dictionary, u32* staged, u32 lead, const u32 (&starts)[THREAD_ROWS]) const {
    Joiner joiners[RUNS];
#pragma unroll
    for (u32 k = 0; k < THREAD_ROWS; ++k) {
      Joiner& joiner = joiners[k / NEIGHBOURS];
      if (k % NEIGHBOURS == 0) joiner = {staged, lead + starts[k], lead + starts[k], 0};
      append(joiner, records[k].text(dictionary), records[k].length());
    }
    __syncthreads();
#pragma unroll
    for (const Joiner& joiner : joiners) joiner.finish();
  }

  __device__ static void append(Joiner& joiner, const u32* text, u32 length) {
    const u32 shift = joiner.at % 4 * 8, filled = joiner.at % 4 + length;
    u32* const out = joiner.staged + joiner.at / 4;
    u32 word = load(text);
    joiner.unfinished |= word << shift;
#pragma unroll
    for (u32 k = 1; 4 * k <= Record::MAX_BYTES && 4 * k <= filled; ++k) {
      const u32 next = load(text + k * RECORD_GROUP);
      out[k - 1] = joiner.unfinished;
      joiner.unfinished = __funnelshift_l(word, next, shift);
      word = next;
    }
    joiner.at += length;
  }
};

__device__ inline void store_offsets(const Destination& to, Tile tile, u64 position, const u32 (&starts)[THREAD_ROWS]) {
  if (to.offset_width == 8 || tile.out_row % 4) {
#pragma unroll
    for (u32 k = 0; k < THREAD_ROWS; ++k) to.set_offset(tile.out_row + slot_of_row(k), position + starts[k]);
    return;
  }
  u32* const out = static_cast<u32*>(to.offsets) + tile.out_row + slot_of_row(0);
  const u32 base = position;
#pragma unroll
  for (u32 k = 0; k < THREAD_ROWS; k += 4) {
    const uint4 four = make_uint4(base + starts[k], base + starts[k + 1], base + starts[k + 2], base + starts[k + 3]);
    __stcs(reinterpret_cast<uint4*>(out + k / NEIGHBOURS * BLOCK * NEIGHBOURS + k % NEIGHBOURS), four);
  }
}

// Bit k of `valid` is for the thread's row k. The whole warp must call.
__device__ inline void store_validity(u32* bitmap, Tile tile, u32 valid) {
  constexpr u32 LANES = WARP / NEIGHBOURS;  // that share a word
#pragma unroll
  for (u32 k = 0; k < THREAD_ROWS; k += NEIGHBOURS) {
    u32 word = (valid >> k) % (1 << NEIGHBOURS) << threadIdx.x % LANES * NEIGHBOURS;
#pragma unroll
    for (u32 distance = 1; distance < LANES; distance *= 2) word |= __shfl_xor_sync(WHOLE_WARP, word, distance);
    if (threadIdx.x % LANES == 0) store_bits(bitmap, tile.out_row + slot_of_row(k), word, tile);
  }
}

// The length that all of a small dictionary's values have, as flags and codes do; or else 0.
template <typename Tree>
__device__ inline u32 common_length(const Tree& tree) {
  if (tree.value_count() > BLOCK) return 0;
  const Record first = Record::at(tree.records, 0);
  const Record mine = Record::at(tree.records, threadIdx.x < tree.value_count() ? threadIdx.x : 0);
  return __syncthreads_or(mine.length() != first.length() || mine.head & Record::ABSENT) ? 0 : first.length();
}

// The first pass, as in `write_offsets`: a stretch's size goes to `values`.
template <typename Shape>
__device__ inline void sum_records(const Shape& shape, const Destination& to, Faults& faults) {
  u64* const sum = static_cast<u64*>(to.values) + to.block();
  // Then no code needs reading. The second pass reports a bad one, and writes less than this.
  if (const u32 length = to.validity ? 0 : common_length(shape.tree)) {
    const Stretch stretch = to.stretch();
    if (threadIdx.x == 0) *sum = length * (stretch.end - stretch.begin);
    return;
  }
  u64 size = 0, total;
  for_each_tile(shape, to, faults, [&](Tile tile) {
    u32 valid = 0;
    bool is_done = false;
    if (tile.is_whole()) {
      const ThreadRecords rows(shape.tree, tile, faults);
      is_done = rows.are_all_present();
      u32 lengths = 0;
#pragma unroll
      for (const Record record : rows.records) lengths += record.length();
      if (is_done) size += lengths;
      if (is_done && to.validity) {
#pragma unroll
        for (u32 k = 0; k < THREAD_ROWS; ++k) valid |= u32(rows.records[k].head != Record::OF_NULL) << k;
      }
    }
#pragma unroll 1
    for (u32 k = 0; !is_done && k < THREAD_ROWS; ++k) {
      const u32 slot = slot_of_row(k);
      if (slot < tile.begin || tile.end <= slot) continue;
      const Item<Span> item = shape.tree.get(tile.chunk_row(slot), faults);
      if (item.valid) size += u32(item.value.length), valid |= 1 << k;
    }
    if (to.validity) store_validity(to.validity, tile, valid);
  });
  block_exclusive_sum<BLOCK>(size, total);
  if (threadIdx.x == 0) *sum = total;
}

// As `copy_tile`, for a whole one. If it cannot, it writes nothing and all threads give false.
template <typename Tree>
__device__ inline bool join_tile(const Tree& tree, const Destination& to, Tile tile, u32* staged, u64& position,
                                 Faults& faults) {
  const ThreadRecords rows(tree, tile, faults);
  if (__syncthreads_or(!rows.are_all_present())) return false;
  u32 starts[THREAD_ROWS];
  const u32 size = rows.place(starts), lead = position % 16;
  if (size > RECORD_STAGED_BYTES) return false;
  store_offsets(to, tile, position, starts);
  if (__syncthreads_or(rows.has_longer_than(Record::HEAD_BYTES))) rows.join_words(tree.records, staged, lead, starts);
  else rows.join_bytes(reinterpret_cast<u8*>(staged) + lead, starts);
  __syncthreads();
  copy_out<BLOCK>(to.text + (position - lead), staged, lead, lead + size);
  position += size;
  return true;
}

// The second pass, as `write_strings`.
template <typename Shape>
__device__ inline void write_records(const Shape& shape, const Destination& to, Faults& faults) {
  union alignas(16) Room {
    u32 joined[(RECORD_STAGED_BYTES + 16) / 4];
    StagedSpans spans;
  };
  __shared__ Room room;
  for_each_tile_of_text(shape, to, faults, [&](Tile tile, u64& position) {
    if (tile.is_whole() && join_tile(shape.tree, to, tile, room.joined, position, faults)) return;
    copy_tile(shape.tree, to, tile, room.spans, position, faults);
  });
}
