// Integer encodings. Arithmetic wraps.
#pragma once
#include "decode/item.cuh"

// FastLanes spreads each block of 1,024 values over lanes, each a stream of BITS values.
template <typename T>
struct FastLanes {
  static constexpr u32 BITS = 8 * sizeof(T), LANES = 1024 / BITS;

  __device__ static u32 order(u32 k) { return 0x73516240u >> 4 * k & 7; }
  __device__ static u32 lane(u32 i) { return i % LANES; }
  __device__ static u32 row(u32 i) { return 8 * order(i % 128 / LANES * LANES / 16) + i / 128 % 8; }
  // Where a lane's consecutive outputs begin when it holds deltas.
  __device__ static u32 start(u32 lane) { return 64 * (lane % 16) + 8 * order(lane / 16); }
};

// IS_NARROW says that 64-bit values are packed to at most 32 bits.
template <typename T, bool IS_NARROW>
struct BitPacked {
  i64 length;
  const T* words;
  i64 width;

  __device__ void prefetch(u32 block, u32 blocks, Faults&) const {
    prefetch_share(words, (u32(length) + 1023) / 1024 * u32(width), block, blocks);
  }

  __device__ Item<T> get(u32 i, Faults&) const {
    using Order = FastLanes<T>;
    const u32 bits = width, bit = Order::row(i) * bits;
    const T* word = words + ((i / 1024 * bits + bit / Order::BITS) * Order::LANES + Order::lane(i));
    // The lane's next word may lie just past the buffer, but is then masked away.
    const T low = load(word), *next = word + Order::LANES;
    const u64 mask = bits < 64 ? (1ull << bits) - 1 : ~0ull;
    if constexpr (sizeof(T) < 4) {
      return {T((u32(load(next)) << Order::BITS | low) >> bit % Order::BITS & u32(mask)), true};
    } else if constexpr (sizeof(T) == 4) {
      return {__funnelshift_r(low, load(next), bit) & u32(mask), true};
    } else if constexpr (IS_NARROW) {
      const u32 middle = low >> 32, high = load(reinterpret_cast<const u32*>(next));
      return {__funnelshift_r(bit & 32 ? middle : u32(low), bit & 32 ? high : middle, bit) & u32(mask), true};
    } else {
      return {(low >> bit % 64 | load(next) << 1 << (63 - bit % 64)) & mask, true};
    }
  }

  __device__ bool has_runs() const { return sizeof(T) <= 2 && u64(words) % 8 == 0; }

  // Gets RUN values, which is 4 or 8, from a multiple of RUN on. It needs `has_runs`. The values
  // lie at the same bits of consecutive lanes, so they share wide loads.
  template <u32 RUN>
  __device__ void get_run(u32 i, u32* values) const {
    using Order = FastLanes<T>;
    constexpr u32 PER_WORD = sizeof(T) == 1 ? 4 : 2;
    const u32 bits = width, bit = Order::row(i) * bits;
    const T* const low = words + ((i / 1024 * bits + bit / Order::BITS) * Order::LANES + Order::lane(i));
    const auto word_at = [](const T* lanes, u32 word) {
      if constexpr (RUN == PER_WORD) return load(reinterpret_cast<const u32*>(lanes));
      else return u32(load(reinterpret_cast<const u64*>(lanes) + word / 2) >> word % 2 * 32);
    };
#pragma unroll
    for (u32 k = 0; k < RUN; ++k) {
      // The selector takes the lane's word, and above it the lane's next.
      const u32 selector = sizeof(T) == 1 ? 0x40 + k % 4 * 0x11 : 0x5410 + k % 2 * 0x2222;
      const u32 both = __byte_perm(word_at(low, k / PER_WORD), word_at(low + Order::LANES, k / PER_WORD), selector);
      values[k] = both >> bit % Order::BITS & (1u << bits) - 1;
    }
  }
};

template <typename T, typename Offsets>
struct FrameOfReference {
  i64 length;
  u64 reference;
  Offsets offsets;

  __device__ Item<T> get(u32 i, Faults& faults) const {
    const Item<T> item = offsets.get(i, faults);
    return {T(item.value + T(reference)), item.valid};
  }
};

template <typename T, typename Folded>
struct ZigZag {
  i64 length;
  Folded folded;

  __device__ Item<T> get(u32 i, Faults& faults) const {
    const Item<T> item = folded.get(i, faults);
    return {T(item.value >> 1 ^ -(item.value & 1)), item.valid};
  }
};

// Running sums along each lane. A tile touches at most two blocks, summed in shared memory.
template <typename T, int SLOT, typename Bases, typename Deltas>
struct Delta {
  i64 length, offset;
  Bases bases;
  Deltas deltas;
  static_assert(SLOT != NO_SLOT && TILE <= 1024);

  // One spare word after every 64 keeps the lanes in different banks.
  __device__ static T& sum(u32 position) {
    __shared__ T shared[2048 + 2048 / 64];
    return shared[position % 2048 + position % 2048 / 64];
  }

  __device__ void enter_tile(u32 first_row, u32 count, Faults& faults) const {
    using Order = FastLanes<T>;
    const u32 first = (first_row + offset) / 1024, end = (first_row + offset + count - 1) / 1024 + 1;
    for (u32 i = 1024 * first + threadIdx.x; i < 1024 * end; i += BLOCK) {
      sum(i / 1024 * 1024 + Order::start(Order::lane(i)) + Order::row(i)) = deltas.get(i, faults).value;
    }
    __syncthreads();
    for (u32 k = first * Order::LANES + threadIdx.x; k < end * Order::LANES; k += BLOCK) {
      const u32 start = k / Order::LANES * 1024 + Order::start(k % Order::LANES);
      T running = bases.get(k, faults).value;
      for (u32 row = 0; row < Order::BITS; ++row) sum(start + row) = running += sum(start + row);
    }
  }

  __device__ Item<T> get(u32 i, Faults&) const { return {sum(i + u32(offset)), true}; }
};
