// Bilinear interpolation, for ops whose samples do not lie on an upright grid. A sample is the
// product of two linear interpolations, one for each axis.
#pragma once

#include "core/base.h"

namespace detection_ops {

// The two pixels around a position on one axis.
template <typename W>
struct LinearTaps {
  int low;
  W weights[2];  // of `low` and `low + 1`

  // The last pixel that has weight. One with none may be past the edge, or hold a NaN.
  OPS_INLINE int high() const { return low + (weights[1] != 0 ? 1 : 0); }

  OPS_INLINE W weight_of(int pixel) const {
    return pixel == low ? weights[0] : pixel == low + 1 ? weights[1] : 0;
  }
};

// For a position from 0 to the last pixel. Both weights are times `scale`, and are rounded once, so
// a small one is as precise as a large one.
template <typename W>
OPS_INLINE LinearTaps<W> linear_taps(double position, double scale = 1) {
  const auto low = static_cast<int>(position);
  const double fraction = position - low;
  return {low, {static_cast<W>((1 - fraction) * scale), static_cast<W>(fraction * scale)}};
}

template <typename W>
struct BilinearTaps {
  LinearTaps<W> y;
  LinearTaps<W> x;

  OPS_INLINE W weight_of(int row, int column) const {
    return y.weight_of(row) * x.weight_of(column);
  }
};

}  // namespace detection_ops
