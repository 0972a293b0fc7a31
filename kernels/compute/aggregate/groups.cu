// Grouping rows by their keys, finding each group's extreme, and putting groups in order.
#include "compute/view.cuh"

constexpr u32 NONE = 0xFFFFFFFF;

struct Keys {
  const View* views;
  u64 count;

  __device__ static u64 mixed(u64 hash, u64 word) {
    hash = (hash ^ word) * 0x9E3779B97F4A7C15ull;
    return hash ^ hash >> 29;
  }

  __device__ u64 hash(u64 i) const {
    u64 hash = 0;
    for (const View* key = views; key < views + count; ++key) {
      if (!key->is_valid(i)) {
        hash = mixed(hash, 0x5BD1E995);
      } else if (key->kind == 's') {
        const Text text = key->text(i);
        for (u32 k = 0; k < text.length; ++k) hash = mixed(hash, text.data[k]);
        hash = mixed(hash, ~u64(text.length));
      } else {
        for (u32 which = 0; which < key->words(); ++which) hash = mixed(hash, key->word(i, which));
      }
    }
    return mixed(hash, hash >> 32);
  }

  // Nulls come last.
  __device__ int order(u64 i, u64 j) const {
    for (const View* key = views; key < views + count; ++key) {
      const bool a = key->is_valid(i), b = key->is_valid(j);
      const int order = a && b ? key->order(i, j) : b - a;
      if (order) return order;
    }
    return 0;
  }
};

// The first row to claim a slot of the hash table leads its group. A slot holds its leader plus 1.
extern "C" __global__ void find_leaders(Keys keys, u64 rows, u32* slots, u64 slot_mask, u32* leaders, u32* is_leader) {
  const u64 i = global_thread();
  u32 leader = NONE;
  if (i < rows) {
    for (u64 slot = keys.hash(i);; ++slot) {
      u32 held = slots[slot & slot_mask];
      if (!held) held = atomicCAS(slots + (slot & slot_mask), 0u, u32(i + 1));
      leader = held ? held - 1 : i;
      if (!held || keys.order(i, leader) == 0) break;
    }
    leaders[i] = leader;
  }
  store_warp_bits(is_leader, rows, leader == i);
}

// Groups are numbered in the order of their leaders.
extern "C" __global__ void number_groups(u32* leaders, u64 rows, const u32* is_leader, const u32* before) {
  if (global_thread() >= rows) return;
  const u32 leader = leaders[global_thread()];
  leaders[global_thread()] = before[leader / WARP] + __popc(is_leader[leader / WARP] & ((1u << leader % WARP) - 1));
}

// Any number beats a NaN. `direction` is -1 for the least, and 1 for the greatest.
__device__ inline bool beats(const View& values, int direction, u32 i, u32 j) {
  if (values.kind == 'f' && isnan(values.real(i)) != isnan(values.real(j))) return isnan(values.real(j));
  return values.order(i, j) == direction;
}

// Each group has `copies` places in `best`, so that few threads meet at one. A place holds a row plus 1.
// `candidates`, if given, is an earlier such array, whose rows are the ones to look at.
extern "C" __global__ void find_extremes(View values, i32 direction, const u32* groups, const u32* candidates, u64 count,
                                         u32* best, u32 copies) {
  if (global_thread() >= count) return;
  const u32 i = candidates ? candidates[global_thread()] - 1 : global_thread();
  if (i == NONE || !values.is_valid(i)) return;
  u32* place = best + u64(groups ? groups[i] : 0) * copies + global_thread() % copies;
  for (u32 held = *place; !held || beats(values, direction, i, held - 1);) {
    const u32 expected = held;
    held = atomicCAS(place, expected, i + 1);
    if (held == expected) break;
  }
}

extern "C" __global__ void decrement(u32* rows, u64 count) {
  if (global_thread() < count) --rows[global_thread()];
}

// One pass of a merge sort: sorted runs of `run` rows become runs of twice that. Without `in`, they are the
// rows as they stand. A thread finds where its `share` of the output starts in both runs, and merges it.
extern "C" __global__ void merge_runs(Keys keys, const u32* in, u32* out, u64 count, u64 run, u64 share) {
  const u64 first = global_thread() * share;
  if (first >= count) return;
  const u64 start = first / (2 * run) * (2 * run), middle = least(start + run, count), end = least(middle + run, count);
  const auto row = [&](u64 at) { return in ? in[at] : u32(at); };
  const u64 done = first - start;
  u64 low = done - least(done, end - middle), high = least(done, middle - start);
  while (low < high) {
    const u64 from_left = (low + high) / 2;
    if (keys.order(row(start + from_left), row(middle + done - from_left - 1)) <= 0) {
      low = from_left + 1;
    } else {
      high = from_left;
    }
  }
  u64 left = start + low, right = middle + done - low;
  for (u64 at = first; at < least(first + share, end); ++at) {
    const bool takes_left = right == end || (left < middle && keys.order(row(left), row(right)) <= 0);
    out[at] = row(takes_left ? left++ : right++);
  }
}
