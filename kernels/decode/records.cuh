// The second pass over strings with records, which writes their offsets and their text.
//
// Text is joined in shared memory, and then stored 16 bytes at a time. A tile of long strings is
// joined half at a time, because shared memory is taken from the cache that look-ups need. Tiles
// that are not whole, have a row without a record or have too much text go to `copy_rows`.
#pragma once
#include "decode/record_rows.cuh"
#include "decode/rows.cuh"

// A thread has a run of NEIGHBOURS rows in each half of a tile. Their offsets fill a 16-byte store.
constexpr u32 NEIGHBOURS = 4, RUNS = THREAD_ROWS / NEIGHBOURS;
static_assert(RUNS == 2 && TILE * Record::MAX_BYTES < 1 << 16, "the runs' sizes are summed in the halves of a word");
static_assert(TILE * Record::HEAD_BYTES <= LEAST_TEXT_ROOM, "a tile of short strings always fits");

__device__ inline bool has_aligned_offsets(const Destination& to, Tile tile) {
  return to.offset_width == 4 && tile.out_row % NEIGHBOURS == 0;
}

// Stores the offsets of the run that starts at the thread's row k. They must be aligned.
__device__ inline void store_run_offsets(const Destination& to, Tile tile, u32 k, u32 base, const u32* starts) {
  const uint4 four = make_uint4(base + starts[0], base + starts[1], base + starts[2], base + starts[3]);
  __stcs(reinterpret_cast<uint4*>(static_cast<u32*>(to.offsets) + tile.out_row + slot_of_row<NEIGHBOURS>(k)), four);
}

// Joins a run's strings a word at a time. The word at `out` has `bits` so far, and is not yet stored.
struct RunText {
  u32* out;
  u32 bits, unfinished;

  __device__ static RunText at(u32* staged, u32 byte) { return {staged + byte / 4, byte % 4 * 8, 0}; }

  // Appends a string that is short enough to lie within its record's head.
  __device__ void append_head(Record record) {
    const u32 filled = bits + 8 * record.length(), low = record.first_word(), high = record.next_three_bytes();
    unfinished |= low << bits;
    if (filled >= 32) *out++ = unfinished, unfinished = __funnelshift_l(low, high, bits);
    if (filled >= 64) *out++ = unfinished, unfinished = __funnelshift_l(high, 0, bits);
    bits = filled % 32;
  }

  // Appends a string of any length. The record's pieces lie `stride` apart.
  __device__ void append(Record record, const uint4* pieces, u32 stride) {
    const u32 filled = bits + 8 * record.length(), finished = filled / 32;
    u32 word = record.first_word();
    unfinished |= word << bits;
#pragma unroll 1
    for (u32 done = 0; done < finished; done += Record::PIECE_WORDS, pieces += stride) {
      const uint4 piece = 4 * (done + 1) < record.length() ? __ldg(pieces) : make_uint4(0, 0, 0, 0);
      const u32 next[] = {piece.x, piece.y, piece.z, piece.w};
#pragma unroll
      for (u32 k = 0; k < Record::PIECE_WORDS; word = next[k++]) {
        if (k < finished - done) (out + done)[k] = unfinished, unfinished = __funnelshift_l(word, next[k], bits);
      }
    }
    out += finished;
    bits = filled % 32;
  }
};

// Stores what all threads' runs have joined, which is `size` bytes, and advances `position`.
template <u32 COUNT>
__device__ inline void store_text(const Destination& to, const RunText (&texts)[COUNT], u32* staged, u32 size, u64& position) {
  const u32 lead = position % 16;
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
}

// The records of a thread's rows of a whole tile.
struct ThreadRecords {
  u32 numbers[THREAD_ROWS];
  Record records[THREAD_ROWS], all{0};  // `all` has the bits of all the records
  u32 starts[RUNS], sizes[RUNS];        // each run's start in the tile's text; each half's size

  template <typename Tree>
  __device__ ThreadRecords(const Tree& tree, Tile tile, Faults& faults) {
    find_records<NEIGHBOURS>(tree, tile, numbers, faults);
#pragma unroll
    for (u32 k = 0; k < THREAD_ROWS; ++k) records[k] = tree.record(numbers[k]), all.head |= records[k].head;
  }

  __device__ bool lacks_any() const { return all.tag() & Record::ABSENT; }

  // Finds `starts` and `sizes`, with one barrier. Gives whether all the tile's strings lie within their heads.
  __device__ bool place() {
    __shared__ u32 warp_sums[BLOCK / WARP];
    u32 mine[RUNS] = {}, totals = 0;
#pragma unroll
    for (u32 k = 0; k < THREAD_ROWS; ++k) mine[k / NEIGHBOURS] += records[k].length();
    const u32 both = mine[0] + (mine[1] << 16), through = warp_inclusive_sum(both);
    if (threadIdx.x % WARP == WARP - 1) warp_sums[threadIdx.x / WARP] = through;
    const bool are_short = !__syncthreads_or(lacks_any() || all.length() > Record::HEAD_BYTES);
    u32 before = through - both;
#pragma unroll
    for (u32 warp = 0; warp < BLOCK / WARP; ++warp) {
      if (warp < threadIdx.x / WARP) before += warp_sums[warp];
      totals += warp_sums[warp];
    }
    sizes[0] = u16(totals), sizes[1] = totals >> 16;
    starts[0] = u16(before), starts[1] = sizes[0] + (before >> 16);
    return are_short;
  }

