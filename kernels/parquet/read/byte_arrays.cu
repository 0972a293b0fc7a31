// Finds where each PLAIN byte array starts. Each length gives the place of the next, so the lengths
// form a chain. It is followed in many places at once, from guesses, and a stretch counts only if
// the true chain lands exactly on its start. A wrong guess costs one more walk of that stretch.
//
// A page is cut into tiles, which a warp takes, and a tile into slices, one for each lane.
//   1. guess_tiles  follows each tile's chain from a guess. A page's first tile needs none.
//   2. join_tiles   redoes the tiles of a page that guessed wrong, and numbers the values.
//   3. write_tiles  follows each tile's chain from its true start, and writes `starts`.
#include "parquet/read/addressing.cuh"
#include "runtime/scan.cuh"

constexpr u32 TILE_BYTES = WARP * SLICE_BYTES;
constexpr u32 LENGTH_BYTES = 4;
constexpr u32 NONE = ~0u;
// Added to the place where a chain meets a length that does not fit, which puts it past any page.
constexpr u32 BROKEN = 1u << 31;

// A guess is tried out on the values after it, which may lie past the tile.
using Bytes = Window<TILE_BYTES + 256, WARP>;

struct Job : Page {
  u32* starts;
  u64 first_tile;
};

// A part of a chain: `count` values, whose first length is at `entry`. The next one is at `exit`.
struct Stretch {
  u32 entry, exit, count;
};

struct Tile {
  Stretch stretch;
  u32 first_value;  // NONE unless the true chain enters the tile
  u32 job;
};
static_assert(sizeof(Tile) == TILE_STRUCT_BYTES);

__device__ inline u32 hop(u32 at, u32 length, u32 size) {
  const u32 left = size - at;
  return left >= LENGTH_BYTES && length <= left - LENGTH_BYTES ? at + LENGTH_BYTES + length
                                                               : at + BROKEN;
}

template <typename Visit>
__device__ inline Stretch walk(const Bytes& bytes, u32 entry, u32 limit, Visit visit) {
  u32 at = entry, count = 0;
  while (at < limit) {
    at = hop(at, bytes.copied_word(at), bytes.size);
    if (at < BROKEN) visit(count++, at);
  }
  return {entry, at, count};
}

// Finds the first place whose word is small enough for a length, while the word a byte later is
// not. The second condition rules out the places just before a length, which share its high zeros.
__device__ inline u32 next_candidate(const Bytes& bytes, u32 at, u32 end) {
  for (u32 low = bytes.copied_word(at); at < end; at += 4) {
    const u32 high = bytes.copied_word(at + 4), left = bytes.size - at;
    u32 small = u32(high < left) << 4;
#pragma unroll
    for (u32 k = 0; k < 4; ++k) small |= u32(__funnelshift_r(low, high, 8 * k) < left) << k;
    if (const u32 found = small & ~(small >> 1) & 15) return at + __ffs(found) - 1;
    low = high;
  }
  return end;
}

__device__ inline u32 guess(const Bytes& bytes, u32 at, u32 end) {
  for (; at < end && (at = next_candidate(bytes, at, end)) < end; ++at) {
    u32 next = at;
    for (u32 k = 0; k < TRIAL_HOPS && next < bytes.size; ++k) {
      next = hop(next, bytes.word(next), bytes.size);
    }
    if (next < BROKEN) return at;
  }
  return NONE;
}

// Returns the `entry` of the next lane that has one.
__device__ inline u32 next_entry(u32 entry, u32 lanes_with_one, u32 otherwise) {
  const u32 later = lanes_with_one >> threadIdx.x >> 1;
  const u32 found = __shfl_sync(WHOLE_WARP, entry, threadIdx.x + __ffs(later));
  return later ? found : otherwise;
}

// Lane `first` is on the true chain, and so is each later one up to the first that `is_last`.
// Marks them, and returns where the chain goes on.
__device__ inline u32 accept_from(u32 first, const Stretch& own, bool is_last, bool& is_accepted) {
  const u32 last = __ffs(__ballot_sync(WHOLE_WARP, is_last && threadIdx.x >= first)) - 1;
  is_accepted |= own.entry != NONE && first <= threadIdx.x && threadIdx.x <= last;
  return __shfl_sync(WHOLE_WARP, own.exit, last);
}

