// The grid and the block as groups. One block runs at a time, so a cooperative grid has only one.
#pragma once

namespace cooperative_groups {

inline unsigned long long emulator_size(uint3 n) { return 1ull * n.x * n.y * n.z; }
inline unsigned long long emulator_rank(uint3 i, uint3 n) { return (1ull * i.z * n.y + i.y) * n.x + i.x; }

struct thread_block {
  static void sync() { __syncthreads(); }
  static unsigned thread_rank() { return emulator_rank(threadIdx, blockDim); }
  static unsigned num_threads() { return emulator_size(blockDim); }
  static unsigned size() { return num_threads(); }
};

struct grid_group {
  static void sync() { num_blocks() == 1 ? __syncthreads() : __trap(); }
  static unsigned long long block_rank() { return emulator_rank(blockIdx, gridDim); }
  static unsigned long long num_blocks() { return emulator_size(gridDim); }
  static unsigned long long thread_rank() {
    return block_rank() * thread_block::size() + thread_block::thread_rank();
  }
  static unsigned long long num_threads() { return num_blocks() * thread_block::size(); }
  static unsigned long long size() { return num_threads(); }
};

inline thread_block this_thread_block() { return {}; }
inline grid_group this_grid() { return {}; }
template <typename Group>
inline void sync(const Group& group) { group.sync(); }

}  // namespace cooperative_groups
