// Zstandard (RFC 8878), with every bound checked. The kernels, in the order in which they run:
//
//   measure_streams    a thread for each stream   says how much scratch space it needs
//   list_blocks        a thread for each stream   describes its blocks, of up to 128 KiB each
//   decode_sequences   about a warp for each block
//   decode_literals    four warps for each block
//   place_blocks       a thread for each stream   passes positions and recent offsets down the blocks
//   write_output       a thread block for each tile of output
//   link_windows, write_windows   the same, for the tiles that remain when few streams do
//   verify_checksums   a warp for each frame that has one
#include "decode/codecs/zstd_checksum.cuh"
#include "decode/codecs/zstd_literals.cuh"
#include "decode/codecs/zstd_sequences.cuh"
#include "decode/codecs/zstd_windows.cuh"

using zstd::Block;
using zstd::Stream;

struct Needs {
  u32 blocks, sequences, literals, checksums;
};

// A stream's part of the scratch space. One more share than there are streams marks the end.
struct Share {
  u32 stream, first_block, first_sequence, first_literal;
};

// A tile to be written. A job that is left as zeros has no work.
struct TileJob {
  const Block* block;
  u32 number, share;
};

// Finds the scratch space that each stream needs, which is none for a damaged one.
extern "C" __global__ void measure_streams(const Stream* streams, u32 count, Needs* all_needs) {
  if (global_thread() >= count) return;
  const Stream stream = streams[global_thread()];
  Needs needs{};
  const bool is_walked = zstd::walk(stream, [&](const Block& block) {
    ++needs.blocks;
    needs.sequences += block.sequence_count;
    needs.literals += block.literal_room();
    needs.checksums += block.checksum != nullptr;
  });
  const bool is_sound = is_walked && u64(needs.blocks) * zstd::MAX_BLOCK >= stream.decoded_size;
  if (!is_sound) atomicOr(stream.fault, DAMAGED);
  all_needs[global_thread()] = is_sound ? needs : Needs{};
}

extern "C" __global__ void list_blocks(const Stream* streams, const Share* shares, u32 count, Block* blocks,
                                       zstd::Sequence* sequences, u8* literals) {
  if (global_thread() >= count) return;
  Share next = shares[global_thread()];
  if (next.first_block == shares[global_thread() + 1].first_block) return;
  zstd::walk(Stream(streams[next.stream]), [&](Block& block) {
    block.sequences = sequences + next.first_sequence;
    block.literals = block.literal_room() ? literals + next.first_literal : const_cast<u8*>(block.coded_literals.data);
    block.after = zstd::Recent::inherited();
    blocks[next.first_block++] = block;
    next.first_sequence += block.sequence_count;
    next.first_literal += block.literal_room();
  });
}

extern "C" __global__ void __launch_bounds__(4 * WARP) decode_literals(const Block* blocks) {
  const Block& block = blocks[blockIdx.x];
  if (block.literal_form >= zstd::ONE_STREAM && !zstd::decode_literals(block)) block.set_fault();
}

extern "C" __global__ void __launch_bounds__((GROUP + 1) * WARP, GROUPS_AT_ONCE)
    decode_sequences(Block* blocks, u32 count) {
  zstd::decode_sequences(blocks, count);
}

// Tiles are queued in turns: the first of every stream, then the second of those that have one, and
// so on. Shares with more tiles come first, and `turns` has the place at which each turn starts.
extern "C" __global__ void place_blocks(const Stream* streams, const Share* shares, u32 count, Block* blocks,
                                        const u32* turns, TileJob* jobs) {
  const u32 share = global_thread();
  if (share >= count) return;
  const Stream stream = streams[shares[share].stream];
  u32 position = 0, frame_position = 0;
  zstd::Recent recent;
  Block *block = blocks + shares[share].first_block, *end = blocks + shares[share + 1].first_block;
  for (; block < end; ++block) {
    const Block found = *block;
    if (found.starts_frame) frame_position = 0, recent = {1, 4, 8};
    if (found.size > found.max_size || found.size > stream.decoded_size - position) break;
    const bool is_measured = found.ends_frame && found.frame_size != zstd::UNSTATED;
    if (is_measured && found.frame_size != frame_position + found.size) break;
    block->before = recent;
    block->stream_position = position;
    block->frame_position = frame_position;
    block->target = stream.target + position;
    for (u32 number = 0; number * TILE < found.size; ++number) jobs[__ldg(turns++) + share] = {block, number, share};
    recent = recent.then(found.after);
    position += found.size;
    frame_position += found.size;
  }
  if (block < end || position != stream.decoded_size) atomicOr(stream.fault, DAMAGED);
}

// `counters` has the number of jobs taken, and then the bytes written for each share. Jobs are taken
// in order, so a tile only ever waits for tiles that are running.
extern "C" __global__ void __launch_bounds__(TILE_THREADS, TILES_AT_ONCE)
    write_output(const TileJob* jobs, i32* counters) {
  __shared__ TileJob job;
  __shared__ zstd::Tile tile;
  if (threadIdx.x == 0) {
    job = jobs[atomicAdd(counters, 1)];
    if (job.block) tile = zstd::Tile::of(*job.block, job.number);
  }
  __syncthreads();
  if (job.block) zstd::write_tile(tile, counters + 1 + job.share);
}

// `jobs` are those of some whole turns. Each share has a window of `span` words for them.
struct Windows {
  const TileJob* jobs;
  i32* words;
  u64 span;

  // Calls `work` with the tile, its window and its place there.
  template <typename Work>
  __device__ void run(u32 index, Work work) const {
    __shared__ zstd::Tile tile;
    __shared__ i32 place;
    const TileJob job = jobs[index];
    if (!job.block) return;
    if (threadIdx.x == 0) {
      const TileJob first = jobs[job.share];
      tile = zstd::Tile::of(*job.block, job.number);
      place = tile.stream_position - (first.block->stream_position + first.number * TILE);
    }
    __syncthreads();
    work(tile, words + job.share * span, place);
  }
};

extern "C" __global__ void __launch_bounds__(TILE_THREADS, TILES_AT_ONCE) link_windows(Windows windows) {
  windows.run(blockIdx.x, [](const zstd::Tile& tile, i32* window, i32 place) {
    zstd::link_in_window(tile, window, place);
  });
}

extern "C" __global__ void __launch_bounds__(TILE_THREADS) write_windows(Windows windows) {
  constexpr u32 SWEEPS = TILE / zstd::SWEEP;
  windows.run(blockIdx.x / SWEEPS, [](const zstd::Tile& tile, i32* window, i32 place) {
    zstd::follow_in_window(tile, window, place, blockIdx.x % SWEEPS);
  });
}

extern "C" __global__ void verify_checksums(const Block* blocks) {
  const Block& block = blocks[blockIdx.x];
  if (!block.checksum || !block.target) return;
  const u32 found = zstd::xxh64({block.target - block.frame_position, block.frame_position + block.size});
  if (found != zstd::Bytes{block.checksum, 4}.peek(0, 4)) block.set_fault();
}
