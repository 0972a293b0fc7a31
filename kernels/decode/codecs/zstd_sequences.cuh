// The sequences of GROUP blocks, decoded by one thread block in rounds of 32 sequences.
//
// Each sequence's three FSE states depend on those before, and that chain sets the time of the whole
// call. So one warp does nothing but follow it, with a lane for each block, and notes the symbols and
// their place in the bits. Each block also has a warp of its own, which runs a round behind. It reads
// the extra bits, sums the lengths, resolves repeated offsets, and feeds the chain its next bits.
#pragma once
#include "decode/codecs/zstd_blocks.cuh"
#include "runtime/scan.cuh"

namespace zstd {

__device__ const i8 PRESETS[FIELDS][Distribution::MAX_SYMBOLS] = {
    {4, 3, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 1, 1, 1, 2, 2, 2, 2, 2, 2, 2, 2, 2, 3, 2, 1, 1, 1, 1, 1, -1, -1, -1, -1},
    {1, 1, 1, 1, 1, 1, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1},
    {1, 4, 3, 2, 2, 2, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,  1,  1,  1,  1,  1,  1, 1,
     1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1, -1, -1}};
// For the symbols past those that stand for themselves: the least length, and the extra bits.
__device__ const u32 LITERAL_BASE[20] = {16,  18,  20,  22,   24,   28,   32,   40,    48,    64,
                                         128, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768, 65536};
__device__ const u8 LITERAL_BITS[20] = {1, 1, 1, 1, 2, 2, 3, 3, 4, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16};
__device__ const u32 MATCH_BASE[21] = {35,  37,  39,  41,   43,   47,   51,   59,    67,    83,   99,
                                       131, 259, 515, 1027, 2051, 4099, 8195, 16387, 32771, 65539};
__device__ const u8 MATCH_BITS[21] = {1, 1, 1, 1, 2, 2, 3, 3, 4, 4, 5, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16};

__device__ inline u32 extra_bits(u32 field, u32 symbol) {
  if (field == LITERAL_LENGTH) return symbol < 16 ? 0 : LITERAL_BITS[symbol - 16];
  if (field == MATCH_LENGTH) return symbol < 32 ? 0 : MATCH_BITS[symbol - 32];
  return symbol;
}

// For each symbol, its least length over a byte with its number of extra bits.
struct Lengths {
  u32 literal[36], match[53];

  __device__ void fill() {
    const u32 k = threadIdx.x;
    if (k < 36) literal[k] = (k < 16 ? k : LITERAL_BASE[k - 16]) << 8 | extra_bits(LITERAL_LENGTH, k);
    if (k < 53) match[k] = (k < 32 ? k + MIN_MATCH : MATCH_BASE[k - 32]) << 8 | extra_bits(MATCH_LENGTH, k);
  }
};

// Passes over the description of a field's table, if the mode has one.
__device__ inline bool read_distribution(Bytes& input, u32 field, u32 mode, Distribution& found) {
  const u32 max_symbols = field == LITERAL_LENGTH ? 36 : field == OFFSET ? 32 : 53;
  if (mode == DESCRIBED) return found.read(input, max_symbols, field == OFFSET ? 8 : 9);
  if (mode == AS_BEFORE) return true;
  found.symbols = mode == PRESET ? max_symbols : input.integer(1) + 1;
  found.log = mode == ONE_SYMBOL ? 0 : field == OFFSET ? 5 : 6;
  if (found.symbols > max_symbols) return false;
  for (u32 k = 0; k < found.symbols; ++k) found.counts[k] = mode == PRESET ? PRESETS[field][k] : k + 1 == found.symbols;
  return true;
}

// A sequence has at most 89 bits. The ring is kept filled for two rounds past the last noted one.
constexpr i32 RING_WORDS = 256, WORDS_AHEAD = (2 * WARP + 2) * 89 / 32 + 1;
static_assert(WORDS_AHEAD + 2 * WARP < RING_WORDS);

struct alignas(8) Step {
  i32 position;
  u32 symbols;  // a byte for each field, of which six bits count
};

// What the warp that follows the chain shares with a block's own warp.
struct Workspace {
  State literal_table[512], offset_table[256], match_table[512];
  u32 ring[RING_WORDS + 1];  // the first word is also the last, so that any two can be read together
  Step steps[2][WARP];
  u32 logs[FIELDS], rounds;
  i32 top;

  __device__ u32 bits_at(i32 position) const {
    const u32* words = ring + (position >> 5 & (RING_WORDS - 1));
    return __funnelshift_r(words[0], words[1], position);
  }
};
static_assert(sizeof(Workspace) <= WORKSPACE_BYTES);

struct Chain {
  i32 position;
  u32 literal_state, offset_state, match_state;

