// Snappy, with a warp for each piece of up to 64 KiB. A page's pieces are simply joined.
//
// In a round, each lane looks for a match at one of 32 positions. The warp then takes matches
// greedily from the left, and all write at once. The longer nothing has matched, the further apart
// the positions are, so a piece that cannot shrink takes a few dozen rounds. Its last literal is
// never copied here: only its tag is written.
#include "encode/copying.cuh"
#include "runtime/scan.cuh"

constexpr u32 SLOTS = 1u << HASH_BITS;
// A lane compares LOOK bytes by itself. Loading them can touch 4 more.
constexpr u32 LOOK = 16, MARGIN = LOOK + 4;
constexpr u32 SHORTEST = 4;

struct Piece {
  const u8* source;
  u64 size;
  u64 page_size;  // the page's size in its first piece, which must begin with that; otherwise 0
  u8* target;
};

struct Compressed {
  u64 size;
  u64 tail;  // how many of the source's last bytes must follow as they are
};

struct Window {
  u32 words[LOOK / 4];

  __device__ explicit Window(const u8* at) {
    const u32 skipped = reinterpret_cast<u64>(at) % 4;
    const u32* aligned = reinterpret_cast<const u32*>(at - skipped);
#pragma unroll
    for (u32 k = 0; k < LOOK / 4; ++k) words[k] = __funnelshift_r(aligned[k], aligned[k + 1], 8 * skipped);
  }

  __device__ u32 common_bytes(const Window& other) const {
    u32 length = LOOK;
#pragma unroll
    for (int k = LOOK / 4 - 1; k >= 0; --k) {
      if (const u32 difference = words[k] ^ other.words[k]) length = 4 * k + (__ffs(difference) - 1) / 8;
    }
    return length;
  }
};

// Finds the full length of a match. The whole warp must call it.
__device__ inline u32 whole_length(const u8* in, u32 size, u32 start, u32 earlier) {
  for (u32 length = LOOK;; length += 4 * WARP) {
    const u32 own = length + 4 * threadIdx.x;
    const u32 difference = start + own + 8 <= size ? four_bytes(in + start + own) ^ four_bytes(in + earlier + own) : 1;
    if (const u32 ends = __ballot_sync(WHOLE_WARP, difference)) {
      return __shfl_sync(WHOLE_WARP, own + (__ffs(difference) - 1) / 8, __ffs(ends) - 1);
    }
  }
}

__device__ inline u32 literal_tag_size(u32 length) { return !length ? 0 : length <= 60 ? 1 : length <= 256 ? 2 : 3; }

__device__ inline void put_literal_tag(u8* out, u32 length) {
  const u32 size = literal_tag_size(length);
  if (size > 0) out[0] = (size == 1 ? length - 1 : 58 + size) << 2;
  if (size > 1) out[1] = length - 1;
  if (size > 2) out[2] = (length - 1) >> 8;
}

// A copy element covers at most 64 bytes. The last one takes 2 bytes rather than 3 if it is short
// and near.
__device__ inline bool ends_short(u32 length, u32 distance) { return distance < 2048 && (length - 1) % 64 - 3 < 8; }

__device__ inline u32 copy_size(u32 length, u32 distance) { return 3 * ((length + 63) / 64) - ends_short(length, distance); }

__device__ inline void put_copy(u8* out, u32 length, u32 distance) {
  for (; length; length -= least(length, 64u), out += 3) {
    const bool is_short = length <= 64 && ends_short(length, distance);
    out[0] = is_short ? 1 | (length - 4) << 2 | distance >> 8 << 5 : 2 | (least(length, 64u) - 1) << 2;
    out[1] = distance;
    if (!is_short) out[2] = distance >> 8;
  }
}

