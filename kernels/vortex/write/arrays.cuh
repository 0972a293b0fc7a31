// A flat array as the Vortex encoder sees it, and the job that a launch does with it.
//
// Most arrays of an encoding tree are views. The values of a column's runs, for example, are the
// column itself with a list of `rows`, and the ends of the runs are that list with a `bias` of -1.
// The host defines BLOCK, the tile sizes, and the names in `Holds`, `Operation` and `Scheme`.
#pragma once
#include "encode/values.cuh"

constexpr u32 NO_ROW = 0xFFFFFFFFu;
constexpr u64 SIGN = 1ull << 63;

struct Item {
  u64 value;
  bool valid;

  __device__ bool operator==(const Item& other) const { return value == other.value && valid == other.valid; }
};

struct Found;

struct Array {
  const u8 *data, *data_end;
  const void* offsets;  // of TEXT, unless all of it has one width
  const u8* validity;
  u64 width;  // in bytes: of an offset if there are any, or else of a value

  u64 first, count;  // its rows of those buffers
  const u32* rows;   // if there are any, value i is that of row `first + rows[i]`
  u64 listed;        // how many `rows` there are; the values after them are null
  u64 is_derived;    // if so, `data` is indexed by i, and only `validity` by row

  u64 holds;
  u64 nullable;  // if not, a row that is not valid counts as a valid one
  u64 fill;      // the value of a row that is not valid
  u64 bias;      // is subtracted from every other value
  u64 stored;    // the width in the file; 0 for the least that will do

  u64 schemes;  // the encodings that may be tried
  i64 ticks;    // a timestamp's ticks per second; -1 for other extension types; else 0

  u64 operation, a, b, c;
  u8 *out, *patch_out;
  Found* found;
  u64 first_tile;

  __device__ bool is_signed() const { return holds == SIGNED || holds == DECIMAL; }
  __device__ bool is_integer() const { return holds == UNSIGNED || is_signed(); }
  __device__ Values values() const { return {data, offsets, validity, width}; }

  __device__ u32 row_of(u32 i) const { return !rows ? i : i < listed ? rows[i] : NO_ROW; }
  __device__ bool has(u32 row) const { return row != NO_ROW && values().is_valid(first + row); }

  // Integers are extended to 64 bits. Of a wider decimal it gives the lowest word.
  __device__ Item get(u32 i) const {
    const u32 row = row_of(i);
    if (holds == MASK) return {has(row), true};
    if (!has(row)) return {fill, !nullable};
    const u64 at = is_derived ? i : first + row;
    if (holds == BOOL) return {bit_at(data, at), true};
    if (width >= 8) return {*values().words(at) - bias, true};
    return {(is_signed() ? values().signed_word(at) : values().word(at)) - bias, true};
  }

  // One word of a decimal of 16 or 32 bytes.
  __device__ u64 wide_word(u32 i, u32 word) const {
    const u32 row = row_of(i);
    return has(row) ? values().words(first + row)[word] : 0;
  }

  __device__ Bytes text(u32 i) const {
    const u32 row = row_of(i);
    return has(row) ? values().bytes(first + row) : Bytes{data, 0};
  }

  // Up to eight bytes of TEXT, the first of them lowest, and zeros after the last.
  __device__ u64 word_at(const u8* at, u64 size) const {
    const u32 skip = u64(at) % 8;
    const u64* aligned = reinterpret_cast<const u64*>(at - skip);
    u64 word = 0;
    if (at - skip + 16 <= data_end) {
      word = aligned[0] >> 8 * skip | aligned[1] << 1 << (63 - 8 * skip);
      return size < 8 ? word & ((1ull << 8 * size) - 1) : word;
    }
    for (u32 k = 0; k < least<u64>(size, 8); ++k) word |= u64(at[k]) << 8 * k;
    return word;
  }
};

// A block's share of a job.
struct Tile {
  Array array;
  u32 number, begin, end;
};

template <u32 ROWS>
__device__ inline Tile own_tile(const Array* jobs, u32 count) {
  u32 low = 0;
  for (u32 high = count; high - low > 1;) {
    const u32 middle = (low + high) / 2;
    if (jobs[middle].first_tile <= blockIdx.x) low = middle;
    else high = middle;
  }
  const u32 number = blockIdx.x - jobs[low].first_tile;
  return {jobs[low], number, number * ROWS, u32(least<u64>(jobs[low].count, u64(number + 1) * ROWS))};
}

__device__ inline u32 bit_length(u64 value) { return 64 - __clzll(value); }
__device__ inline u64 zigzag(i64 value) { return u64(value) << 1 ^ u64(value >> 63); }
__device__ inline u64 low_bits(u32 count) { return count < 64 ? (1ull << count) - 1 : ~0ull; }

// What is packed in a value's place: its distance from a reference, or else its zigzag form.
__device__ inline u64 residual(u64 value, u64 reference, bool is_zigzag) {
  return is_zigzag ? zigzag(value) : value - reference;
}

// The row for sample k, which is the same on every run. If there are no more rows than `samples`,
// each is taken.
__device__ inline u32 sampled_row(u32 k, u32 samples, u64 count) {
  return count <= samples ? k : u32((mixed(k + 1) >> 32) * count >> 32);
}

__device__ inline void store(u8* out, u64 i, u32 width, u64 value) {
  if (width == 8) reinterpret_cast<u64*>(out)[i] = value;
  else if (width == 4) reinterpret_cast<u32*>(out)[i] = value;
  else if (width == 2) reinterpret_cast<u16*>(out)[i] = value;
  else out[i] = value;
}

template <typename T>
__device__ inline T warp_sum(T value) {
  for (u32 distance = 1; distance < WARP; distance *= 2) value += __shfl_xor_sync(WHOLE_WARP, value, distance);
  return value;
}

__device__ inline u64 warp_max(u64 value) {
  for (u32 distance = 1; distance < WARP; distance *= 2) {
    value = greatest(value, __shfl_xor_sync(WHOLE_WARP, value, distance));
  }
  return value;
}
