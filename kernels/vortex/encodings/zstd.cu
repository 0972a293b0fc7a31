// The work after frames are decompressed.
#include "decode/codecs/zstd_bits.cuh"
#include "decode/item.cuh"

struct Frame {
  const u8* decoded;
  u64 size, value_count, first_value;
};

extern "C" __global__ void report_damage(const u32* damage, Faults* faults) {
  if (*damage) atomicOr(faults, BAD_FRAME);
}

// A frame of strings is a 32-bit length and that many bytes, over and over. That is serial, so a frame
// gets one thread, in a block of its own so that frames do not wait for each other's branches.
extern "C" __global__ void find_strings(const Frame* frames, Span* spans, Faults* faults) {
  const Frame frame = frames[blockIdx.x];
  zstd::Bytes rest{frame.decoded, i64(frame.size)};
  for (u64 k = 0; k < frame.value_count; ++k) {
    const zstd::Bytes text = rest.take(rest.integer(4));
    spans[frame.first_value + k] = text.overrun() ? Span{} : Span{u64(text.data), u64(text.size)};
  }
  if (rest.size) atomicOr(faults, BAD_FRAME);
}
