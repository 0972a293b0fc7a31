// Runs a grid on one host thread: block after block, each CUDA thread a fiber.
//
// A thread runs until it ends or has to wait at a barrier or warp operation. The last to arrive
// hands everyone their result. As on a GPU, threads that have ended are not waited for.
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>

#include "runtime/emulator/fiber.h"
#include "runtime/emulator/thread_state.h"

namespace {
using namespace emulator;

constexpr unsigned MAX_THREADS = 1024, WARP = 32;
// The odd kilobyte spreads the stacks' tops over the cache's sets.
constexpr size_t STACK_BYTES = 257 << 10;
enum Failure { NONE, DEADLOCK, NO_STACKS, TRAPPED, DIVIDED_BY_ZERO };
enum class Waiting { NO, AT_BARRIER, IN_WARP, ENDED };

struct Thread {
  Fiber fiber;
  Waiting waiting;
  uint3 index;
  unsigned mask, from_lane;
  unsigned long long offer;
  Exchanged result;
};

struct Warp {
  unsigned alive, arrived;
};

Thread threads[MAX_THREADS];
Warp warps[MAX_THREADS / WARP];
unsigned thread_count, alive, at_barrier, votes, running;
Fiber scheduler;
ThreadState state;
Entry entry;
void** arguments;
char* stacks;
bool trapped;

void wait_while(Waiting reason) {
  if (threads[running].waiting == reason) threads[running].fiber.switch_to(scheduler);
}

void open_barrier_if_complete() {
  if (at_barrier == 0 || at_barrier < alive) return;
  for (unsigned i = 0; i < thread_count; ++i) {
    if (threads[i].waiting != Waiting::AT_BARRIER) continue;
    threads[i].waiting = Waiting::NO;
    threads[i].result.value = votes;
  }
  at_barrier = votes = 0;
}

void exchange_if_complete(unsigned warp_number, unsigned mask) {
  Warp& warp = warps[warp_number];
  mask &= warp.alive;
  if ((warp.arrived & mask) != mask) return;
  Thread* lanes = threads + warp_number * WARP;
  unsigned ballot = 0;
  for (unsigned lane = 0; lane < WARP; ++lane) {
    if (!(mask >> lane & 1)) continue;
    if ((lanes[lane].mask & warp.alive) != mask) return;  // it is still in another operation
    if (lanes[lane].offer) ballot |= 1u << lane;
  }
  for (unsigned lane = 0; lane < WARP; ++lane) {
    if (!(mask >> lane & 1)) continue;
    unsigned peers = 0;
    for (unsigned other = 0; lanes[lane].from_lane == FIND_PEERS && other < WARP; ++other) {
      peers |= unsigned(lanes[other].offer == lanes[lane].offer) << other;
    }
    lanes[lane].result = {lanes[lanes[lane].from_lane % WARP].offer, ballot, peers & mask};
    lanes[lane].waiting = Waiting::NO;
  }
  warp.arrived &= ~mask;
}

unsigned barrier(bool vote) {
  Thread& self = threads[running];
  self.waiting = Waiting::AT_BARRIER;
  ++at_barrier;
  votes += vote;
  open_barrier_if_complete();
  wait_while(Waiting::AT_BARRIER);
  return self.result.value;
}

Exchanged exchange(unsigned mask, unsigned long long offer, unsigned from_lane) {
  Thread& self = threads[running];
  self.waiting = Waiting::IN_WARP;
  self.mask = mask;
  self.offer = offer;
  self.from_lane = from_lane;
  warps[running / WARP].arrived |= 1u << running % WARP;
  exchange_if_complete(running / WARP, mask);
  wait_while(Waiting::IN_WARP);
  return self.result;
}

void trap() {
  trapped = true;
  threads[running].fiber.switch_to(scheduler);
}

void thread_body() {
  entry(&state, arguments);
  const unsigned warp = running / WARP;
  threads[running].waiting = Waiting::ENDED;
  warps[warp].alive &= ~(1u << running % WARP);
  --alive;
  open_barrier_if_complete();
  for (unsigned lane = 0; lane < WARP && warps[warp].arrived; ++lane) {
    if (warps[warp].arrived >> lane & 1) exchange_if_complete(warp, threads[warp * WARP + lane].mask);
  }
  wait_while(Waiting::ENDED);
}

Failure run_block() {
  const uint3 size = state.block_size;
  alive = thread_count;
  at_barrier = votes = 0;
  for (Warp& warp : warps) warp = {};
  for (unsigned i = 0; i < thread_count; ++i) {
    threads[i].fiber.prepare(stacks + i * STACK_BYTES, STACK_BYTES, thread_body);
    threads[i].waiting = Waiting::NO;
    threads[i].index = {i % size.x, i / size.x % size.y, i / size.x / size.y};
    warps[i / WARP].alive |= 1u << i % WARP;
  }
  while (alive) {
    bool progressed = false;
    for (running = 0; running < thread_count; ++running) {
      if (threads[running].waiting != Waiting::NO) continue;
      progressed = true;
      state.thread = threads[running].index;
      state.lane = running % WARP;
      scheduler.switch_to(threads[running].fiber);
      if (trapped) return TRAPPED;
    }
    if (!progressed) return DEADLOCK;
  }
  return NONE;
}

Failure run_grid() {
  const uint3 grid = state.grid_size;
  for (unsigned z = 0; z < grid.z; ++z) {
    for (unsigned y = 0; y < grid.y; ++y) {
      for (unsigned x = 0; x < grid.x; ++x) {
        state.block = {x, y, z};
        if (const Failure failure = run_block()) return failure;
      }
    }
  }
  return NONE;
}

sigjmp_buf before_launch;

// A GPU goes on with some value. Here that would end the process.
void on_division_fault(int) { siglongjmp(before_launch, 1); }

}  // namespace

// `geometry` is the grid's three sizes, then the block's.
EMULATOR_EXPORT int emulator_launch(Entry kernel, void** kernel_arguments, const uint3* geometry,
                                    void* shared) {
  if (!stacks) {
    void* mapped = mmap(nullptr, MAX_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapped == MAP_FAILED) return NO_STACKS;
    stacks = static_cast<char*>(mapped);
  }
  const uint3 grid = geometry[0], block = geometry[1];
  entry = kernel;
  arguments = kernel_arguments;
  thread_count = block.x * block.y * block.z;
  state = {{}, {}, block, grid, 0, shared, barrier, exchange, trap};
  trapped = false;
  struct sigaction ours = {}, theirs;
  ours.sa_handler = on_division_fault;
  ours.sa_flags = SA_NODEFER;
  sigaction(SIGFPE, &ours, &theirs);
  volatile Failure failure = DIVIDED_BY_ZERO;
  if (!sigsetjmp(before_launch, 0)) failure = run_grid();
  sigaction(SIGFPE, &theirs, nullptr);
  return failure;
}
