// Putting spans of device memory end to end.
#include "encode/copying.cuh"

struct Span {
  const u8* source;  // null for zeros
  u8* target;
  u64 size;
};

// Each warp copies one span.
extern "C" __global__ void join_spans(const Span* spans, u64 count) {
  if (global_thread() / WARP >= count) return;
  const Span span = spans[global_thread() / WARP];
  if (span.source) return copy_together(span.target, span.source, span.size, threadIdx.x % WARP, WARP);
  for (u64 k = threadIdx.x % WARP; k < span.size; k += WARP) span.target[k] = 0;
}
