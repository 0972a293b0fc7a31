// The CRC-32 of many spans, as zlib computes it.
//
// A CRC is linear. Each byte or word adds itself, times x to the power of the bits from its start
// to the span's end, modulo the CRC's polynomial. So the parts of a span can be taken in any order:
// 1. `add_pieces` gives a warp each piece. A lane sums every 32nd word by Horner's rule, and moves
//    its sum to the span's end. The warp adds the result to the span's `difference`.
// 2. `report_mismatches` flags the spans whose difference is not 0.
//
// Polynomials have their lowest power in the highest bit, and adding them is exclusive or.
#include "runtime/types.cuh"

struct Span {
  const u8* data;
  u32* faults;
  u32 size;
  u32 first_piece;  // every span has a piece, even if it is empty
  u32 difference;   // at first, the expected CRC
  u32 unused;
};

// `of[d][v]` is x to the power of the bits in v * 256^d bytes.
struct Powers {
  u32 of[4][256];
};

constexpr u32 PIECE_WORDS = PIECE_BYTES / 4;

__device__ inline u32 product(u32 a, u32 b) {
  u32 sum = 0;
#pragma unroll 8
  for (u32 bit = 0; bit < 32; ++bit, a <<= 1) {
    sum ^= a >> 31 ? b : 0;
    b = b >> 1 ^ (b & 1 ? POLYNOMIAL : 0);
  }
  return sum;
}

__device__ inline u32 moved(u32 value, u32 bytes, const Powers& powers) {
  for (u32 digit = 0; bytes && value; ++digit, bytes >>= 8) {
    if (bytes & 255) value = product(value, powers.of[digit][bytes & 255]);
  }
  return value;
}

__device__ inline Span& owner(Span* spans, u32 count, u32 piece) {
  u32 low = 0, high = count;
  while (high - low > 1) {
    const u32 middle = (low + high) / 2;
    (spans[middle].first_piece <= piece ? low : high) = middle;
  }
  return spans[low];
}

// This lane's share of what lies outside the aligned words: up to 3 bytes at each end, and the
// ones with which a CRC starts and ends.
__device__ inline u32 edges(const u8* data, u32 size, u32 head, u32 lane, const Powers& powers) {
  const u32 loose = head + (size - head) % 4;
  u32 value = 0, bytes = 0;
  if (lane < loose) {
    bytes = lane < head ? size - lane : loose - lane;
    value = data[size - bytes];
  } else if (lane < loose + 2) {
    bytes = lane == loose ? size : 0;
    value = ~0u;
  }
  return moved(value, bytes, powers);
}

extern "C" __global__ void add_pieces(const Powers* powers, Span* spans, u32 count, u32 pieces) {
  // Each byte of a sum, moved past one word of every lane.
  __shared__ u32 step[4][256];
  for (u32 k = threadIdx.x; k < 4 * 256; k += blockDim.x) {
    step[k / 256][k % 256] = product(k % 256 << k / 256 * 8, powers->of[0][4 * WARP]);
  }
  __syncthreads();
  const u32 piece = global_thread() / WARP, lane = threadIdx.x % WARP;
  if (piece >= pieces) return;

  Span& span = owner(spans, count, piece);
  const u32 size = span.size, head = least<u32>(-reinterpret_cast<u64>(span.data) % 4, size);
  const u32 first = (piece - span.first_piece) * PIECE_WORDS;
  const u32 stop = least(first + PIECE_WORDS, (size - head) / 4);
  u32 sum = 0, word = first + lane;
#pragma unroll 8
  for (; word < stop; word += WARP) {
    sum = step[0][sum & 255] ^ step[1][sum >> 8 & 255] ^ step[2][sum >> 16 & 255] ^
          step[3][sum >> 24] ^ __ldg(reinterpret_cast<const u32*>(span.data + head) + word);
  }
  sum = moved(sum, size - head - 4 * (word - WARP), *powers);
  if (first == 0) sum ^= edges(span.data, size, head, lane, *powers);
  for (u32 flip = 1; flip < WARP; flip *= 2) sum ^= __shfl_xor_sync(WHOLE_WARP, sum, flip);
  if (lane == 0) atomicXor(&span.difference, sum);
}

extern "C" __global__ void report_mismatches(const Span* spans, u32 count, u32 bit) {
  const u64 k = global_thread();
  if (k < count && spans[k].difference) atomicOr(spans[k].faults, bit);
}
