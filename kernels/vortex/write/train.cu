// Training an FSST symbol table for each array, a block at a time.
//
// Each thread draws a line of the sample. A round encodes the sample with the symbols so far, counts
// each symbol as a candidate, and also with the next symbol and with the next byte, and keeps those that
// would cover most bytes. A candidate is known by its first place in the sample, which breaks ties the
// same way on every run.
#include "vortex/write/symbols.cuh"

constexpr u32 LINE = 64, SAMPLE_BYTES = TRAINERS * LINE, ROUNDS = 10, SINGLE_GAIN = 2;
// A line starts in another bank of shared memory than the one before it.
constexpr u32 LINE_STRIDE = LINE + 4, PLACE_BITS = 20;
// Each byte of the sample gives at most one new candidate, and there are under 512 symbols and bytes.
constexpr u32 MOST_CANDIDATES = SAMPLE_BYTES + 512, TABLE_BITS = 16, TABLE_SLOTS = 1 << TABLE_BITS;
static_assert(MOST_CANDIDATES < TABLE_SLOTS && (TRAINERS * LINE_STRIDE) << 4 < 1 << PLACE_BITS);

// Each block has one of these. The table is all zeros between rounds.
struct Scratch {
  u32 places[TABLE_SLOTS];  // where a candidate starts in the sample, and below that its length
  u32 counts[TABLE_SLOTS];
  u64 candidates[MOST_CANDIDATES];  // first its slot; then its gain, and below that its place
  u64 winners[LONG_SLOTS];          // the best of the candidates that would share each
};
static_assert(sizeof(Scratch) <= SCRATCH_BYTES);

struct Sample {
  u32 words[TRAINERS * LINE_STRIDE / 4 + 2];

  __device__ u64 word_at(u32 at) const {
    const u32 *from = words + at / 4, shift = 8 * (at % 4);
    return __funnelshift_r(from[0], from[1], shift) | u64(__funnelshift_r(from[1], from[2], shift)) << 32;
  }

  __device__ u64 symbol(u32 place) const { return prefix(word_at(place >> 4), place % 16); }
};

// Fills this thread's line with rows, or parts of long ones. Gives a bit for the last byte of each.
__device__ inline u64 draw_line(const Array& array, Sample& sample) {
  u8* line = reinterpret_cast<u8*>(sample.words) + threadIdx.x * LINE_STRIDE;
  u64 ends = 0;
  u32 used = 0;
  for (u32 draw = 0; draw < 64 && used + LONGEST_SYMBOL <= LINE; ++draw) {
    const u64 random = mixed(threadIdx.x * 64 + draw + 1);
    const Bytes text = array.text((random >> 32) * array.count >> 32);
    const u32 size = least<u64>(text.size, LINE - used);
    if (size == 0) continue;
    // A window may overhang either end and is then pushed back, so that ends are drawn as often as the middle.
    const i64 start = i64(u32(random) % (text.size + size)) - size;
    const u8* from = text.data + least<u64>(greatest<i64>(start, 0), text.size - size);
    for (u32 k = 0; k < size; ++k) line[used + k] = from[k];
    used += size;
    ends |= 1ull << (used - 1);
  }
  return ends;
}

__device__ inline void count_candidate(const Sample& sample, Scratch& scratch, u32& found, u32 at, u32 length) {
  const u32 place = at << 4 | length;
  const u64 symbol = sample.symbol(place);
  if (length > 1 && symbol >> 8 * (length - 1) == 0) return;
  u32 slot = (symbol + length) * 0x9E3779B97F4A7C15ull >> (64 - TABLE_BITS), other;
  while ((other = atomicCAS(&scratch.places[slot], 0u, place))) {
    if (other % 16 == length && sample.symbol(other) == symbol) break;
    slot = (slot + 1) % TABLE_SLOTS;
  }
  if (!other) scratch.candidates[atomicAdd(&found, 1u)] = slot;
  if (place < other) atomicMin(&scratch.places[slot], place);
  atomicAdd(&scratch.counts[slot], 1u);
}

// The sum over the block, for every thread.
__device__ inline u32 block_sum(u32 value) {
  __shared__ u32 sum;
  __syncthreads();
  if (threadIdx.x == 0) sum = 0;
  __syncthreads();
  if (value) atomicAdd(&sum, value);
  __syncthreads();
  return sum;
}

