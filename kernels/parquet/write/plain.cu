// Parquet's PLAIN encoding, for pages of values and for dictionaries.
#include "encode/copying.cuh"
#include "parquet/write/leaf.cuh"
#include "runtime/scan.cuh"

struct Page {
  Leaf leaf;
  u64 first, count;
  // A dictionary's entries, as rows counted from `first`; null for consecutive rows.
  const u32* rows;
  u8* target;
};

// Writes a value after its length. `threads` threads share the work, and this one is number `rank`.
__device__ inline void put_bytes(u8* out, Bytes value, u32 rank, u32 threads) {
  for (u32 k = rank; k < 4; k += threads) out[k] = value.size >> 8 * k;
  if (value.size >= 16 * threads) return copy_together(out + 4, value.data, value.size, rank, threads);
  for (u32 k = rank; k < value.size; k += threads) out[4 + k] = value.data[k];
}

// Only a scan can tell where each entry goes, so one block does them all.
__device__ inline void put_dictionary_of_bytes(const Page& page) {
  u8* out = page.target;
  for (u64 round = 0; round < page.count; round += BLOCK) {
    const bool is_entry = round + threadIdx.x < page.count;
    const Bytes value = is_entry ? page.leaf.values.bytes(page.first + page.rows[round + threadIdx.x]) : Bytes{};
    u32 total;
    const u32 start = block_exclusive_sum<BLOCK>(is_entry ? u32(4 + value.size) : 0, total);
    if (is_entry) put_bytes(out + start, value, 0, 1);
    out += total;
  }
}

// The grid's x is the page, which the blocks along y share.
extern "C" __global__ void encode_plain(const Page* pages) {
  const Page page = pages[blockIdx.x];
  const Values& values = page.leaf.values;
  const u32 thread = blockIdx.y * BLOCK + threadIdx.x, threads = gridDim.y * BLOCK;
  if (!values.offsets) {
    for (u64 i = thread; i < page.count; i += threads) {
      const Bytes value = values.bytes(page.first + (page.rows ? page.rows[i] : i));
      u8* const out = page.target + i * page.leaf.stored_width;
      for (u32 k = 0; k < page.leaf.stored_width; ++k) out[k] = page.leaf.stored_byte(value, k);
    }
  } else if (!page.rows) {
    const u64 origin = values.start(page.first), bytes = values.start(page.first + page.count) - origin;
    const u32 lanes = bytes > 128 * page.count ? WARP : 8;
    for (u64 i = thread / lanes; i < page.count; i += threads / lanes) {
      u8* const out = page.target + values.start(page.first + i) - origin + 4 * i;
      put_bytes(out, values.bytes(page.first + i), thread % lanes, lanes);
    }
  } else if (blockIdx.y == 0) {
    put_dictionary_of_bytes(page);
  }
}
