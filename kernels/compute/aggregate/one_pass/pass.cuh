// The loop of a generated kernel that filters, derives and aggregates. `codegen.py` defines the constants.
//
// 1. A block takes every so many rows. It numbers their groups in a hash table of its own, and adds
//    each row into a cell of its group. All of that is in shared memory.
// 2. It flushes each cell into the group's total, which a hash table in global memory finds.
//
// The first CROWDED groups have COPIES cells each, so that a warp's lanes seldom meet at one word even
// if there are few groups. Later groups have one.
#pragma once
#include "compute/aggregate/one_pass/groups.cuh"
#include "compute/aggregate/one_pass/measures.cuh"

// Totals and Staged both start as zeros. `codegen.py` works out their sizes, which `one_pass`
// checks.
struct Totals {
  u32 has_given_up, groups;
  u32 slots[SLOTS];
  u32 slot_of_group[SLOTS];
  i64 of_slot[SLOTS][TOTAL_WORDS];
};

struct Staged {
  u32 groups;
  u32 slots[SLOTS];
  u32 leaders[MOST_GROUPS];
  u32 halves[2 * CELL_WORDS * CELLS];
  u16 numbers[SLOTS];  // the number of each slot's group, plus 1

  __device__ Cell cell(u32 group, u32 copy) {
    u32* first = halves + (group < CROWDED ? group * COPIES : CROWDED * (COPIES - 1) + group);
    return {first + (group < CROWDED ? copy : 0), first};
  }
};

// What became of a row.
enum class Visit { done, again, give_up };

// Wraps a column's value once it is loaded. Loading is a separate step, so that a row's loads
// overlap.
template <typename T, typename Stored>
__device__ inline Value<T> fetched(Stored x, bool valid) { return {valid ? T(x) : T{}, valid, 0}; }

// Does the same for a decimal, which is a fault if it has more digits than its type allows.
template <typename T>
__device__ inline Value<T> fetched(i128 x, bool valid, i128 most) {
  const bool fits = u128(x) + u128(most) <= 2 * u128(most);
  return {valid && fits ? T(x) : T{}, valid && fits, valid && !fits};
}

template <typename Offset>
__device__ inline Text text_at(const View& view, u32 i) {
  const Offset* bounds = reinterpret_cast<const Offset*>(view.offsets) + i;
  return {view.data + bounds[0], u32(bounds[1] - bounds[0])};
}

// Calls `add` with a cell of the row's group. If another thread has claimed the group's slot but
// has yet to number it, the row is visited again: no lane may wait for another in divergent code.
template <typename RowKey, typename KeyAt, typename Add>
__device__ inline Visit into_cell(Staged& staged, u32 row, const RowKey& key, KeyAt key_at, Add add) {
  bool is_leader = false;
  // A warp stops once it has one group too many, so some slot is always free.
  static_assert(MOST_GROUPS + BLOCK < SLOTS);
  volatile u16* numbered = staged.numbers + find_slot(staged.slots, row, key, key_at, is_leader);
  if (is_leader) {
    const u32 group = atomicAdd(&staged.groups, 1u);
    if (group < MOST_GROUPS) staged.leaders[group] = row;
    *numbered = group + 1;
  }
  const u32 number = *numbered;
  if (number - 1 < MOST_GROUPS) add(staged.cell(number - 1, threadIdx.x % COPIES));
  return !number ? Visit::again : number > MOST_GROUPS ? Visit::give_up : Visit::done;
}

// Returns whether all of this warp's rows were added. Its lanes go through the loops together.
template <typename VisitRow>
__device__ inline bool visit_rows(u32 rows, VisitRow visit) {
#pragma unroll 1
  for (u32 first = blockIdx.x * BLOCK; first < rows; first += gridDim.x * BLOCK) {
    const u32 row = first + threadIdx.x;
    Visit outcome = row < rows ? Visit::again : Visit::done;
#pragma unroll 1
    while (true) {
      if (outcome == Visit::again) outcome = visit(row);
      if (__all_sync(WHOLE_WARP, outcome == Visit::done)) break;
      if (__any_sync(WHOLE_WARP, outcome == Visit::give_up)) return false;
    }
  }
  return true;
}

template <typename KeyAt, typename Flush>
__device__ inline void flush_cells(Staged& staged, Totals& totals, KeyAt key_at, Flush flush) {
#pragma unroll 1
  for (u32 at = threadIdx.x; at < CELLS; at += BLOCK) {
    const u32 group = at < CROWDED * COPIES ? at / COPIES : at - CROWDED * (COPIES - 1);
    const Cell cell = staged.cell(group, at % COPIES);
    if (!*cell.low(0) || *static_cast<volatile u32*>(&totals.groups) > MOST_GROUPS) continue;
    bool is_leader = false;
    const u32 row = staged.leaders[group], slot = find_slot(totals.slots, row, key_at(row), key_at, is_leader);
    if (slot == NO_SLOT) continue;  // then the count of groups tells the host that they are too many
    if (is_leader) totals.slot_of_group[atomicAdd(&totals.groups, 1u)] = slot;
    add_to(totals.of_slot[slot], cell.read(0));
    flush(cell, totals.of_slot[slot]);
  }
}

// `visit` is given a row, and whether this is the survey that sums of floats need.
template <typename KeyAt, typename VisitRow, typename Flush>
__device__ inline void one_pass(Staged& staged, Totals& totals, u32 rows, KeyAt key_at, VisitRow visit, Flush flush) {
  static_assert(sizeof staged == STAGED_BYTES && sizeof totals == TOTALS_BYTES);
  for (u32 at = threadIdx.x; at < sizeof staged / 4; at += BLOCK) reinterpret_cast<u32*>(&staged)[at] = 0;
  __syncthreads();
#pragma unroll 1
  for (int surveys = HAS_FLOAT_SUMS; surveys >= 0; --surveys) {
    const bool is_whole = visit_rows(rows, [&](u32 row) { return visit(row, surveys > 0); });
    if (__syncthreads_or(!is_whole)) {
      totals.has_given_up = 1;
      return;
    }
  }
  flush_cells(staged, totals, key_at, flush);
}