// The least key that leaves at most MOST_SYMBOLS candidates, by bisection.
__device__ inline u64 threshold_of(const u64* candidates, u32 count) {
  u64 low = 1, high = u64(SAMPLE_BYTES) << (PLACE_BITS + 5);
  for (u64 tried = low; low < high; tried = (low + high) / 2) {
    u32 kept = 0;
    for (u32 k = threadIdx.x; k < count; k += TRAINERS) kept += candidates[k] >= tried;
    kept = block_sum(kept);
    if (kept == MOST_SYMBOLS) return tried;
    if (kept < MOST_SYMBOLS) high = tried;
    else low = tried + 1;
  }
  return high;
}

// A job's `out` is its `Symbols`.
extern "C" __global__ void __launch_bounds__(TRAINERS) train_symbols(const Array* jobs, u32 job_count, u8* memory) {
  __shared__ Sample sample;
  __shared__ Matcher matcher;
  __shared__ u64 kept[MOST_SYMBOLS];
  __shared__ u32 found, kept_count;
  Scratch& scratch = *reinterpret_cast<Scratch*>(memory + u64(blockIdx.x) * SCRATCH_BYTES);
  for (u32 job = blockIdx.x; job < job_count; job += gridDim.x) {
    const Array array = jobs[job];
    Symbols& symbols = *reinterpret_cast<Symbols*>(array.out);
    if (threadIdx.x < 256) symbols.words[threadIdx.x] = symbols.lengths[threadIdx.x] = 0;
    const u64 text_bytes = array.found->text_bytes;
    if (text_bytes < LEAST_TRAINED_BYTES) continue;
    __syncthreads();
    const u64 ends = draw_line(array, sample);
    const u32 line = threadIdx.x * LINE_STRIDE, used = bit_length(ends), sampled = block_sum(used);
    for (u32 round = 0; round < ROUNDS; ++round) {
      const bool is_last = round + 1 == ROUNDS;
      matcher.load(symbols);
      if (threadIdx.x == 0) found = kept_count = 0;
      for (u32 k = threadIdx.x; k < LONG_SLOTS; k += TRAINERS) scratch.winners[k] = 0;
      __syncthreads();
      for (u32 at = 0, before = 0; at < used;) {
        const u32 size = __ffsll(ends >> at);
        const u32 length = matcher.longest(prefix(sample.word_at(line + at), least(size, LONGEST_SYMBOL))).length;
        count_candidate(sample, scratch, found, line + at, length);
        if (!is_last && before && before < LONGEST_SYMBOL) {
          const u32 both = least(before + length, LONGEST_SYMBOL);
          count_candidate(sample, scratch, found, line + at - before, both);
          if (before + 1 < both) count_candidate(sample, scratch, found, line + at - before, before + 1);
        }
        at += length;
        before = length < size ? length : 0;
      }
      __syncthreads();
      for (u32 k = threadIdx.x; k < found; k += TRAINERS) {
        const u32 slot = scratch.candidates[k];
        const u32 place = atomicExch(&scratch.places[slot], 0u), count = atomicExch(&scratch.counts[slot], 0u);
        // A byte without a symbol costs two, and a symbol has to earn the nine bytes that it takes.
        const u64 gain = count * (place % 16 == 1 ? SINGLE_GAIN : place % 16);
        const bool pays = count > 1 && count * (place % 16) * text_bytes > 9ull * sampled;
        const u64 key = scratch.candidates[k] = pays ? gain << PLACE_BITS | place : 0;
        if (key % 16 > 2) atomicMax(&scratch.winners[long_slot(sample.symbol(place))], key);
      }
      __syncthreads();
      for (u32 k = threadIdx.x; k < found; k += TRAINERS) {
        u64& key = scratch.candidates[k];
        if (key % 16 > 2 && scratch.winners[long_slot(sample.symbol(key & low_bits(PLACE_BITS)))] != key) key = 0;
      }
      const u64 threshold = threshold_of(scratch.candidates, found);
      for (u32 k = threadIdx.x; k < found; k += TRAINERS) {
        if (scratch.candidates[k] >= threshold) kept[atomicAdd(&kept_count, 1u)] = scratch.candidates[k];
      }
      __syncthreads();
      if (threadIdx.x < kept_count) {
        // Readers expect the symbols by length, with single bytes last.
        const auto order = [](u64 key) { return (key - 2) % 16 << 56 | key; };
        const u32 place = kept[threadIdx.x] & low_bits(PLACE_BITS);
        u32 code = 0;
        for (u32 k = 0; k < kept_count; ++k) code += order(kept[k]) < order(kept[threadIdx.x]);
        symbols.words[code] = sample.symbol(place), symbols.lengths[code] = place % 16;
      } else if (threadIdx.x < 256) {
        symbols.words[threadIdx.x] = symbols.lengths[threadIdx.x] = 0;
      }
      if (threadIdx.x == 0) array.found->symbols = kept_count;
    }
  }
}