// Follows the chain through a tile from `entry`, or from a guess if that is NONE. The whole warp
// must call it, and gets the same result. Unless `first_value` is NONE it also writes to `starts`.
__device__ inline Stretch follow_tile(const Values& values, u32 tile, u32 entry, u32 first_value,
                                      u32* starts) {
  const u32 lane = threadIdx.x, begin = tile * TILE_BYTES;
  const u32 end = least(begin + TILE_BYTES, values.size);
  Bytes bytes{values.data, values.size};
  __syncwarp();
  bytes.move_to(begin);
  __syncwarp();

  const u32 slice = begin + lane * SLICE_BYTES, slice_end = least(slice + SLICE_BYTES, end);
  u32 start = entry == NONE || entry < slice ? guess(bytes, slice, slice_end) : NONE;
  if (slice <= entry && entry < slice_end) start = entry;
  const u32 starters = __ballot_sync(WHOLE_WARP, start != NONE);
  if (!starters) return {NONE, NONE, 0};
  u32 first = __ffs(starters) - 1;
  if (entry == NONE && lane == first) {
    // An empty value is never guessed, but the tile's chain has to start at its very first value.
    while (start >= begin + LENGTH_BYTES && !bytes.copied_word(start - LENGTH_BYTES)) {
      start -= LENGTH_BYTES;
    }
  }
  entry = __shfl_sync(WHOLE_WARP, start, first);

  const u32 limit = next_entry(start, starters, end);
  Stretch own{NONE, NONE, 0};
  bool is_accepted = false;
  u32 exit;
  while (true) {
    if (start != own.entry) own = walk(bytes, start, limit, [](u32, u32) {});
    const bool is_last = start != NONE && (own.exit != limit || limit == end);
    exit = accept_from(first, own, is_last, is_accepted);
    if (exit >= end) break;
    // The chain has passed over a guess. The lane in whose stretch it landed walks again.
    first = 31 - __clz(__ballot_sync(WHOLE_WARP, start <= exit));
    if (lane == first) start = exit;
  }

  const u32 count = is_accepted ? own.count : 0, through = warp_inclusive_sum(count);
  if (first_value != NONE && count) {
    const u32 before = first_value + through - count;
    walk(bytes, start, limit, [&](u32 k, u32 next) {
      if (before + k < values.count) starts[before + k + 1] = next + LENGTH_BYTES;
    });
  }
  return {entry, exit, __shfl_sync(WHOLE_WARP, through, WARP - 1)};
}

extern "C" __global__ void __launch_bounds__(WARP)
    guess_tiles(const Job* jobs, u32 job_count, Tile* tiles) {
  const u32 number = job_of_tile(jobs, job_count);
  const Job job = jobs[number];
  const Values values = *job.values;
  const u32 tile = blockIdx.x - job.first_tile, known = tile ? NONE : 0;
  Stretch stretch{NONE, NONE, 0};
  if (values.is_sound && values.count && tile * TILE_BYTES < values.size) {
    stretch = follow_tile(values, tile, known, known, job.starts);
  }
  if (threadIdx.x == 0) tiles[blockIdx.x] = {stretch, NONE, number};
}

// A warp takes a page, and each lane a tile.
extern "C" __global__ void __launch_bounds__(WARP) join_tiles(const Job* jobs, Tile* all_tiles) {
  const Job job = jobs[blockIdx.x];
  const Values values = *job.values;
  if (!values.is_sound) return;
  Tile* tiles = all_tiles + job.first_tile;
  const u32 lane = threadIdx.x;
  u32 at = 0, found = 0;
  if (values.count && values.size) at = tiles[0].stretch.exit, found = tiles[0].stretch.count;

  while (at < values.size && found < values.count) {
    const u32 base = at / TILE_BYTES, tile = base + lane;
    const u32 end = least((base + WARP) * TILE_BYTES, values.size);
    Stretch own = tile * TILE_BYTES < end ? tiles[tile].stretch : Stretch{NONE, NONE, 0};
    const u32 next = next_entry(own.entry, __ballot_sync(WHOLE_WARP, own.entry != NONE), NONE);
    bool is_accepted = false;
    while (at < end) {
      const u32 first = at / TILE_BYTES - base;
      if (__shfl_sync(WHOLE_WARP, own.entry, first) != at) {
        const Stretch redone = follow_tile(values, base + first, at, NONE, nullptr);
        if (lane == first) own = redone;
      }
      const bool is_last = own.entry != NONE && (own.exit != next || next == NONE);
      at = accept_from(first, own, is_last, is_accepted);
    }
    const u32 count = is_accepted ? own.count : 0, through = warp_inclusive_sum(count);
    if (is_accepted) tiles[tile] = {own, found + through - count, blockIdx.x};
    found += __shfl_sync(WHOLE_WARP, through, WARP - 1);
  }

  __syncwarp();  // every lane has read the page's `Values`
  if (lane) return;
  if (found < values.count) {
    return job.refuse(values.size - at % BROKEN < LENGTH_BYTES ? TOO_FEW_VALUES : BAD_LENGTH);
  }
  job.starts[0] = LENGTH_BYTES;
  job.values->starts = job.starts;
  job.values->gap = LENGTH_BYTES;
}

extern "C" __global__ void __launch_bounds__(WARP) write_tiles(const Job* jobs, const Tile* tiles) {
  const Tile tile = tiles[blockIdx.x];
  if (tile.first_value == NONE) return;
  const Job job = jobs[tile.job];
  const Values values = *job.values;
  const u32 number = blockIdx.x - job.first_tile;
  follow_tile(values, number, tile.stretch.entry, tile.first_value, job.starts);
}
