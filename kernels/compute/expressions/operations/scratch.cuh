// Room for the text that expressions build. It lasts until the kernel's results have been copied.
#pragma once
#include "runtime/types.cuh"

struct Scratch {
  u8* data;
  u64 capacity;
  u64* wanted;  // the bytes asked for so far

  // Without room it sets `bad`, and nothing may be written. The host then launches again with more.
  __device__ u8* take(u64 bytes, bool& bad) const {
    const u64 at = atomicAdd(wanted, bytes);
    bad |= at + bytes > capacity;
    return data + at;
  }
};
