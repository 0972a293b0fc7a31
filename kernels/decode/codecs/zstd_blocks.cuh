// The walk over a stream's frames and blocks, and what the later stages know about each block.
#pragma once
#include "decode/codecs/zstd_bits.cuh"

namespace zstd {

constexpr u32 MAX_BLOCK = 128 << 10, MIN_MATCH = 3, BLOCK_TILES = MAX_BLOCK / TILE;
constexpr u64 UNSTATED = ~0ull;

enum Literals : u8 { RAW, REPEATED_BYTE, ONE_STREAM, FOUR_STREAMS };
enum Field { LITERAL_LENGTH, OFFSET, MATCH_LENGTH, FIELDS };
enum Mode { PRESET, ONE_SYMBOL, DESCRIBED, AS_BEFORE };

__device__ inline u32 mode_of(u32 modes, u32 field) { return modes >> (6 - 2 * field) & 3; }

struct Stream {
  const u8* source;
  u64 size;
  u8* target;
  u64 decoded_size;
  u32* fault;
};

// Some literals and then a match. The ends count from the start of the block.
struct Sequence {
  u64 packed;

  __device__ static Sequence of(u32 end, u32 literals_end, u32 offset) {
    return {u64(offset) << 34 | u64(literals_end) << 17 | (end - 1)};
  }
  __device__ i32 end() const { return low_bits(packed, 17) + 1; }
  __device__ i32 literals_end() const { return low_bits(packed >> 17, 17); }
  __device__ u32 offset() const { return packed >> 34; }
};

// A block may repeat the three offsets that were used last before it, and may count them down. It
// is decoded before those are known, so the largest offsets stand for "the nth, less so much". A true
// offset that large, of nearly 1 GiB, counts as damage.
constexpr u32 INHERITED = (1 << 30) - (4 << 16);

// The low half of an offset that stands for another is 0xFFFF, less the times it was counted down.
__device__ inline u32 counted_down(u32 meant, u32 offset) { return meant - least(meant, ~offset & 0xFFFF); }

struct Recent {
  u32 first, second, third;

  __device__ static Recent inherited() { return {INHERITED + 0xFFFF, INHERITED + 0x1FFFF, INHERITED + 0x2FFFF}; }

  // What an offset means if these came before it.
  __device__ u32 resolve(u32 offset) const {
    const u32 meant = offset < INHERITED + 0x10000 ? first : offset < INHERITED + 0x20000 ? second : third;
    return offset < INHERITED ? offset : counted_down(meant, offset);
  }

  __device__ Recent then(Recent later) const {
    return {resolve(later.first), resolve(later.second), resolve(later.third)};
  }
};

// A raw or run-length block is one that has only literals.
struct Block {
  // The walk fills in these members. The tree and each field's table may be described in an earlier
  // block.
  Bytes coded_literals, coded_sequences;
  const u8 *tree, *tables[FIELDS], *checksum;
  u8* literals;
  Sequence* sequences;
  u32* fault;
  u64 frame_size;
  u32 literal_count, sequence_count, max_size;
  Literals literal_form;
  bool starts_frame, ends_frame;
  // Decoding the sequences fills in these. A damaged block has a size over the maximum.
  u32 size;
  Recent after;
  u16 tile_sequences[BLOCK_TILES + 1];  // the sequence in which each tile starts
  // Placing the blocks fills in these.
  Recent before;
  u32 stream_position, frame_position;
  u8* target;

  __device__ void set_fault() const { atomicOr(fault, DAMAGED); }

