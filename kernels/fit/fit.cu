// A pass of a fit, and a prediction. A thread has one row, and keeps all that it works out to itself:
//   1. `Design` expands the covariates, and gives q and b.
//   2. `Index` calibrates the row, and differentiates its index through its cells' moments.
//   3. A pass turns those into the loss's derivatives, spreads them over the parameters, and adds them
//      to `ExactSums`. A prediction turns them into an interval.
#include "fit/exact_sums.cuh"
#include "fit/index.cuh"

// With more blocks, a Hessian pass spills registers; with fewer, a Fisher pass waits for memory.
constexpr int RESIDENT_BLOCKS = 3;

// -log Phi(x) for x = +-e by the outcome, its derivatives in e, and the second one's mean over outcomes.
struct ProbitLoss {
  double value, slope, bend, information;

  __device__ ProbitLoss(double e, double sign) {
    const double x = sign * e, tail = scaled_tail(fabs(x)), density = exp(-0.5 * x * x), smaller = density * tail;
    const double ratio = x < 0 ? PHI_AT_0 / tail : PHI_AT_0 * density / (1 - smaller);
    value = x < 0 ? 0.5 * x * x - log(tail) : -log1p(-smaller);
    slope = -sign * ratio;
    bend = ratio * (ratio + x);
    information = OVER_TWO_PI * density / (tail * (1 - smaller));
  }
};

// `totals` has the coarse parts of the sums, and then the fine ones.
extern "C" __global__ void __launch_bounds__(BLOCK, RESIDENT_BLOCKS)
fit_pass(const __grid_constant__ Point point, u64 start, u64 stop, u32 is_exact, double weight_scale, double* shifts,
         u64* totals, u32 sum_count) {
  __shared__ TermTile tiles[BLOCK / WARP];
  const u64 own = start + global_thread(), i = least(own, stop - 1);
  if (own - threadIdx.x % WARP >= stop) return;
  const Design design(point, i);
  const double z = point.score(i), last_shift = point.columns[SHIFT][i];
  Index index(point, design.q, design.b, z, last_shift, is_exact);
  const bool is_own = own < stop, is_solved = index.outcome == SOLVED;
  if (is_own) shifts[i] = is_solved ? index.a - design.q * sqrt(fma(design.b, design.b, 1.0)) : last_shift;

  // The index's derivatives become the weighted loss's, in place.
  const double weight = point.columns[WEIGHT] ? point.columns[WEIGHT][i] / weight_scale : 1;
  const ProbitLoss loss(index.e, 2 * point.columns[OUTCOME][i] - 1);
  const double slope = weight * loss.slope, bend = weight * (is_exact ? loss.bend : loss.information);
  const double u = fma(design.b, z, index.a), *t = index.derivatives.first;
  bool fits = loss.value < LARGEST_TERM && u * u < LARGEST_TERM;
  for (int r = 0; r < point.variables(); ++r) {
    double* row = index.derivatives.row(r);
    fits &= fabs(slope * t[r]) < LARGEST_TERM;
    for (int s = 0; s <= r; ++s) {
      row[s] = fma(bend * t[r], t[s], is_exact ? slope * row[s] : 0);
      fits &= fabs(row[s]) < LARGEST_TERM;
    }
  }

  ExactSums sums{tiles[threadIdx.x / WARP], totals, totals + sum_count};
  const bool counts = is_own && is_solved && fits;
  const auto add = [&](double term) { sums.add(counts ? term : 0); };
  add(weight * loss.value);
  add(weight * u);
  add(weight * u * u);
  sums.add(is_own && index.outcome == OUT_OF_RANGE);
  sums.add(is_own && !is_solved && index.outcome != OUT_OF_RANGE);
  sums.add(is_own && is_solved && !fits);
  for (int j = 0; j < point.parameters(); ++j) {
    const int r = point.variable_of(j);
    const double factor = design.factor_of(point, j), *row = index.derivatives.row(r);
    add(slope * t[r] * factor);
    const double by_q = row[0] * factor, by_b = r ? row[1] * factor : 0;
    for (int k = 0; k < min(j + 1, point.design_width); ++k) add((k < point.marginal_width ? by_q : by_b) * design.values[k]);
    for (int s = 2; s <= r; ++s) add(row[s]);
  }
  sums.flush();
}

__device__ inline double normal_cdf(double x) { return 0.5 * erfc(-0.7071067811865476 * x); }

// A result is NaN where an input that it needs is. A row that cannot be calibrated is counted in `failures`.
extern "C" __global__ void __launch_bounds__(BLOCK, RESIDENT_BLOCKS)
predict(const __grid_constant__ Point point, u64 rows, const double* covariance, double* risk, double* lower, double* upper,
        double* marginal_risk, u64* failures) {
  const u64 i = global_thread();
  if (i >= rows) return;
  const Design design(point, i);
  const double z = point.score(i), nan = __longlong_as_double(0x7FF8000000000000);
  marginal_risk[i] = design.is_complete ? normal_cdf(design.q) : nan;
  risk[i] = lower[i] = upper[i] = nan;
  if (!design.is_complete || isnan(z)) return;
  const Index index(point, design.q, design.b, z, 0, false);
  const auto by = [&](int j) { return index.derivatives.first[point.variable_of(j)] * design.factor_of(point, j); };
  double variance = 0;
  for (int j = 0; j < point.parameters(); ++j) {
    const double* row = covariance + j * point.parameters();
    double sum = 0.5 * row[j] * by(j);
    for (int k = 0; k < j; ++k) sum = fma(row[k], by(k), sum);
    variance = fma(2 * sum, by(j), variance);
  }
  if (index.outcome != SOLVED || !isfinite(index.e + variance)) {
    atomicAdd(failures, 1ull);
    return;
  }
  const double reach = INTERVAL_WIDTH * sqrt(greater(variance, 0));
  risk[i] = normal_cdf(index.e);
  lower[i] = normal_cdf(index.e - reach);
  upper[i] = normal_cdf(index.e + reach);
}
