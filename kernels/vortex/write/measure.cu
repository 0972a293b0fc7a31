// Measuring arrays, in four launches that need nothing from the host in between.
//
// Threads meet only in sums, maxima and the size of a set, so their order changes nothing.
#include "vortex/write/floats.cuh"

constexpr u32 LENGTHS = 65;  // a job's `out` has a count for each bit length: of distances, then of zigzags

__device__ inline u64 hash_of(const Array& array, u32 i) {
  const u32 row = array.row_of(i);
  if (array.holds != TEXT) {
    const Item item = array.get(i);
    return mixed(mixed(item.value) + item.valid);
  }
  // A long text is hashed by its ends alone.
  const Bytes text = array.text(i);
  u64 hash = mixed(2 * text.size + array.has(row));
  for (u64 at = 0; at < text.size; at = at == 56 ? greatest<u64>(64, text.size - 8) : at + 8) {
    hash = mixed(hash + array.word_at(text.data + at, text.size - at));
  }
  return hash;
}

// A block for each array counts the distinct values in a sample and finds the commonest.
extern "C" __global__ void __launch_bounds__(BLOCK) sample_arrays(const Array* jobs, u32) {
  constexpr u32 SLOTS = 2 * SAMPLES, EACH = SAMPLES / BLOCK;
  __shared__ u32 hashes[SLOTS], counts[SLOTS], distinct, commonest;
  const Array array = jobs[blockIdx.x];
  if (array.count == 0) return;
  for (u32 k = threadIdx.x; k < SLOTS; k += BLOCK) hashes[k] = counts[k] = 0;
  if (threadIdx.x == 0) distinct = commonest = 0;
  __syncthreads();
  u32 slots[EACH], added = 0, best = 0;
  for (u32 j = 0, k = threadIdx.x; j < EACH && k < array.count; ++j, k += BLOCK) {
    const u32 hash = greatest<u32>(hash_of(array, sampled_row(k, SAMPLES, array.count)), 1);
    u32 slot = hash % SLOTS, other;
    while ((other = atomicCAS(&hashes[slot], 0u, hash)) && other != hash) slot = (slot + 1) % SLOTS;
    added += !other;
    atomicAdd(&counts[slots[j] = slot], 1u);
  }
  __syncthreads();
  for (u32 j = 0, k = threadIdx.x; j < EACH && k < array.count; ++j, k += BLOCK) {
    best = greatest(best, counts[slots[j]] * SAMPLES + k);
  }
  atomicAdd(&distinct, added);
  atomicMax(&commonest, best);
  __syncthreads();
  if (threadIdx.x == 0) array.found->distinct = distinct;
  if (threadIdx.x == 0 && array.holds != TEXT) {
    Found& found = *array.found;
    const Item mode = array.get(sampled_row(commonest % SAMPLES, SAMPLES, array.count));
    found.mode = mode.value, found.is_mode_valid = mode.valid;
    found.base = array.get(0).value;
    found.step = array.get(array.count > 1).value - found.base;
  }
  if (array.holds == FLOAT && array.width > 2 && array.schemes & TRY_ALP) choose_for_floats(array);
}

__device__ inline void survey_text(const Tile& tile) {
  const Array& array = tile.array;
  u64 bytes = 0;
  u32 nulls = 0;
  for (u32 i = tile.begin + threadIdx.x; i < tile.end; i += BLOCK) {
    bytes += array.text(i).size;
    nulls += array.nullable && !array.has(array.row_of(i));
  }
  bytes = warp_sum(bytes), nulls = warp_sum(nulls);
  if (threadIdx.x % WARP) return;
  if (bytes) atomicAdd(&array.found->text_bytes, bytes);
  if (nulls) atomicAdd(&array.found->nulls, u64(nulls));
}

extern "C" __global__ void __launch_bounds__(BLOCK) survey_arrays(const Array* jobs, u32 job_count) {
  const Tile tile = own_tile<TILE>(jobs, job_count);
  const Array& array = tile.array;
  if (tile.begin + threadIdx.x / WARP * WARP >= tile.end) return;
  if (array.holds == TEXT) return survey_text(tile);
  Found& found = *array.found;
  const Item mode = {found.mode, found.is_mode_valid != 0};
  const u64 base = found.base, step = found.step, flip = array.is_signed() ? SIGN : 0;
  const u32 words = array.holds == DECIMAL ? array.width / 8 : 0;
  u64 inverted_low = 0, high = 0;
  u32 nulls = 0, runs = 0, others = 0;
  bool breaks_sequence = false, is_wide = false, is_fine = false;
  for (u32 i = tile.begin + threadIdx.x; i < tile.end; i += BLOCK) {
    const Item item = array.get(i), next = array.get(least<u32>(i + 1, array.count - 1));
    runs += !(item == next) || i + 1 == array.count;
    others += !(item == mode);
    nulls += !item.valid;
    if (!item.valid) continue;
    inverted_low = greatest(inverted_low, ~(item.value ^ flip));
    high = greatest(high, item.value ^ flip);
    breaks_sequence |= item.value != base + i * step;
    for (u32 word = 1; word < words; ++word) is_wide |= array.wide_word(i, word) != u64(i64(item.value) >> 63);
    if (array.ticks > 0) is_fine |= (array.ticks > 1 ? i64(item.value) % 1000 : i64(item.value) % 60) != 0;
  }
  // A warp has so few rows that one word holds all of its sums.
  constexpr u32 FIELD = 12;
  static_assert(TILE / BLOCK * WARP < 1 << FIELD);
  const u64 flags = u64(breaks_sequence) | u64(is_wide) << 8 | u64(is_fine) << 16;
  const u64 sums = warp_sum(nulls | u64(runs) << FIELD | u64(others) << 2 * FIELD | flags << 3 * FIELD);
  inverted_low = warp_max(inverted_low), high = warp_max(high);
  if (threadIdx.x % WARP) return;
  const auto add = [](u64& total, u64 more) { if (more) atomicAdd(&total, more); };
  atomicMax(&found.inverted_low, inverted_low);
  atomicMax(&found.high, high);
  add(found.nulls, sums & low_bits(FIELD));
  add(found.runs, sums >> FIELD & low_bits(FIELD));
  add(found.others, sums >> 2 * FIELD & low_bits(FIELD));
  add(found.breaks_sequence, u8(sums >> 3 * FIELD));
  add(found.is_wide, u8(sums >> (3 * FIELD + 8)));
  add(found.is_fine, u8(sums >> (3 * FIELD + 16)));
}

