// Arrow bitmaps: bit i is bit i % 8 of byte i / 8. Bits past the length may hold anything.
#include "runtime/types.cuh"

extern "C" __global__ void count_set(const u8* bits, u64 length, u64* count) {
  u32 found = 0;
  for (u64 byte = global_thread(); 8 * byte < length; byte += u64(gridDim.x) * blockDim.x) {
    found += __popc(bits[byte] & ((1u << least<u64>(length - 8 * byte, 8)) - 1));
  }
  for (u32 distance = WARP / 2; distance; distance /= 2) {
    found += __shfl_down_sync(WHOLE_WARP, found, distance);
  }
  if (threadIdx.x % WARP == 0) atomicAdd(count, u64(found));
}

// Sets out[i] = inner[i] && outer[i / repeat]. A null `inner` counts as all set.
extern "C" __global__ void intersect(const u8* inner, const u8* outer, u64 repeat, u64 length,
                                     u8* out) {
  const u64 byte = global_thread();
  if (8 * byte >= length) return;
  u32 bits = 0;
  for (u32 bit = 0; bit < 8 && 8 * byte + bit < length; ++bit) {
    bits |= u32(bit_at(outer, (8 * byte + bit) / repeat)) << bit;
  }
  out[byte] = inner ? bits & inner[byte] : bits;
}

extern "C" __global__ void unpack(const u8* bits, u64 length, bool* out) {
  const u64 i = global_thread();
  if (i < length) out[i] = bit_at(bits, i);
}

template <typename T>
__device__ void fill_one(const void* values, void* out, u64 i, bool keep, u64 fill) {
  static_cast<T*>(out)[i] = keep ? static_cast<const T*>(values)[i] : T(fill);
}

// Copies `count` values of `width` bytes, with `fill` for the nulls. A width of 0 means bools, and
// `count` is then the bitmap's size in bytes.
extern "C" __global__ void fill_unset(const void* values, const u8* validity, u64 count, u32 width,
                                      u64 fill, void* out) {
  const u64 i = global_thread();
  if (i >= count) return;
  if (width == 0) {
    const u8 kept = static_cast<const u8*>(values)[i] & validity[i];
    static_cast<u8*>(out)[i] = fill ? kept | ~validity[i] : kept;
  }
  if (width == 1) fill_one<u8>(values, out, i, bit_at(validity, i), fill);
  if (width == 2) fill_one<u16>(values, out, i, bit_at(validity, i), fill);
  if (width == 4) fill_one<u32>(values, out, i, bit_at(validity, i), fill);
  if (width == 8) fill_one<u64>(values, out, i, bit_at(validity, i), fill);
}

extern "C" __global__ void pack(const u8* values, u64 length, u32* out) {
  const u64 i = global_thread();
  store_warp_bits(out, length, i < length && values[i]);
}

// Appends bits at bit `at` of `out`. Each warp fills one word of `out`, so the first warp starts
// before the first bit.
extern "C" __global__ void append(const u8* bits, u64 length, u32* out, u64 at) {
  const u64 i = global_thread() - at % WARP;
  const u32 word = __ballot_sync(WHOLE_WARP, i < length && (!bits || bit_at(bits, i)));
  if (word && threadIdx.x % WARP == 0) out[(at + i) / WARP] |= word;
}