  __device__ void start(const Workspace& space) {
    position = space.top;
    const auto read = [&](u32 count) { return low_bits(space.bits_at(position -= count), count); };
    literal_state = read(space.logs[LITERAL_LENGTH]);
    offset_state = read(space.logs[OFFSET]);
    match_state = read(space.logs[MATCH_LENGTH]);
  }

  // It may run past the block's last sequence, which does no harm.
  __device__ void follow(Workspace& space, u32 round) {
#pragma unroll 8
    for (u32 k = 0; k < WARP; ++k) {
      const State literal = space.literal_table[literal_state], offset = space.offset_table[offset_state];
      const State match = space.match_table[match_state];
      const Step step{position, __byte_perm(__byte_perm(literal, offset, 0x62), match, 0x610)};
      position -= __byte_perm(literal + offset + match, 0, 0x4441);
      const u32 bits = space.bits_at(position);
      space.steps[round % 2][k] = step;
      offset_state = next_base(offset) + low_bits(bits, offset);
      match_state = next_base(match) + low_bits(__funnelshift_r(bits, 0, offset), match);
      literal_state = next_base(literal) + low_bits(__funnelshift_r(bits, 0, offset + match), literal);
    }
  }
};

// Each lane's offset, from its coded form. `recent` moves past the warp's sequences.
//
// A sequence makes its offset the most recent. So ballots of how far each one disturbs the three tell
// which lane's offset a repeat means. That may be a repeat too, and such links are then followed.
__device__ inline u32 resolve_repeats(Recent& recent, u32 coded, bool has_literals) {
  constexpr u32 LINK = 1u << 31;
  const u32 which = coded > 3 ? 4 : coded - has_literals;  // 3 is the most recent, less one
  const u32 move_first = __ballot_sync(WHOLE_WARP, which > 0), move_second = __ballot_sync(WHOLE_WARP, which > 1);
  // The nth most recent offset after the sequences of those lanes, or a link to the lane that has it.
  const auto nth = [&](u32 n, u32 lanes) {
    if (n == 2 && lanes & move_second) lanes = low_bits(lanes, highest_bit(lanes & move_second)), n = 1;
    lanes &= move_first;
    if (n == 1 && lanes) lanes = low_bits(lanes, highest_bit(lanes)), n = 0;
    const u32 link = LINK | highest_bit(lanes) << 16 | 0xFFFF;
    return n == 2 ? recent.third : n == 1 ? recent.second : lanes ? link : recent.first;
  };
  const u32 repeated = nth(which < 3 ? which : 0, low_bits(WHOLE_WARP, threadIdx.x));
  u32 offset = which == 4 ? coded - 3 : repeated;
  if (which == 3 && offset) --offset;
  const auto follow = [&](u32 link) {
    const u32 meant = __shfl_sync(WHOLE_WARP, offset, link >> 16 & 31);
    return link & LINK ? counted_down(meant, link) : link;
  };
  while (__any_sync(WHOLE_WARP, offset & LINK)) offset = follow(offset);
  recent = {follow(nth(0, WHOLE_WARP)), follow(nth(1, WHOLE_WARP)), follow(nth(2, WHOLE_WARP))};
  return offset;
}

// The work of a block's own warp. All its lanes call each method.
struct Finisher {
  Block* block;
  Sequence* sequences;
  Bits bits;
  u32 count, literal_count;
  i32 ring_bottom;
  u32 ahead;  // this lane's word of the 32 below the ring
  u32 output_end = 0, literals_end = 0;
  Recent recent = Recent::inherited();
  bool is_sound = true;

  // Three lanes build a table each. The fourth passes the block's own descriptions to find the bits.
  __device__ bool read_tables(Workspace& space) {
    const u32 lane = threadIdx.x % WARP;
    const Bytes own = block->coded_sequences;
    Bytes input = own;
    bool is_read = true;
    if (lane <= FIELDS) {
      if (lane < FIELDS) input = {block->tables[lane], own.data + own.size - block->tables[lane]};
      const u32 modes = input.integer(1);
      Distribution found;
      for (u32 field = 0; field < FIELDS && field <= lane; ++field) {
        is_read = is_read && read_distribution(input, field, mode_of(modes, field), found);
      }
      if (is_read && lane < FIELDS) {
        State* table = lane == OFFSET ? space.offset_table : lane ? space.match_table : space.literal_table;
        found.build(table, [&](u32 symbol) { return extra_bits(lane, symbol); });
        space.logs[lane] = found.log;
      }
    }
    const i64 left = __shfl_sync(WHOLE_WARP, input.size, FIELDS);
    return __all_sync(WHOLE_WARP, is_read) && bits.open({own.data + own.size - left, left});
  }

