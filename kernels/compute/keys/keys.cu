// A hash table of rows by their keys.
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

  // Whether row i has the key of row j of `other`, whose keys have the same types.
  __device__ bool equals(u64 i, const Keys& other, u64 j) const {
    for (u64 k = 0; k < count; ++k) {
      const bool a = views[k].is_valid(i), b = other.views[k].is_valid(j);
      if (a && b ? views[k].order(i, other.views[k], j) != 0 : a != b) return false;
    }
    return true;
  }
};

// Floats that SQL counts as equal get the same bits: -0 becomes 0, and every NaN the usual one.
extern "C" __global__ void make_canonical(View floats, u64 rows, void* out) {
  const u64 i = global_thread();
  if (i >= rows) return;
  const u32 fraction_bits = floats.width == 8 ? 52 : floats.width == 4 ? 23 : 10;
  const u64 unsigned_bits = ~0ull >> (65 - 8 * floats.width), infinity = unsigned_bits >> fraction_bits << fraction_bits;
  const u64 size = floats.word(i) & unsigned_bits;
  const u64 bits = size > infinity ? infinity | 1ull << (fraction_bits - 1) : size ? floats.word(i) : 0;
  if (floats.width == 8) static_cast<u64*>(out)[i] = bits;
  if (floats.width == 4) static_cast<u32*>(out)[i] = bits;
  if (floats.width == 2) static_cast<u16*>(out)[i] = bits;
}

// Counts the different hashes among `samples` rows, which are spread over all. It takes one block.
extern "C" __global__ void sample_groups(Keys keys, u64 rows, u32 samples, u32* count) {
  constexpr u32 WORDS = 4096;
  __shared__ u32 seen[WORDS];
  for (u32 at = threadIdx.x; at < WORDS; at += blockDim.x) seen[at] = 0;
  __syncthreads();
  u32 found = 0;
  for (u32 first = 0; first < samples; first += blockDim.x) {
    // Even steps could fall in with a period of the keys.
    const u64 hash = keys.hash(Keys::mixed(Keys::mixed(1, first + threadIdx.x), 0) % rows);
    const u32 bit = 1u << hash % WARP;
    found += __syncthreads_count(!(atomicOr(seen + hash / WARP % WORDS, bit) & bit));
  }
  if (threadIdx.x == 0) *count = found;
}

// The first row to claim a slot of the hash table leads its group. A slot holds its leader plus 1.
extern "C" __global__ void find_leaders(Keys keys, u64 rows, u32* slots, u64 slot_mask, u32* leaders, u32* is_leader) {
  const u64 i = global_thread();
  u32 leader = NONE;
  if (i < rows) {
    for (u64 slot = keys.hash(i);; ++slot) {
      u32 held = slots[slot & slot_mask];
      if (!held) held = atomicCAS(slots + (slot & slot_mask), 0u, u32(i + 1));
      leader = held ? held - 1 : i;
      if (!held || keys.equals(i, keys, leader)) break;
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

// Finds each row's group among the `built` keys, or NONE. As in SQL, a key with a null matches
// nothing. `slots` and `groups` are as find_leaders and number_groups left them, so some slot is
// always empty.
extern "C" __global__ void probe(Keys keys, u64 rows, Keys built, const u32* slots, u64 slot_mask, const u32* groups,
                                 u32* found) {
  const u64 i = global_thread();
  if (i >= rows) return;
  u32 held = 0;
  if (!keys.has_null(i)) {
    u64 slot = keys.hash(i);
    while ((held = slots[slot & slot_mask]) && !keys.equals(i, built, held - 1)) ++slot;
  }
  found[i] = held ? groups[held - 1] : NONE;
}
