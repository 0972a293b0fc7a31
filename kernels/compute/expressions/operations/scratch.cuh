// Room for the text that expressions build. It lasts until the kernel's results have been copied.
#pragma once
#include "runtime/types.cuh"

struct Scratch {
  u8* data;
  u64 capacity;
  u64* wanted;  // the bytes asked for so far; null in a thread that has no row

  // Without room it sets `bad`, and nothing may be written. The host then launches again with more.
  __device__ u8* take(u64 bytes, bool& bad) const {
    // The callers diverge, so each lane claims for itself and never waits for another.
    const u64 at = wanted ? atomicAdd(wanted, bytes) : 0;
    bad |= !wanted || at + bytes > capacity;
    return data + least(at, capacity);
  }
};
