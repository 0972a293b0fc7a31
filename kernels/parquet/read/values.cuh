// Where a page's values lie. Nulls are not stored, and so are not among them.
#pragma once
#include "runtime/types.cuh"

// At least 64 bytes before and after `data` may be loaded. It has any alignment.
struct Values {
  const u8* data;
  // For values of varying length: value v lies from starts[v] up to starts[v + 1] - gap.
  const u32* starts;
  u32 size;  // the bytes at `data`, below 2^31
  u32 count;
  u32 gap;
  u32 is_sound;  // once this is 0, a fault has been reported and every kernel skips the page
};
