// The arrays that an encoding has as children: lists of some rows, and values computed from others.
#include "runtime/scan.cuh"
#include "vortex/write/floats.cuh"

static_assert(TILE == BLOCK * WARP);  // a tile has a word of marks for each thread

// UNLIKE's arguments are a value and whether it is valid. TOO_WIDE has those of PACK.
__device__ inline bool is_selected(const Array& array, u32 i) {
  const Item item = array.get(i);
  if (array.operation == RUN_ENDS) return i + 1 == array.count || !(item == array.get(i + 1));
  if (array.operation == UNLIKE) return !(item == Item{array.a, array.b != 0});
  if (!item.valid) return false;
  if (array.operation == TOO_WIDE) return bit_length(residual(item.value, array.a, array.c)) > array.b;
  return needs_patch(item.value, array.width, array.operation, array.a, array.b, array.c);
}

// `marks` gets a bit for each row, and `counts` the number of set bits in each tile.
extern "C" __global__ void __launch_bounds__(BLOCK)
    mark_rows(const Array* jobs, u32 job_count, u32* marks, u32* counts) {
  const Tile tile = own_tile<TILE>(jobs, job_count);
  const u32 lane = threadIdx.x % WARP, first = tile.begin + (threadIdx.x - lane) * WARP;
  u32 own = 0, total;
  for (u32 word = 0; word < WARP && first + word * WARP < tile.end; ++word) {
    const u32 i = first + word * WARP + lane;
    const u32 marked = __ballot_sync(WHOLE_WARP, i < tile.end && is_selected(tile.array, i));
    if (word == lane) own = marked;
  }
  marks[global_thread()] = own;
  block_exclusive_sum<BLOCK>(u32(__popc(own)), total);
  if (threadIdx.x == 0) counts[blockIdx.x] = total;
}

// `out` gets the marked positions, ascending. If they are patches, `patch_out` gets their values.
extern "C" __global__ void __launch_bounds__(BLOCK)
    list_rows(const Array* jobs, u32 job_count, const u32* marks, const u32* counts) {
  const Tile tile = own_tile<TILE>(jobs, job_count);
  const Array& array = tile.array;
  u32 own = marks[global_thread()];
  u64 earlier = 0, total;
  for (u32 k = threadIdx.x; k < tile.number; k += BLOCK) earlier += counts[array.first_tile + k];
  u32 at = block_exclusive_sum<BLOCK>(earlier << 32 | __popc(own), total);
  at += total >> 32;
  for (; own; own &= own - 1, ++at) {
    const u32 i = tile.begin + threadIdx.x * WARP + __ffs(own) - 1;
    store(array.out, at, 4, i);
    if (!array.patch_out) continue;
    const u64 value = array.get(i).value;
    if (array.operation == ALP) store(array.patch_out, at, array.stored, value);
    if (array.operation == ALP_RD) store(array.patch_out, at, 2, value >> u8(array.a));
    if (array.operation == TOO_WIDE) store(array.patch_out, at, array.stored, residual(value, array.a, array.c));
  }
}

__device__ inline u64 derived(const Array& array, u32 i) {
  const Item item = array.get(i);
  const i64 ticks = array.ticks, day = 86400 * ticks, time = item.value;
  switch (array.operation) {
    case ALP: {
      const Digits digits = alp_digits(item.value, array.width, array.a, array.b);
      return digits.is_exact ? digits.value : array.c;
    }
    case ALP_RD: return left_code(item.value >> u8(array.a), array.b, array.c) % MOST_ENTRIES;
    case DAYS: return time / day;
    case SECONDS: return time % day / ticks;
    case TICKS: return time % ticks;
    case DIFFERENCE: return array.get(i + 1).value - item.value;
    case POSITION: return item.value ? i : ~0ull;  // of a MASK's valid rows, and -1 for the others
    default: return item.value;
  }
}

// `out` gets a value of the `stored` width for each row.
extern "C" __global__ void __launch_bounds__(BLOCK) derive_values(const Array* jobs, u32 job_count) {
  const Tile tile = own_tile<TILE>(jobs, job_count);
  for (u32 i = tile.begin + threadIdx.x; i < tile.end; i += BLOCK) {
    store(tile.array.out, i, tile.array.stored, derived(tile.array, i));
  }
}
