// Taking a few rows of many flat columns at once.
#include "compute/view.cuh"
#include "runtime/scan.cuh"

// A column, and the buffers of its result, which start as zeros. A text's `data` are its offsets.
struct Taken {
  View from;
  u32* validity;
  u8* data;
};

// The rows to take. A negative number gives a null.
struct Listed {
  const void* rows;
  u64 width, count;

  __device__ i64 at(u32 i) const { return i >= count ? -1 : width == 4 ? static_cast<const i32*>(rows)[i] : static_cast<const i64*>(rows)[i]; }
};

__device__ inline void store_bits(u32* words, u32 i, u32 count, bool bit) {
  const u32 word = __ballot_sync(WHOLE_WARP, bit);
  if (i % WARP == 0 && i < count) words[i / WARP] = word;
}

// Each block takes one column's rows, except for the bytes of text, which it only counts.
extern "C" __global__ void take_few(const Taken* columns, Listed listed, u64* text_bytes) {
  const Taken column = columns[blockIdx.x];
  const View& from = column.from;
  u64 before = 0;
  for (u32 first = 0; first < listed.count; first += BLOCK) {
    const u32 i = first + threadIdx.x;
    const i64 row = listed.at(i);
    const bool has_row = row >= 0;
    if (column.validity) store_bits(column.validity, i, listed.count, has_row && from.is_valid(row));
    if (from.kind == 'b') {
      store_bits(reinterpret_cast<u32*>(column.data), i, listed.count, has_row && bit_at(from.data, row));
    } else if (from.offsets) {
      const u64 length = has_row ? from.text(row).length : 0;
      u64 total;
      const u64 end = before + block_exclusive_sum<BLOCK>(length, total) + length;
      if (i < listed.count && from.width == 4) reinterpret_cast<u32*>(column.data)[i + 1] = end;
      if (i < listed.count && from.width == 8) reinterpret_cast<u64*>(column.data)[i + 1] = end;
      before += total;
    } else if (has_row) {
      for (u64 k = 0; k < from.width; ++k) column.data[i * from.width + k] = from.data[row * from.width + k];
    }
    __syncwarp();
  }
  if (threadIdx.x == 0) text_bytes[blockIdx.x] = before;
}

// Each warp copies one row of one column. In `out`, a column's bytes start at a multiple of
// ALIGNMENT.
extern "C" __global__ void copy_few_texts(const Taken* columns, Listed listed, const u64* text_bytes, u8* out) {
  const Taken column = columns[blockIdx.y];
  const u32 i = global_thread() / WARP;
  if (listed.at(i) < 0 || !column.from.offsets) return;
  for (u32 k = 0; k < blockIdx.y; ++k) out += (text_bytes[k] + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
  out += column.from.width == 4 ? reinterpret_cast<const u32*>(column.data)[i] : reinterpret_cast<const u64*>(column.data)[i];
  const Text text = column.from.text(listed.at(i));
  for (u64 k = threadIdx.x % WARP; k < text.length; k += WARP) out[k] = text.data[k];
}
