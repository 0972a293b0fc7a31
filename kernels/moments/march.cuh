// Covers an interval with panels, each as wide as the error bound lets it be.
//
// A curve knows eta and where the march stands on it:
//   begin(start, end)   starts a leg, in either direction
//   ahead(stride)       the next panel, at most that wide
//   advance(panel)      steps over it; false at the leg's end
#pragma once
#include "moments/panel.cuh"

// Where a march starts, and its first stride. They affect its cost, and not its accuracy.
struct Outset {
  double start, stride;
};

// Marches from the start to `to`, and then from the start to `from`. Returns false if the curve
// cannot be resolved.
template <typename Curve, typename Sum>
__device__ inline bool march(Curve& curve, Sum& sum, double from, double to, Outset outset) {
  bool will_turn = from < outset.start && outset.start < to, goes_on = true, is_resolved = true;
  double stride = outset.stride;
  curve.begin(outset.start, outset.start < to ? to : from);
  while (goes_on) {
    // Each thread first finds a panel, so that a warp's threads integrate theirs together.
    decltype(curve.ahead(stride)) panel;
    int pairs = 0;
    while (goes_on && !pairs) {
      panel = curve.ahead(stride);
      pairs = sum.pairs_for(panel);
      const double width = fabs(panel.step);
      if (!(width > 0)) {
        goes_on = is_resolved = false;
        pairs = 0;
      } else if (pairs > MAX_PAIRS) {
        stride = lesser(stride, width) * 0.5;
        pairs = 0;
      } else if (curve.advance(panel)) {
        stride = greater(stride, width * (pairs > MAX_PAIRS / 2 ? 1.25 : pairs ? 2 : 16));
      } else {
        goes_on = will_turn;
        will_turn = false;
        stride = outset.stride;
        if (goes_on) curve.begin(outset.start, from);
      }
    }
    if (pairs) sum.add(panel, pairs);
  }
  return is_resolved;
}
