// Turning nested columns into entries, one level of nesting at a time. A null `places` stands for
// 0, 1, 2 and so on.
#include "parquet/write/leaf.cuh"

__device__ inline u32 place_of(const u32* places, u64 entry) { return places ? places[entry] : entry; }

// Ends the entries that have reached a null. Without `validity`, every row is null. `has_ended` is
// optional.
extern "C" __global__ void end_at_nulls(const u32* places, u64 count, const u8* validity, u32 level, u32* out,
                                        u32* has_ended) {
  if (global_thread() >= count) return;
  const u32 place = place_of(places, global_thread());
  const bool ends = !(place & ENDED) && !(validity && bit_at(validity, place));
  out[global_thread()] = ends ? ENDED | level : place;
  if (ends && has_ended) *has_ended = 1;
}

// Counts the entries that each one becomes inside a list. `lists.start` gives a list's first item,
// from offsets or from a fixed size.
extern "C" __global__ void count_entries(const u32* places, u64 count, Values lists, u32* lengths) {
  if (global_thread() >= count) return;
  const u32 place = place_of(places, global_thread());
  lengths[global_thread()] = place & ENDED ? 1 : greatest<u64>(lists.start(place + 1) - lists.start(place), 1);
}

// Each thread writes one new entry. `starts` has the first new entry of each old one.
extern "C" __global__ void enter_lists(const u32* places, const u8* repetitions, u32 count, const u32* starts,
                                       Values lists, u32 level, u32 depth, u32* new_places, u8* new_repetitions) {
  const u64 entry = global_thread();
  if (entry >= starts[count]) return;
  u32 old = 0;
  for (u32 span = count; span > 1; span -= span / 2) old += starts[old + span / 2] <= entry ? span / 2 : 0;
  const u32 place = place_of(places, old), item = entry - starts[old];
  new_repetitions[entry] = item ? depth : repetitions ? repetitions[old] : 0;
  if (place & ENDED) {
    new_places[entry] = place;
  } else {
    new_places[entry] = lists.start(place) < lists.start(place + 1) ? lists.start(place) + item : ENDED | level;
  }
}

extern "C" __global__ void look_up_entries(const u32* entries, u64 count, const u32* table, u32* out) {
  if (global_thread() < count) out[global_thread()] = table[entries[global_thread()]];
}

extern "C" __global__ void mark_values(const u32* places, u64 count, u32* mask) {
  store_warp_bits(mask, count, global_thread() < count && !(places[global_thread()] & ENDED));
}

// Rescales times, since Parquet has no seconds, and no dates in milliseconds.
extern "C" __global__ void change_unit(Values values, u64 count, i64 times, i64 divisor, i64 largest, u32 width,
                                       void* out, u32* has_overflowed) {
  if (global_thread() >= count) return;
  const i64 value = values.signed_word(global_thread()) / divisor;
  if (value > largest || value < -largest) {
    *has_overflowed = 1;
  } else if (width == 8) {
    static_cast<i64*>(out)[global_thread()] = value * times;
  } else {
    static_cast<i32*>(out)[global_thread()] = value * times;
  }
}

struct RowQuery {
  u64 row;
  const u32* row_starts;  // each row's first entry, and one more; null without lists
  const u32* mask;        // the entries that are values; null if all are
  const u32* before;      // the set bits before each word of the mask, and one more
};

// Counts the entries and the values that lie before each row.
extern "C" __global__ void locate_rows(const RowQuery* queries, u64 count, u64 (*found)[2]) {
  if (global_thread() >= count) return;
  const RowQuery query = queries[global_thread()];
  const u32 entry = place_of(query.row_starts, query.row);
  u32 value = query.mask ? query.before[entry / 32] : entry;
  if (query.mask && entry % 32) value += __popc(query.mask[entry / 32] & ((1u << entry % 32) - 1));
  found[global_thread()][0] = entry;
  found[global_thread()][1] = value;
}
