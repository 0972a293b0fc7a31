// One integrand, SUM, over many cells. `easy_cells` does those that are a single panel. It queues the
// rest, so that the kernels that march over them have whole warps of work. A cell is always one
// thread's work, and so its bits do not depend on the other cells.
#include "moments/curve.cuh"
#include "moments/exact_curve.cuh"
#include "moments/input.cuh"
#include "moments/sums.cuh"

using Sum = SUM;

struct Cell {
  double left, right;
  Cubic eta;

  __device__ double from() const { return greater(left, -REACH); }
  __device__ double to() const { return lesser(right, REACH); }

  __device__ bool q_overflows_at(double z) const {
    const double value = eta.at(z);
    return isfinite(z) && !isfinite(fma(0.5 * z, z, 0.5 * value * value));
  }

  __device__ u8 classify(bool has_claim, double claimed_branch) const {
    if (!(isfinite(eta.c0) && isfinite(eta.c1) && isfinite(eta.c2) && isfinite(eta.c3))) return NON_FINITE_COEFFICIENT;
    if (!(left < right)) return INVALID_INTERVAL;
    const bool is_affine = eta.c2 == 0 && eta.c3 == 0, is_finite = isfinite(left) && isfinite(right);
    if (!is_affine && !is_finite) return NON_AFFINE_INFINITE_INTERVAL;
    const int branch = !is_finite ? AFFINE_TAIL : is_affine ? AFFINE : NON_AFFINE_FINITE;
    if (has_claim && claimed_branch != branch) return INVALID_INTERVAL;
    return q_overflows_at(left) || q_overflows_at(right) ? NON_FINITE_EVALUATION : OK;
  }
};

struct Cells {
  Input columns[6], branches;  // `branches.data` may be null
  u64 count, are_plain;        // plain columns are float64 without nulls

  __device__ Cell at(u64 i) const {
    double x[6];
    if (are_plain) {  // no branch between the loads, so that all six are in flight at once
#pragma unroll
      for (int j = 0; j < 6; ++j) x[j] = columns[j].as<double>(i);
    } else {
#pragma unroll
      for (int j = 0; j < 6; ++j) x[j] = columns[j].at(i);
    }
    return {x[0], x[1], {x[2], x[3], x[4], x[5]}};
  }
};

// With a `column_stride` each sum is a column of its own; with 0, each cell is a row.
struct Results {
  double* values;
  u64 column_stride;
  u8* statuses;

  __device__ void store(u64 i, const Sum& sum) const {
    double* at = values + (column_stride ? i : i * Sum::COUNT);
#pragma unroll
    for (int k = 0; k < Sum::COUNT; ++k) at[column_stride ? k * column_stride : k] = sum.sums[k] * UNSCALE;
  }

  // The rows of a whole warp pass through shared memory, so that it writes neighbouring words.
  __device__ void store_rows(u64 i, u64 count, const Sum& sum) const {
    constexpr u32 PITCH = Sum::COUNT | 1;
    __shared__ double rows[BLOCK * PITCH];
#pragma unroll
    for (u32 k = 0; k < Sum::COUNT; ++k) rows[threadIdx.x * PITCH + k] = sum.sums[k] * UNSCALE;
    __syncwarp();
    const u32 lane = threadIdx.x % WARP;
    const u64 first = i - lane;
    const u32 words = first < count ? least<u64>(count - first, WARP) * Sum::COUNT : 0;
    const double* warp_rows = rows + (threadIdx.x - lane) * PITCH;
#pragma unroll
    for (u32 k = 0; k < Sum::COUNT; ++k) {
      const u32 at = k * WARP + lane;
      if (at < words) values[first * Sum::COUNT + at] = warp_rows[at + at / Sum::COUNT * (PITCH - Sum::COUNT)];
    }
  }
};

// `queue` has a place for each cell. Hard cells fill it from the front, and extreme ones from the back.
// `queued` counts both.
extern "C" __global__ void __launch_bounds__(BLOCK, EASY_BLOCKS)
easy_cells(Cells cells, Results results, u64* queue, u64* queued) {
  const u64 i = global_thread();
  const u32 lane = threadIdx.x % WARP;
  Panel panel;
  int pairs = 0;
  if (i < cells.count) {
    const Cell cell = cells.at(i);
    const u8 status = cell.classify(cells.branches.data, cells.branches.data ? cells.branches.at(i) : 0);
    results.statuses[i] = status;
    if (status == OK && cell.from() < cell.to()) {
      if (CompensatedCurve::can_follow(cell.eta, cell.from(), cell.to())) {
        panel = CompensatedCurve{cell.eta, cell.from()}.over(cell.to() - cell.from());
        pairs = Sum::envelope(panel).pairs_alone();
      } else {
        queue[cells.count - 1 - atomicAdd(queued + 1, 1ull)] = i;
      }
    }
  }
  const bool is_hard = pairs > EASY_PAIRS;
  const u32 hard_lanes = __ballot_sync(WHOLE_WARP, is_hard);
  u64 first_place = 0;
  if (hard_lanes && lane == 0) first_place = atomicAdd(queued, u64(__popc(hard_lanes)));

  Sum sum;
  if (pairs && !is_hard) sum.add(panel, pairs);
  if (Sum::COUNT > 1 && !results.column_stride) {
    results.store_rows(i, cells.count, sum);
  } else if (i < cells.count) {
    results.store(i, sum);
  }
  if (hard_lanes) first_place = __shfl_sync(WHOLE_WARP, first_place, 0);
  if (is_hard) queue[first_place + __popc(hard_lanes & ((1u << lane) - 1))] = i;
}

template <typename Curve>
__device__ inline void finish(Curve& curve, const Cell& cell, Outset outset, u64 i, const Results& results) {
  Sum sum;
  if (march(curve, sum, cell.from(), cell.to(), outset)) {
    results.store(i, sum);
  } else {
    results.statuses[i] = NON_FINITE_EVALUATION;
  }
}

extern "C" __global__ void __launch_bounds__(BLOCK, HARD_BLOCKS)
hard_cells(Cells cells, Results results, const u64* queue, const u64* queued) {
  for (u64 place = global_thread(); place < queued[0]; place += u64(gridDim.x) * BLOCK) {
    const u64 i = queue[place];
    const Cell cell = cells.at(i);
    CompensatedCurve curve{cell.eta};
    finish(curve, cell, find_outset<Sum>(cell.eta, cell.from(), cell.to()), i, results);
  }
}

extern "C" __global__ void __launch_bounds__(BLOCK)
extreme_cells(Cells cells, Results results, const u64* queue, const u64* queued) {
  for (u64 place = global_thread(); place < queued[1]; place += u64(gridDim.x) * BLOCK) {
    const u64 i = queue[cells.count - 1 - place];
    const Cell cell = cells.at(i);
    LongNumber terms[5];
    ExactCurve curve{cell.eta, terms};
    finish(curve, cell, {lesser(greater(0, cell.from()), cell.to()), REACH}, i, results);
  }
}