extern "C" __global__ void compress_snappy(const Piece* pieces, Compressed* found) {
  __shared__ __align__(16) u16 latest[SLOTS];  // where each hash of 4 bytes was last seen
  const Piece piece = pieces[blockIdx.x];
  const u8* const in = piece.source;
  const u32 size = piece.size, lane = threadIdx.x, lower_lanes = (1u << lane) - 1;
  for (u32 k = lane; k < SLOTS / 8; k += WARP) reinterpret_cast<uint4*>(latest)[k] = make_uint4(0, 0, 0, 0);
  u32 written = 0;
  for (u32 rest = piece.page_size; rest; rest >>= 7, ++written) {
    if (lane == 0) piece.target[written] = (rest & 127) | (rest > 127) << 7;
  }

  u32 done = 0;  // the bytes before it have been encoded
  for (u32 round = 0; round + MARGIN <= size;) {
    __syncwarp();
    const u32 stride = 1 + (round - done) / SKIP_BYTES, position = round + lane * stride;
    const bool is_inside = position + MARGIN <= size;
    const Window window(in + (is_inside ? position : 0));
    const u32 hash = window.words[0] * 0x9E3779B1u >> (32 - HASH_BITS);
    const u32 peers = __match_any_sync(WHOLE_WARP, is_inside ? hash : SLOTS);
    const u32 earlier = peers & lower_lanes ? round + (31 - __clz(peers & lower_lanes)) * stride : latest[hash];
    u32 length = is_inside && earlier < position ? window.common_bytes(Window(in + earlier)) : 0;

    // A lane that is taken writes the literal before its match too. Wide rounds take only one.
    const u32 literal_start = done;
    u32 taken = 0, literal = 0;
    bool is_covered = false;
    for (u32 left = __ballot_sync(WHOLE_WARP, length >= SHORTEST); left;) {
      const u32 next = __ffs(left) - 1, start = round + next * stride;
      u32 whole = __shfl_sync(WHOLE_WARP, length, next);
      if (whole == LOOK) whole = whole_length(in, size, start, __shfl_sync(WHOLE_WARP, earlier, next));
      if (lane == next) length = whole, literal = start - done;
      taken |= 1u << next;
      done = start + whole;
      is_covered |= lane > next && (position < done || stride > 1);
      left = stride > 1 || done - round >= WARP ? 0 : left & ~0u << (done - round);
    }

    // Of the lanes with one hash, only the last stores, so that no race decides the output.
    const u32 storing = __ballot_sync(WHOLE_WARP, is_inside && !is_covered);
    __syncwarp();
    if ((peers & storing) >> lane == 1) latest[hash] = position;

    if (taken) {
      const bool is_taken = taken >> lane & 1;
      const u32 distance = position - earlier, copy_bytes = is_taken ? copy_size(length, distance) : 0;
      const u32 own = literal_tag_size(literal) + literal + copy_bytes;
      const u32 end = written + warp_inclusive_sum(own), literal_end = end - copy_bytes;
      if (is_taken) {
        put_literal_tag(piece.target + end - own, literal);
        put_copy(piece.target + literal_end, length, distance);
      }
      // The first literal can be long. Each byte of the later ones is a lane's own.
      const u32 first_length = round + (__ffs(taken) - 1) * stride - literal_start;
      u8* const first_target = piece.target + written + literal_tag_size(first_length);
      for (u32 k = lane; k < first_length; k += WARP) first_target[k] = in[literal_start + k];
      const u32 to_next = __ffs(taken >> lane), next_end = __shfl_sync(WHOLE_WARP, literal_end, lane + to_next - 1);
      if (to_next > 1 && !is_covered && taken & lower_lanes) piece.target[next_end - (to_next - 1)] = window.words[0];
      written = __shfl_sync(WHOLE_WARP, end, WARP - 1);
    }
    round = taken && stride > 1 ? done : greatest(done, round + WARP * stride);
  }
  if (lane) return;
  put_literal_tag(piece.target + written, size - done);
  found[blockIdx.x] = {written + literal_tag_size(size - done), size - done};
}
