// Copying the pieces of one buffer to aligned places in another. A row of the grid copies a piece.
#include "runtime/types.cuh"

// Items `start` to `stop` of the source go to byte `target` of the output.
struct Piece {
  u64 start, stop, target;
};

template <typename Item, typename Get>
__device__ inline void fill_piece(u8* target, u64 count, Get get) {
  const u64 stride = u64(gridDim.x) * blockDim.x;
  for (u64 k = global_thread(); k < count; k += stride) reinterpret_cast<Item*>(target)[k] = get(k);
}

template <typename Item>
__device__ inline void copy_piece(const void* source, const Piece& piece, u8* out) {
  const Item* items = static_cast<const Item*>(source) + piece.start;
  fill_piece<Item>(out + piece.target, piece.stop - piece.start, [&](u64 k) { return items[k]; });
}

extern "C" __global__ void cut_values(const void* values, u32 width, const Piece* pieces, u8* out) {
  const Piece piece = pieces[blockIdx.y];
  if (width == 8) copy_piece<u64>(values, piece, out);
  if (width == 4) copy_piece<u32>(values, piece, out);
  if (width == 2) copy_piece<u16>(values, piece, out);
  if (width == 1) copy_piece<u8>(values, piece, out);
}

// The bits past a piece's end are clear.
extern "C" __global__ void cut_bits(const u8* bits, u32, const Piece* pieces, u8* out) {
  const Piece piece = pieces[blockIdx.y];
  fill_piece<u8>(out + piece.target, (piece.stop - piece.start + 7) / 8, [&](u64 k) {
    const u64 first = piece.start + 8 * k;
    u32 byte = 0;
    for (u32 bit = 0; bit < 8 && first + bit < piece.stop; bit++) byte |= u32(bit_at(bits, first + bit)) << bit;
    return u8(byte);
  });
}

template <typename Offset>
__device__ inline void restart_piece(const void* source, const Piece& piece, u8* out) {
  const Offset* offsets = static_cast<const Offset*>(source) + piece.start;
  fill_piece<Offset>(out + piece.target, piece.stop - piece.start + 1, [&](u64 k) { return offsets[k] - offsets[0]; });
}

// Each piece's offsets start from 0.
extern "C" __global__ void cut_offsets(const void* offsets, u32 width, const Piece* pieces, u8* out) {
  if (width == 8) restart_piece<u64>(offsets, pieces[blockIdx.y], out);
  if (width == 4) restart_piece<u32>(offsets, pieces[blockIdx.y], out);
}
