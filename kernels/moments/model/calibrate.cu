// A thread per row solves F(a) = Phi(q).
#include "moments/input.cuh"
#include "moments/model/solve.cuh"

extern "C" __global__ void __launch_bounds__(BLOCK, 4)
calibrate(const Piece* pieces, u32 warp_pieces, u32 link_pieces, Input q, Input b, u64 rows, u32 has_jumps,
          double warp_bound, double link_bound, double* intercept, double* da_dq, double* da_db, u8* statuses) {
  const Model model{{pieces, warp_pieces, link_pieces}, has_jumps, warp_bound, link_bound};
  const u64 i = global_thread();
  if (i >= rows) return;
  double answer[3];
  const u8 outcome = solve(model, NormalScores(), q.at(i), b.at(i), 0, STEP_TOLERANCE, answer);
  const double nan = __longlong_as_double(0x7FF8000000000000);
  intercept[i] = outcome == SOLVED ? answer[0] : nan;
  da_dq[i] = outcome == SOLVED ? answer[1] : nan;
  da_db[i] = outcome == SOLVED ? answer[2] : nan;
  statuses[i] = outcome;
}
