// A hash table of rows by their keys, and a merge sort of them.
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

  __device__ bool has_null(u64 i) const {
    for (u64 k = 0; k < count; ++k) {
      if (!views[k].is_valid(i)) return true;
    }
    return false;
  }

  // Compares row i with row j of `other`, whose keys have the same types. Nulls come last.
  __device__ int order(u64 i, const Keys& other, u64 j) const {
    for (u64 k = 0; k < count; ++k) {
      const bool a = views[k].is_valid(i), b = other.views[k].is_valid(j);
      const int order = a && b ? views[k].order(i, other.views[k], j) : b - a;
      if (order) return order;
    }
    return 0;
  }

  __device__ int order(u64 i, u64 j) const { return order(i, *this, j); }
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

// Each row's group among the `built` keys, or NONE. As in SQL, a key with a null matches nothing.
// `slots` and `groups` are as find_leaders and number_groups left them, so some slot is always empty.
extern "C" __global__ void probe(Keys keys, u64 rows, Keys built, const u32* slots, u64 slot_mask, const u32* groups,
                                 u32* found) {
  const u64 i = global_thread();
  if (i >= rows) return;
  u32 held = 0;
  if (!keys.has_null(i)) {
    u64 slot = keys.hash(i);
    while ((held = slots[slot & slot_mask]) && keys.order(i, built, held - 1) != 0) ++slot;
  }
  found[i] = held ? groups[held - 1] : NONE;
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