// The least and the greatest of an array's integers, and the bits that each kind of residual may need.
struct Range {
  u64 low, high;
  bool has_both_signs;

  __device__ Range(const Array& array) {
    const u64 flip = array.is_signed() ? SIGN : 0;
    const bool has_values = array.found->nulls < array.count;
    low = has_values ? ~array.found->inverted_low ^ flip : 0;
    high = has_values ? array.found->high ^ flip : 0;
    has_both_signs = (low ^ high) & flip;
  }

  __device__ u32 bits(bool is_zigzag) const { return bit_length(is_zigzag ? zigzag(low) | zigzag(high) : high - low); }
};

// How many residuals have each bit length, other than 0. The whole block must call.
__device__ inline void count_lengths(const Tile& tile, const Range& range, bool is_zigzag, u32* lengths) {
  // Most have one of the four greatest lengths, so those are counted in a register.
  static_assert(TILE / BLOCK * WARP < 1 << 16);
  const u32 longest = range.bits(is_zigzag), lane = threadIdx.x % WARP;
  u64 long_ones = 0;
  for (u32 i = tile.begin + threadIdx.x; i < tile.end; i += BLOCK) {
    const Item item = tile.array.get(i);
    const u32 length = bit_length(residual(item.value, range.low, is_zigzag));
    if (item.valid && longest - length < 4) long_ones += 1ull << 16 * (longest - length);
    else if (item.valid && length) atomicAdd(&lengths[length], 1u);
  }
  long_ones = warp_sum(long_ones);
  if (lane < least(4u, longest)) atomicAdd(&lengths[longest - lane], u32(u16(long_ones >> 16 * lane)));
}

// For floats, the patches of the chosen encoding. For integers, those that each width would need.
extern "C" __global__ void __launch_bounds__(BLOCK) count_patches(const Array* jobs, u32 job_count) {
  __shared__ u32 lengths[2 * LENGTHS];
  const Tile tile = own_tile<TILE>(jobs, job_count);
  const Array& array = tile.array;
  Found& found = *array.found;
  if (array.holds == FLOAT && found.operation != PLAIN) {
    const u64 operation = found.operation, a = found.a, b = found.b, c = found.c;
    u32 patches = 0;
    for (u32 i = tile.begin + threadIdx.x; i < tile.end; i += BLOCK) {
      const Item item = array.get(i);
      patches += item.valid && needs_patch(item.value, array.width, operation, a, b, c);
    }
    patches = warp_sum(patches);
    if (threadIdx.x % WARP == 0 && patches) atomicAdd(&found.patches, u64(patches));
  }
  if (!array.is_integer() || found.runs <= 1) return;
  if (threadIdx.x < 2 * LENGTHS) lengths[threadIdx.x] = 0;
  __syncthreads();
  const Range range(array);
  count_lengths(tile, range, false, lengths);
  if (range.has_both_signs) count_lengths(tile, range, true, lengths + LENGTHS);
  __syncthreads();
  if (threadIdx.x < 2 * LENGTHS && lengths[threadIdx.x]) {
    atomicAdd(reinterpret_cast<u32*>(array.out) + threadIdx.x, lengths[threadIdx.x]);
  }
}

// A thread for each array settles its width in the file, and how it would be packed. The arguments of
// PACK are the reference, the bits for each value, and whether it is zigzag instead.
extern "C" __global__ void choose_widths(const Array* jobs, u32 job_count) {
  if (global_thread() >= job_count) return;
  const Array array = jobs[global_thread()];
  Found& found = *array.found;
  found.stored = found.is_wide ? array.width : array.stored;
  if (!array.is_integer() || found.is_wide) return;
  const Range range(array);
  if (!array.stored) {
    const u32 needed = array.is_signed() ? range.bits(true) : bit_length(range.high);
    found.stored = needed <= 8 ? 1 : needed <= 16 ? 2 : needed <= 32 ? 4 : 8;
  }
  const u32 bits = 8 * found.stored;
  const u64 padded = (array.count + 1023) / 1024 * 1024;
  u64 best = padded * bits;
  for (u32 is_zigzag = 0; is_zigzag <= range.has_both_signs; ++is_zigzag) {
    const u32 longest = range.bits(is_zigzag), *lengths = reinterpret_cast<u32*>(array.out) + is_zigzag * LENGTHS;
    // A signed array's distances from its least value must not look negative.
    if (!is_zigzag && array.is_signed() && longest == bits) continue;
    u64 patches = 0;
    for (i32 width = longest; width >= 0; patches += lengths[width--]) {
      u64 cost = padded * width;
      // Patches slow a reader down, so they have to save more than a little.
      if (patches) cost = (cost + patches * (PATCH_INDEX_BITS + bits) + 1024) * 21 / 20;
      if (cost >= best) continue;
      best = cost;
      found.operation = PACK, found.patches = patches;
      found.a = range.low, found.b = width, found.c = is_zigzag;
    }
  }
}