  __device__ bool start(Workspace& space, Block& given) {
    block = &given;
    sequences = given.sequences;
    count = given.sequence_count;
    literal_count = given.literal_count;
    if (!read_tables(space)) return is_sound = false;
    if (threadIdx.x % WARP == 0) space.top = bits.top;
    ring_bottom = (bits.top >> 5) + 1;
    ahead = bits.word(ring_bottom - WARP + threadIdx.x % WARP);
    feed(space, bits.top);
    return true;
  }

  __device__ void feed(Workspace& space, i32 position) {
#pragma unroll 1
    while (ring_bottom > (position >> 5) - WORDS_AHEAD) {
      ring_bottom -= WARP;
      const i32 index = ring_bottom + threadIdx.x % WARP, slot = index & (RING_WORDS - 1);
      space.ring[slot] = ahead;
      if (slot == 0) space.ring[RING_WORDS] = ahead;
      ahead = bits.word(index - WARP);
    }
  }

  __device__ void finish_round(Workspace& space, const Lengths& lengths, u32 round) {
    const u32 lane = threadIdx.x % WARP, index = round * WARP + lane;
    const Step step = space.steps[round % 2][lane];
    feed(space, space.steps[round % 2][WARP - 1].position);
    // Past the last sequence, these values change nothing.
    u32 coded = 1, literal = 0, match = 0;
    if (index < count) {
      const u32 literal_code = lengths.literal[step.symbols & 63], match_code = lengths.match[step.symbols >> 16 & 63];
      const u32 offset_bits = step.symbols >> 8 & 31;
      i32 position = step.position;
      coded = (1u << offset_bits) + bits.read(position, offset_bits);
      const u32 extra = bits.at(position -= u8(literal_code + match_code));
      literal = (literal_code >> 8) + low_bits(extra, literal_code);
      match = (match_code >> 8) + low_bits(extra >> literal_code % 32, match_code);
      is_sound &= coded < INHERITED && (index + 1 < count || position == bits.bottom);
    }
    const u32 offset = resolve_repeats(recent, is_sound ? coded : 1, literal || index >= count);
    const u32 my_end = output_end + warp_inclusive_sum(literal + match);
    const u32 my_literals_end = literals_end + warp_inclusive_sum(literal);
    is_sound &= my_end <= MAX_BLOCK && my_literals_end <= literal_count;
    if (is_sound && index < count) {
      sequences[index] = Sequence::of(my_end, my_literals_end, offset);
      for (u32 tile = (my_end - literal - match + TILE - 1) / TILE; tile * TILE < my_end; ++tile) {
        block->tile_sequences[tile] = index;
      }
    }
    output_end = __shfl_sync(WHOLE_WARP, my_end, WARP - 1);
    literals_end = __shfl_sync(WHOLE_WARP, my_literals_end, WARP - 1);
  }

  __device__ void finish_block() {
    const bool are_sound = __all_sync(WHOLE_WARP, is_sound);
    if (threadIdx.x % WARP) return;
    block->size = are_sound ? output_end + literal_count - literals_end : ~0u;
    block->after = recent;
    for (u32 tile = (output_end + TILE - 1) / TILE; tile <= BLOCK_TILES; ++tile) block->tile_sequences[tile] = count;
  }
};

// A thread block of GROUP + 1 warps must call this.
__device__ inline void decode_sequences(Block* blocks, u32 block_count) {
  extern __shared__ Workspace spaces[];
  __shared__ Lengths lengths;
  lengths.fill();
  const u32 warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
  const bool is_chain = warp == GROUP;
  const u32 member = is_chain ? least(lane, GROUP - 1) : warp, index = blockIdx.x * GROUP + member;
  const bool has_work = !is_chain && index < block_count && blocks[index].sequence_count;
  Workspace& space = spaces[member];
  Finisher finisher;
  const bool is_started = has_work && finisher.start(space, blocks[index]);
  if (!is_chain && lane == 0) space.rounds = is_started ? (finisher.count + WARP - 1) / WARP : 0;
  __syncthreads();
  const u32 rounds = is_chain && lane >= GROUP ? 0 : space.rounds;
  u32 most_rounds = 0;
  for (u32 k = 0; k < GROUP; ++k) most_rounds = greatest(most_rounds, spaces[k].rounds);
  Chain chain;
  if (is_chain && rounds) chain.start(space);
  for (u32 round = 0; round <= most_rounds; ++round) {
    if (is_chain && round < rounds) chain.follow(space, round);
    if (!is_chain && round && round <= rounds) finisher.finish_round(space, lengths, round - 1);
    __syncthreads();
  }
  if (has_work) finisher.finish_block();
}

}  // namespace zstd
