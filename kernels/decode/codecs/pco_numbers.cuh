// From latents to the bits of numbers, by the chunk's mode.
#pragma once
#include "decode/codecs/pco_chunk.cuh"

namespace pco {

// The nearest float of 16 bits, with ties to even. `value` is neither negative nor NaN.
__device__ inline u32 to_half(float value) {
  if (value >= 65520.0f) return 0x7C00;
  // The last place of 0.5 is that of a subnormal half, so the addition does the rounding.
  if (value < 0x1p-14f) return __float_as_uint(value + 0.5f) - __float_as_uint(0.5f);
  const u32 rebased = __float_as_uint(value) - ((127 - 15) << 23);
  return (rebased + 0xFFF + (rebased >> 13 & 1)) >> 13;
}

// The float that is `rank` whole floats above zero. Where floats are sparser than integers, every one is whole.
__device__ inline u64 whole_float(const Chunk& chunk, u64 rank) {
  const u64 dense = least(rank, 2ull << chunk.fraction_bits());
  const u64 start = chunk.bits == 64   ? __double_as_longlong(double(dense))
                    : chunk.bits == 32 ? __float_as_uint(float(u32(dense)))
                                       : to_half(float(u32(dense)));
  return start + (rank - dense);
}

// The whole float that `latent` stands for, times the chunk's multiplier.
__device__ inline u64 float_multiple(const Chunk& chunk, u64 latent) {
  const u64 sign = chunk.sign(), whole = whole_float(chunk, (latent & sign ? latent : ~latent) & (sign - 1));
  const u64 negative = (~latent | whole) & sign, size = whole & (sign - 1);
  // The writer's processor kept a NaN's sign and payload, and made it quiet. A GPU would drop them.
  if (size > chunk.infinity()) return negative | size | 1ull << (chunk.fraction_bits() - 1);
  const u64 factor = chunk.parameter & (sign - 1);
  const u64 product =
      chunk.bits == 64   ? __double_as_longlong(__longlong_as_double(size) * __longlong_as_double(factor))
      : chunk.bits == 32 ? __float_as_uint(__uint_as_float(size) * __uint_as_float(factor))
                         : to_half(from_half(size) * from_half(factor));
  return (negative ^ (chunk.parameter & sign)) | product;
}

// Bits above the number's own hold anything, in the result and in `secondary`.
__device__ inline u64 joined(const Chunk& chunk, u64 primary, u64 secondary) {
  if (chunk.mode == FLOAT_QUANT) {  // the secondary latent is the float's low bits as they are
    const u64 high = primary << chunk.parameter, low_mask = (1ull << chunk.parameter) - 1;
    return (primary < chunk.sign() >> chunk.parameter ? ~high & ~low_mask : high ^ chunk.sign()) ^ secondary;
  }
  u64 latent = primary;
  if (chunk.mode == INT_MULT) latent = primary * chunk.parameter + secondary;
  if (chunk.mode == FLOAT_MULT) latent = chunk.latent_of_float(float_multiple(chunk, primary)) + secondary + chunk.sign();
  if (chunk.mode == DICT) latent = chunk.metadata.at(chunk.dictionary_at + u32(primary) * chunk.bits, chunk.bits);
  return chunk.number_of(latent);
}

// A page's place in the output.
struct Numbers {
  u64 address;
  u32 bits;

  __device__ u64 get(u32 i) const {
    if (bits == 64) return reinterpret_cast<const u64*>(address)[i];
    if (bits == 32) return reinterpret_cast<const u32*>(address)[i];
    return bits == 16 ? reinterpret_cast<const u16*>(address)[i] : reinterpret_cast<const u8*>(address)[i];
  }

  __device__ void set(u32 i, u64 value) const {
    if (bits == 64) reinterpret_cast<u64*>(address)[i] = value;
    else if (bits == 32) reinterpret_cast<u32*>(address)[i] = value;
    else if (bits == 16) reinterpret_cast<u16*>(address)[i] = value;
    else reinterpret_cast<u8*>(address)[i] = value;
  }
};

}  // namespace pco
