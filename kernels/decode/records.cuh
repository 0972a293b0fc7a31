// The second pass over strings with records, which writes their offsets and their text.
//
// A tile's text is joined in shared memory, and then stored 16 bytes at a time. Tiles that are not
// whole, have a row without a record or have too much text go to `copy_rows`.
#pragma once
#include "decode/record_rows.cuh"
#include "decode/rows.cuh"

__device__ inline bool has_aligned_offsets(const Destination& to, Tile tile) {
  return to.offset_width == 4 && tile.out_row % NEIGHBOURS == 0;
}

// The aligned offsets of the run that starts at the thread's row k.
__device__ inline void store_run_offsets(const Destination& to, Tile tile, u32 k, u32 base, const u32* starts) {
  const uint4 four = make_uint4(base + starts[0], base + starts[1], base + starts[2], base + starts[3]);
  __stcs(reinterpret_cast<uint4*>(static_cast<u32*>(to.offsets) + tile.out_row + slot_of_row(k)), four);
}

// Joins a run's strings a word at a time. The word at `out` has `bits` so far, and is not yet stored.
struct RunText {
  u32* out;
  u32 bits, unfinished;

  __device__ static RunText at(u32* staged, u32 byte) { return {staged + byte / 4, byte % 4 * 8, 0}; }

  // For a string that its head holds whole.
  __device__ void append_head(Record record) {
    const u32 filled = bits + 8 * record.length(), low = record.first_word(), high = record.next_three_bytes();
    unfinished |= low << bits;
    if (filled >= 32) *out++ = unfinished, unfinished = __funnelshift_l(low, high, bits);
    if (filled >= 64) *out++ = unfinished, unfinished = __funnelshift_l(high, 0, bits);
    bits = filled % 32;
  }

  __device__ void append(Record record, const u32* rest) {
    const u32 filled = bits + 8 * record.length();
    u32 word = record.first_word();
    unfinished |= word << bits;
#pragma unroll
    for (u32 k = 0; 4 * k < Record::MAX_BYTES && 32 * (k + 1) <= filled; ++k) {
      const u32 next = load(rest + k * RECORD_GROUP);
      out[k] = unfinished;
      unfinished = __funnelshift_l(word, next, bits);
      word = next;
    }
    out += filled / 32;
    bits = filled % 32;
  }
};

// The records of a thread's rows of a whole tile.
struct ThreadRecords {
  u32 numbers[THREAD_ROWS];
  Record records[THREAD_ROWS], all{0};  // the last has the bits of all the others

  template <typename Tree>
  __device__ ThreadRecords(const Tree& tree, Tile tile, const Record* staged, Faults& faults) {
#pragma unroll
    for (u32 k = 0; k < THREAD_ROWS; ++k) numbers[k] = tree.number(tile.chunk_row(slot_of_row(k)), faults);
    if (tree.stages_heads) {
#pragma unroll
      for (u32 k = 0; k < THREAD_ROWS; ++k) records[k] = staged[numbers[k]];
    } else {
#pragma unroll
      for (u32 k = 0; k < THREAD_ROWS; ++k) records[k] = Record::at(tree.records, numbers[k]);
    }
#pragma unroll
    for (const Record record : records) all.head |= record.head;
  }

  // Finds where the thread's runs start in the tile's text, and the size of that. It has one
  // barrier, and all threads give false if any lacks a record.
  __device__ bool place(u32 (&starts)[RUNS], u32& size) const {
    __shared__ u32 warp_sums[BLOCK / WARP];
    u32 sizes[RUNS] = {}, totals = 0;
#pragma unroll
    for (u32 k = 0; k < THREAD_ROWS; ++k) sizes[k / NEIGHBOURS] += records[k].length();
    const u32 both = sizes[0] + (sizes[1] << 16), through = warp_inclusive_sum(both);
    if (threadIdx.x % WARP == WARP - 1) warp_sums[threadIdx.x / WARP] = through;
    if (__syncthreads_or(all.tag() & Record::ABSENT)) return false;
    u32 before = through - both;
#pragma unroll
    for (u32 warp = 0; warp < BLOCK / WARP; ++warp) {
      if (warp < threadIdx.x / WARP) before += warp_sums[warp];
      totals += warp_sums[warp];
    }
    starts[0] = u16(before), starts[1] = u16(totals) + (before >> 16);
    size = u16(totals) + (totals >> 16);
    return true;
  }

  __device__ void store_offsets(const Destination& to, Tile tile, u64 position, const u32 (&starts)[RUNS]) const {
    u32 each[THREAD_ROWS];
#pragma unroll
    for (u32 k = 0; k < THREAD_ROWS; ++k) each[k] = k % NEIGHBOURS ? each[k - 1] + records[k - 1].length() : starts[k / NEIGHBOURS];
    if (has_aligned_offsets(to, tile)) {
#pragma unroll
      for (u32 k = 0; k < THREAD_ROWS; k += NEIGHBOURS) store_run_offsets(to, tile, k, position, each + k);
    } else {
#pragma unroll
      for (u32 k = 0; k < THREAD_ROWS; ++k) to.set_offset(tile.out_row + slot_of_row(k), position + each[k]);
    }
  }