  __device__ void store_offsets(const Destination& to, Tile tile, u64 position) const {
    u32 each[THREAD_ROWS];
#pragma unroll
    for (u32 k = 0; k < THREAD_ROWS; ++k) each[k] = k % NEIGHBOURS ? each[k - 1] + records[k - 1].length() : starts[k / NEIGHBOURS];
    if (has_aligned_offsets(to, tile)) {
#pragma unroll
      for (u32 k = 0; k < THREAD_ROWS; k += NEIGHBOURS) store_run_offsets(to, tile, k, position, each + k);
    } else {
#pragma unroll
      for (u32 k = 0; k < THREAD_ROWS; ++k) to.set_offset(tile.out_row + slot_of_row<NEIGHBOURS>(k), position + each[k]);
    }
  }

  __device__ void store_short(const Destination& to, u32* staged, u64& position) const {
    const u32 lead = position % 16;
    RunText texts[RUNS] = {RunText::at(staged, lead + starts[0]), RunText::at(staged, lead + starts[1])};
#pragma unroll
    for (u32 k = 0; k < THREAD_ROWS; ++k) texts[k / NEIGHBOURS].append_head(records[k]);
    store_text(to, texts, staged, sizes[0] + sizes[1], position);
  }

  template <typename Tree>
  __device__ void store_long(const Tree& tree, const Destination& to, u32* staged, u64& position) const {
    const uint4* const pieces = tree.pieces();
    const u32 stride = tree.record_count();
#pragma unroll
    for (u32 run = 0; run < RUNS; ++run) {
      if (run) __syncthreads();  // wait until the first half has been read from `staged`
      RunText text[] = {RunText::at(staged, position % 16 + starts[run] - run * sizes[0])};
#pragma unroll
      for (u32 k = run * NEIGHBOURS; k < (run + 1) * NEIGHBOURS; ++k) {
        text[0].append(records[k], pieces + numbers[k], stride);
      }
      store_text(to, text, staged, sizes[run], position);
    }
  }

  // Stores rows that all have `length` bytes, at most 4. A run is then whole words, and needs no
  // staging.
  __device__ void store_equals(const Destination& to, Tile tile, u64 position, u32 length) const {
#pragma unroll
    for (u32 k = 0; k < THREAD_ROWS; k += NEIGHBOURS) {
      const u32 start = slot_of_row<NEIGHBOURS>(k) * length, each[NEIGHBOURS] = {0, length, 2 * length, 3 * length};
      store_run_offsets(to, tile, k, position + start, each);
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

// Does the work of `copy_rows` faster, for a whole tile. If it cannot, it writes nothing and all
// threads return false.
template <typename Tree>
__device__ inline bool join_tile(const Tree& tree, const Destination& to, Tile tile, u32* staged, u32 length_of_all,
                                 u64& position, Faults& faults) {
  ThreadRecords rows(tree, tile, faults);
  if (0 < length_of_all && length_of_all <= 4 && position % 16 == 0 && has_aligned_offsets(to, tile)) {
    if (rows.lacks_any()) faults |= BAD_CODE;  // every value has a record
    rows.store_equals(to, tile, position, length_of_all);
    position += TILE * length_of_all;
    return true;
  }
  const bool are_short = rows.place();  // its barrier also ends the last tile's reads of `staged`
  if (!are_short && __syncthreads_or(rows.lacks_any() || greatest(rows.sizes[0], rows.sizes[1]) > u32(tree.text_room))) {
    return false;
  }
  rows.store_offsets(to, tile, position);
  if (are_short) rows.store_short(to, staged, position);
  else rows.store_long(tree, to, staged, position);
  return true;
}

// The second pass. It does for strings with records what `write_strings` does for others.
template <typename Shape>
__device__ inline void write_records(const Shape& given, const Destination& destination, Faults& faults) {
  extern __shared__ __align__(16) u32 shared[];
  // Kept in registers, the entry's fields would crowd out the rows' records.
  __shared__ Entry<Shape> entry;
  if (threadIdx.x == 0) entry = {destination, given};
  __syncthreads();
  const Shape& shape = entry.shape;
  const Destination& to = entry.to;
  const auto& tree = shape.tree;
  u64 position = load(static_cast<const u64*>(to.values) + to.block() / u32(tree.stretches_per_sum)) +
                 load(tree.bytes_before + to.block());
  const u32 length_of_all = common_length(tree);
  for_each_tile(shape, to, faults, [&](Tile tile) {
    if (tile.is_whole() && join_tile(tree, to, tile, shared, length_of_all, position, faults)) return;
    copy_rows(tree, to, tile, shared, tree.text_room, position, faults);
  });
  // The chunk's last offset is also the next one's first, and both store it.
  if (threadIdx.x == 0 && to.block() + 1 == to.blocks) to.set_offset(to.row + to.take, position);
}
