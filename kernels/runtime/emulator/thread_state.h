// What the scheduler shows a running kernel.
#pragma once

#define EMULATOR_EXPORT extern "C" __attribute__((visibility("default")))

struct uint3 { unsigned x, y, z; };

namespace emulator {

constexpr unsigned FIND_PEERS = 32;  // in place of a lane

struct Exchanged {
  unsigned long long value;  // what the lane that was asked for offered
  unsigned ballot;           // the lanes that offered anything but zero
  unsigned peers;            // if FIND_PEERS was asked for, those that offered the same as this one
};

struct ThreadState {
  uint3 thread, block, block_size, grid_size;
  unsigned lane;
  void* shared;
  // Waits for the block. Returns how many of its threads passed true.
  unsigned (*barrier)(bool vote);
  // Waits for the lanes in `mask`.
  Exchanged (*exchange)(unsigned mask, unsigned long long offer, unsigned from_lane);
  // Ends the launch.
  void (*trap)();
};

using Entry = void (*)(const ThreadState*, void** arguments);

}  // namespace emulator
