// The work before and after nvCOMP. Each is serial within a frame, so a frame gets one thread, in a
// block of its own so that frames do not wait for each other's branches.
#include "decode/item.cuh"
#include "vortex/encodings/zstd_check.cuh"

struct Frame {
  const u8* compressed;
  u64 compressed_size, decoded_size, value_count, decoded_at, first_value;
};

extern "C" __global__ void check_frames(const Frame* frames, Faults* faults) {
  __shared__ zstd::Checker checker;
  const Frame frame = frames[blockIdx.x];
  const zstd::Bytes input{frame.compressed, i64(frame.compressed_size)};
  if (!checker.frame(input, frame.decoded_size)) atomicOr(faults, BAD_FRAME);
}

// A frame of strings is a 32-bit length and that many bytes, over and over.
extern "C" __global__ void find_strings(const Frame* frames, const u8* decoded, Span* spans,
                                        Faults* faults) {
  const Frame frame = frames[blockIdx.x];
  zstd::Bytes rest{decoded + frame.decoded_at, i64(frame.decoded_size)};
  for (u64 k = 0; k < frame.value_count; ++k) {
    const zstd::Bytes text = rest.take(rest.integer(4));
    spans[frame.first_value + k] = text.overrun() ? Span{} : Span{u64(text.data), u64(text.size)};
  }
  if (rest.size) atomicOr(faults, BAD_FRAME);
}
