// Strings from tokens, once their offsets are known.
//
// A warp takes some rows, whose codes are one stream. In each round a thread looks up neighbouring
// codes, a prefix sum places their bytes in shared memory, and the warp copies that out.
#pragma once
#include "decode/joiner.cuh"
#include "decode/nodes/tokens.cuh"

// The token has at most MAX_BYTES, and the words around it may be loaded.
template <u32 MAX_BYTES>
__device__ inline void append_token(Joiner& joiner, const u32* dictionary, Token token) {
  constexpr u32 WORDS = MAX_BYTES / 4 + 1;
  const u32 lead = joiner.at % 4, filled = lead + token.length();
  const i32 from = token.offset() - lead;
  const u32* source = dictionary + (from >> 2);
  const u32 skipped = from & 3;
  u32 raw[WORDS + 1];
#pragma unroll
  for (u32 k = 0; k <= WORDS; ++k) raw[k] = k < 2 || 4 * k < skipped + filled ? source[k] : 0;
#pragma unroll
  for (u32 k = 0; k < WORDS; ++k) {
    u32 word = __funnelshift_r(raw[k], raw[k + 1], 8 * skipped);
    if (k == 0) word = joiner.unfinished ^ ((joiner.unfinished ^ word) & ~0u << 8 * lead);
    if (k + 1 < WORDS && 4 * k + 4 <= filled) joiner.staged[joiner.at / 4 + k] = word;
    if (4 * k <= filled) joiner.unfinished = word;
  }
  joiner.at += token.length();
}

template <typename Shape>
__device__ inline void write_tokens(const Shape& shape, const Destination& to, Faults& faults) {
  using Tree = decltype(shape.tree);
  constexpr u32 WARPS = JOIN_BLOCK / WARP, PER_THREAD = JOIN_THREAD_BYTES / Tree::MAX_BYTES;
  constexpr u32 STAGED_WORDS = (WARP * JOIN_THREAD_BYTES + 16) / 4;
  extern __shared__ __align__(16) u32 shared[];
  const Tree& tree = shape.tree;
  const Dictionary dictionary = tree.dictionary(shared + WARPS * STAGED_WORDS, faults);
  __syncthreads();

  const u32 warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
  const u64 share = to.block() * WARPS + warp, shares = to.blocks * WARPS;
  const u32 first_row = to.take * share / shares, end_row = to.take * (share + 1) / shares;
  if (first_row == end_row) return;
  const u64 first = index_at(tree.offsets, to.skip + first_row, faults);
  const u64 stop = index_at(tree.offsets, to.skip + end_row, faults);
  if (first > stop || stop > u64(tree.length)) {
    faults |= BAD_OFFSET;
    return;
  }
  u64 position = to.offset(to.row + first_row);
  const u64 end = to.offset(to.row + end_row);
  u32* const staged = shared + warp * STAGED_WORDS;
  u32 floor = first, flaws = 0;
#pragma unroll 1
  for (i64 round = first - (first + tree.lead()) % PER_THREAD; round < i64(stop); round += WARP * PER_THREAD) {
    floor = tree.token_start(greatest<i64>(round, first), floor);
    const i64 code = round + lane * PER_THREAD;
    const auto before = [&](i64 limit) { return u32(greatest<i64>(least<i64>(limit - code, PER_THREAD), 0)); };
    Token tokens[PER_THREAD] = {};
    if (before(first) < before(stop)) tree.read(dictionary, code, before(first), before(stop), floor, tokens, faults);
    u32 size = 0;
#pragma unroll
    for (const Token token : tokens) size += token.length(), flaws |= token.bits;
    const u32 through = warp_inclusive_sum(size), total = __shfl_sync(WHOLE_WARP, through, WARP - 1);
    const u32 lead = position % 16;
    position += total;
    if (position > end) break;
    Joiner joiner{staged, lead + through - size, lead + through - size, 0};
#pragma unroll
    for (const Token token : tokens) append_token<Tree::MAX_BYTES>(joiner, dictionary.words, token);
    __syncwarp();
    joiner.finish();
    __syncwarp();
    u8* const out = static_cast<u8*>(to.values) + position - total - lead;
    copy_out<WARP>(out, staged, lead, lead + total);
    __syncwarp();
  }
  faults |= Token{flaws}.faults() | (position == end ? 0 : BAD_LENGTH);
}