  __device__ void join(const u32* dictionary, RunText (&texts)[RUNS]) const {
    if (__any_sync(WHOLE_WARP, all.length() > Record::HEAD_BYTES)) {
#pragma unroll
      for (u32 k = 0; k < THREAD_ROWS; ++k) texts[k / NEIGHBOURS].append(records[k], Record::rest(dictionary, numbers[k]));
    } else {
#pragma unroll
      for (u32 k = 0; k < THREAD_ROWS; ++k) texts[k / NEIGHBOURS].append_head(records[k]);
    }
  }

  // For rows that all have `length` bytes, at most 4. A run is then whole words, and needs no staging.
  __device__ void store_equals(const Destination& to, Tile tile, u64 position, u32 length) const {
#pragma unroll
    for (u32 k = 0; k < THREAD_ROWS; k += NEIGHBOURS) {
      const u32 start = slot_of_row(k) * length, starts[NEIGHBOURS] = {0, length, 2 * length, 3 * length};
      store_run_offsets(to, tile, k, position + start, starts);
      const u32 a = records[k].first_word(), b = records[k + 1].first_word();
      const u32 c = records[k + 2].first_word(), d = records[k + 3].first_word();
      u32* const out = reinterpret_cast<u32*>(to.text + position + start);
      if (length == 1) __stcs(out, a + (b << 8) + (c << 16) + (d << 24));
      else if (length == 2) __stcs(reinterpret_cast<u64*>(out), u64(c + (d << 16)) << 32 | (a + (b << 16)));
      else if (length == 3) __stwb(out, a + (b << 24)), __stwb(out + 1, (b >> 8) + (c << 16)), __stwb(out + 2, (c >> 16) + (d << 8));
      else __stcs(reinterpret_cast<uint4*>(out), make_uint4(a, b, c, d));
    }
  }
};

// As `copy_rows`, for a whole tile. If it cannot, it writes nothing and all threads give false.
template <typename Tree>
__device__ inline bool join_tile(const Tree& tree, const Destination& to, Tile tile, u32* staged, const Record* heads,
                                 u32 length_of_all, u64& position, Faults& faults) {
  const ThreadRecords rows(tree, tile, heads, faults);
  if (0 < length_of_all && length_of_all <= 4 && position % 16 == 0 && has_aligned_offsets(to, tile)) {
    if (rows.all.tag() & Record::ABSENT) faults |= BAD_CODE;  // every value has a record
    rows.store_equals(to, tile, position, length_of_all);
    position += TILE * length_of_all;
    return true;
  }
  u32 starts[RUNS] = {}, size = 0;
  // Its barrier also lets the last tile's readers leave `staged`.
  if (!rows.place(starts, size) || size > u32(tree.text_room)) return false;
  rows.store_offsets(to, tile, position, starts);
  const u32 lead = position % 16;
  RunText texts[RUNS] = {RunText::at(staged, lead + starts[0]), RunText::at(staged, lead + starts[1])};
  rows.join(tree.records, texts);
  // The run that finishes a word stores it with zeros for the earlier runs' bytes. None finishes the last.
  if (threadIdx.x == 0) staged[(lead + size) / 4] = 0;
  __syncthreads();
#pragma unroll
  for (const RunText& text : texts) {
    if (text.unfinished) atomicOr(text.out, text.unfinished);
  }
  __syncthreads();
  copy_out<BLOCK>(to.text + (position - lead), staged, lead, lead + size);
  position += size;
  return true;
}

// The second pass, as `write_strings`.
template <typename Shape>
__device__ inline void write_records(const Shape& shape, const Destination& to, Faults& faults) {
  extern __shared__ __align__(16) u32 shared[];
  const auto& tree = shape.tree;
  Record* const heads = reinterpret_cast<Record*>(shared + (u32(tree.text_room) + RECORD_TEXT_SLACK) / 4);
#pragma unroll 8
  for (u32 k = threadIdx.x; k < (tree.stages_heads ? tree.record_count() : 0); k += BLOCK) {
    heads[k] = Record::at(tree.records, k);
  }
  const u32 length_of_all = common_length(tree);
  u64 position = load(static_cast<const u64*>(to.values) + to.block());
  for_each_stretch(tree, to, [&](const Destination& part) {
    for_each_tile(shape, part, faults, [&](Tile tile) {
      if (tile.is_whole() && join_tile(tree, to, tile, shared, heads, length_of_all, position, faults)) return;
      copy_rows(tree, to, tile, shared, tree.text_room, position, faults);
    });
  });
  // The chunk's last offset is also the next one's first, and both store it.
  if (threadIdx.x == 0 && to.block() + 1 == to.blocks) to.set_offset(to.row + to.take, position);
}