  // Room for literals that do not lie in the stream as they are.
  __device__ u32 literal_room() const { return literal_form >= ONE_STREAM ? literal_count : 0; }
};
static_assert(sizeof(Block) <= BLOCK_BYTES);

__device__ inline bool read_frame_header(Bytes& input, Block& block, bool& has_checksum) {
  const u32 flags = input.integer(1);
  const bool has_window = !(flags & 32);
  has_checksum = flags & 4;
  const u32 window_code = input.integer(has_window), window_log = 10 + window_code / 8;
  const u32 dictionary = input.integer((1 << flags % 4) / 2);
  const u32 size_bytes = flags >> 6 ? 1 << (flags >> 6) : !has_window;
  block.frame_size = size_bytes ? input.integer(size_bytes) + (size_bytes == 2 ? 256 : 0) : UNSTATED;
  const u64 window = has_window ? u64(8 + window_code % 8) << (window_log - 3) : block.frame_size;
  block.max_size = least<u64>(window, MAX_BLOCK);
  return !(flags & 8) && !dictionary && window_log <= 31;
}

__device__ inline bool read_literals_header(Bytes& input, Block& block) {
  const u32 kind = input.peek(0, 1) % 4, format = input.peek(0, 1) / 4 % 4;
  if (kind < 2) {
    block.literal_form = Literals(kind);
    block.literal_count = format % 2 ? input.integer(format / 2 + 2) >> 4 : input.integer(1) >> 3;
    block.coded_literals = input.take(kind == RAW ? block.literal_count : 1);
    return true;
  }
  const u32 width = format < 2 ? 10 : 4 * format + 6;
  const u64 sizes = input.integer(format < 2 ? 3 : format + 2) >> 4;
  block.literal_form = format ? FOUR_STREAMS : ONE_STREAM;
  block.literal_count = low_bits(sizes, width);
  block.coded_literals = input.take(sizes >> width);
  if (kind == 2) block.tree = block.coded_literals.data;
  return block.tree;
}

__device__ inline bool read_sequences_header(Bytes input, Block& block) {
  u32 count = input.integer(1);
  if (count >= 128) count = count < 255 ? (count - 128) * 256 + input.integer(1) : input.integer(2) + 0x7F00;
  block.sequence_count = count;
  block.coded_sequences = input;
  if (!count) return input.size == 0;
  const u32 modes = input.peek(0, 1);
  for (u32 field = 0; field < FIELDS; ++field) {
    if (mode_of(modes, field) != AS_BEFORE) block.tables[field] = input.data;
    if (!block.tables[field]) return false;
  }
  return input.size > 1 && modes % 4 == 0;
}

__device__ inline bool read_block(Bytes& input, Block& block) {
  const u32 header = input.integer(3), kind = header / 2 % 4, size = header / 8;
  Bytes content = input.take(kind == REPEATED_BYTE ? 1 : size);
  block.ends_frame = header % 2;
  if (content.overrun() || kind == 3 || size > block.max_size) return false;
  if (kind == 2) return read_literals_header(content, block) && read_sequences_header(content, block);
  block.literal_form = Literals(kind);
  block.coded_literals = content;
  block.literal_count = size;
  block.sequence_count = 0;
  return true;
}

// Calls `visit` with each block. The result says whether the headers are sound. If so, the room that
// the blocks ask for is in proportion to the stream's decoded size.
template <typename Visit>
__device__ inline bool walk(const Stream& stream, Visit visit) {
  Bytes input{stream.source, i64(stream.size)};
  u64 least_output = 0, blocks_left = SPARE_BLOCKS + stream.decoded_size / BYTES_PER_BLOCK;
  while (input.size > 0) {
    Block block{};
    const u32 magic = input.integer(4);
    if (magic >> 4 == 0x184D2A5) {  // a skippable frame
      input.take(input.integer(4));
      continue;
    }
    bool has_checksum;
    if (magic != 0xFD2FB528 || !read_frame_header(input, block, has_checksum)) return false;
    block.fault = stream.fault;
    for (block.starts_frame = true; !block.ends_frame; block.starts_frame = false) {
      if (!blocks_left-- || !read_block(input, block)) return false;
      if (block.ends_frame && has_checksum) block.checksum = input.take(4).data;
      block.size = block.literal_count + MIN_MATCH * block.sequence_count;
      least_output += block.size;
      if (block.size > block.max_size || least_output > stream.decoded_size) return false;
      visit(block);
    }
  }
  return input.size == 0;
}

}  // namespace zstd
