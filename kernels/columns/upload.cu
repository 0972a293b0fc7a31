// After an upload, the offsets of several chunks lie end to end, and each chunk's still count from
// its own start. Adding each chunk's shift makes them count from the column's start.
//
// `chunks` holds the position at which each chunk's offsets end, followed by each chunk's shift.
#include "runtime/types.cuh"

// `chunks` has where each one's offsets end, and then each one's shift.
extern "C" __global__ void shift_chunks(void* offsets, u32 width, const i64* chunks, u32 count) {
  const u64 i = global_thread();
  if (i >= u64(chunks[count - 1])) return;
  u32 low = 0, high = count - 1;
  while (low < high) {
    const u32 middle = (low + high) / 2;
    if (u64(chunks[middle]) <= i) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  if (width == 8) {
    static_cast<i64*>(offsets)[i] += chunks[count + low];
  } else {
    static_cast<i32*>(offsets)[i] += i32(chunks[count + low]);
  }
}
