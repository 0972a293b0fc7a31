// From a page's bits to its latents, a batch at a time. Unless it says otherwise, a function here is
// called by the whole warp that has the page.
#pragma once
#include "decode/codecs/pco_tables.cuh"

namespace pco {

constexpr u32 BATCH = 256, PER_LANE = BATCH / WARP, INTERLEAVED = 4;

// A batch, padded so that lanes that each take PER_LANE neighbours use different banks.
struct Latents {
  u64 padded[BATCH + BATCH / PER_LANE];

  __device__ u64& operator[](u32 i) { return padded[i + i / PER_LANE]; }
};

// The tANS codes of one variable in one batch, and the bins that they stand for.
struct Codes {
  u32 count, bits_used;
  u32 words[BATCH * MAX_TABLE_LOG / 32 + 3];
  u16 bins[BATCH];

  // Copies the most bits that they can take, so that the serial loop need not wait or check bounds.
  __device__ void stage(const BitSpan page, u32 position, u32 latents, u32 table_log) {
    if (threadIdx.x % WARP == 0) count = latents;
    for (u32 k = threadIdx.x % WARP; k < latents * table_log / 32 + 3; k += WARP) {
      words[k] = page.word_at(position + 32 * k);
    }
  }

  // The only serial step, which one thread calls. Four states take turns, so their loads overlap.
  __device__ void decode(const State* table, u32* saved) {
    const u32 end = count;
    u32 current[INTERLEAVED], position = 0;
#pragma unroll
    for (u32 k = 0; k < INTERLEAVED; ++k) current[k] = saved[k];
    const auto step = [&](u32 first, u32 turns) {
      const u32* at = words + position / 32;
      u64 ahead = u64(__funnelshift_r(at[1], at[2], position)) << 32 | __funnelshift_r(at[0], at[1], position);
      State states[INTERLEAVED];
#pragma unroll
      for (u32 k = 0; k < INTERLEAVED; ++k) states[k] = table[current[k]];
#pragma unroll
      for (u32 k = 0; k < INTERLEAVED; ++k) {
        const u32 bits = k < turns ? states[k].bits() : 0;
        current[k] = states[k].base() + (u32(ahead) & ~(~0u << bits));
        bins[first + k] = states[k].bin();
        ahead >>= bits;
        position += bits;
      }
    };
    u32 first = 0;
#pragma unroll 2
    for (; first + INTERLEAVED <= end; first += INTERLEAVED) step(first, INTERLEAVED);
    if (first < end) step(first, end - first);
#pragma unroll
    for (u32 k = 0; k < INTERLEAVED; ++k) saved[k] = current[k];
    bits_used = position;
  }
};

// Adds each latent's offset to its bin's lower bound, and returns the bits that the offsets took.
// `chosen` is null if there is only one bin.
__device__ inline u32 read_offsets(
    const BitSpan page, u32 position, u32 count, const Bin* bins, const u16* chosen, Latents& latents) {
  const u32 first = threadIdx.x % WARP * PER_LANE;
  u32 widths[PER_LANE], sum = 0;
  u64 lowers[PER_LANE];
#pragma unroll
  for (u32 k = 0; k < PER_LANE; ++k) {
    const bool is_inside = first + k < count;
    const Bin bin = is_inside ? bins[chosen ? chosen[first + k] : 0] : Bin{};
    lowers[k] = u64(bin.lower[1]) << 32 | bin.lower[0];
    sum += widths[k] = bin.width;
  }
  const u32 through = warp_inclusive_sum(sum);
  position += through - sum;
#pragma unroll
  for (u32 k = 0; k < PER_LANE; position += widths[k++]) lowers[k] += page.at(position, widths[k]);
#pragma unroll
  for (u32 k = 0; k < PER_LANE; ++k) latents[first + k] = lowers[k];
  return __shfl_sync(WHOLE_WARP, through, WARP - 1);
}

// The functions below undo deltas. A delta is stored with `middle` added, and sums wrap around, so
// bits above a latent's own hold anything until they are masked.

// A running sum for each order. `seeds` has their starts, and is left ready for the next batch.
__device__ inline void sum_consecutive(Latents& latents, u64* seeds, u32 order, u64 middle) {
  const u32 lane = threadIdx.x % WARP, first = lane * PER_LANE;
  u64 values[PER_LANE];
#pragma unroll
  for (u32 k = 0; k < PER_LANE; ++k) values[k] = latents[first + k] + middle;
#pragma unroll 1
  while (order--) {
    u64 sum = 0;
#pragma unroll
    for (u32 k = 0; k < PER_LANE; ++k) sum += values[k];
    u64 running = seeds[order] + warp_inclusive_sum(sum) - sum;
#pragma unroll
    for (u32 k = 0; k < PER_LANE; ++k) {
      const u64 delta = values[k];
      values[k] = running;
      running += delta;
    }
    __syncwarp();
    if (lane == WARP - 1) seeds[order] = running;
  }
#pragma unroll
  for (u32 k = 0; k < PER_LANE; ++k) latents[first + k] = values[k];
}

// Each latent is predicted from the `order` before it, which `recent` holds as a ring. The prediction
// is rounded, so this is no scan, and one thread calls. `done` counts the page's earlier latents.
__device__ inline void convolve(const Chunk& chunk, Latents& latents, u64* recent, u32 done, u32 count) {
  const u32 order = chunk.variables[PRIMARY].seeds, bits = chunk.variables[PRIMARY].bits;
#pragma unroll 1
  for (u32 i = 0; i < count; ++i) {
    const u32 oldest = (done + i) % order;
    u64 sum = chunk.bias;
#pragma unroll 1
    for (u32 k = 0, at = oldest; k < order; ++k, at = at + 1 == order ? 0 : at + 1) {
      const i32 weight = chunk.metadata.word_at(chunk.weights_at + 32 * k) ^ 1u << 31;
      sum += u64(i64(weight)) * recent[at];
    }
    const u64 predicted = greatest(i64(sum), 0ll) >> chunk.shift;
    const u64 newest = low_bits(latents[i] + (1ull << (bits - 1)) + predicted, bits);
    latents[i] = recent[oldest];
    recent[oldest] = newest;
  }
}

// Each latent adds the one that lies its distance before it, or 0 if the page has none there.
// `history` has the page's first `done` latents. Returns whether this lane's distances are sound.
template <typename History>
__device__ inline bool look_back(
    const Chunk& chunk, Latents& latents, Latents& distances, const History& history, u32 done, u32 count) {
  const u64 middle = 1ull << (chunk.variables[PRIMARY].bits - 1);
  bool is_sound = true;
  // What is left in `distances` is 0, or leads to a latent of this batch.
#pragma unroll 1
  for (u32 i = threadIdx.x % WARP; i < count; i += WARP) {
    const u32 distance = distances[i];
    is_sound &= distance && distance <= chunk.window;
    latents[i] += middle + (distance > i && distance <= done + i ? history.get(done + i - distance) : 0);
    distances[i] = distance > i ? 0 : distance;
  }
  __syncwarp();
  // Each row of lanes takes its sums from earlier rows, and then follows its own links by doubling.
#pragma unroll 1
  for (u32 first = 0; first < count; first += WARP) {
    const u32 lane = threadIdx.x % WARP, i = first + lane;
    u32 distance = i < count ? distances[i] : 0;
    u64 sum = latents[i] + (distance > lane ? latents[i - distance] : 0);
    if (distance > lane) distance = 0;
    while (__any_sync(WHOLE_WARP, distance)) {
      const u64 linked = __shfl_sync(WHOLE_WARP, sum, lane - distance);
      const u32 further = __shfl_sync(WHOLE_WARP, distance, lane - distance);
      if (distance) sum += linked;
      distance = further ? distance + further : 0;
    }
    latents[i] = sum;
    __syncwarp();
  }
  return is_sound;
}

}  // namespace pco
