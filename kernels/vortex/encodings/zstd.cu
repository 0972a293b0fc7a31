// What remains to be done for Vortex's Zstandard arrays once their frames are decompressed.
#include "decode/codecs/zstd_bits.cuh"
#include "decode/item.cuh"

struct Frame {
  u64 source, size;
  const u8* decoded;
  u64 decoded_size, value_count;
  Span* spans;  // null unless it holds strings
  Faults* faults;
};

// Passes on the codec's damage to each frame's column, and finds the strings.
//
// A frame of strings is a 32-bit length and that many bytes, over and over. That is serial, so a frame
// gets one thread, in a block of its own so that frames do not wait for each other's branches.
extern "C" __global__ void finish_frames(const Frame* frames, const u32* damage) {
  const Frame frame = frames[blockIdx.x];
  const bool is_damaged = damage[blockIdx.x];
  // A damaged frame's strings are empty.
  zstd::Bytes rest{frame.decoded, is_damaged || !frame.spans ? 0 : i64(frame.decoded_size)};
  for (u64 k = 0; frame.spans && k < frame.value_count; ++k) {
    const zstd::Bytes text = rest.take(rest.integer(4));
    frame.spans[k] = text.overrun() ? Span{} : Span{u64(text.data), u64(text.size)};
  }
  if (is_damaged || rest.size) atomicOr(frame.faults, BAD_FRAME);
}
