// Where each group begins among rows that have been sorted by their groups.
#include "runtime/types.cuh"

// `groups` has each row's group, and `order` the rows' numbers once they are sorted.
extern "C" __global__ void find_group_starts(const u32* groups, const u32* order, u64 rows, u32* starts) {
  const u64 i = global_thread();
  if (i >= rows) return;
  const u32 group = groups[order[i]];
  if (i == 0 || group != groups[order[i - 1]]) starts[group] = u32(i);
}
