// Decodes the caller's boxes into ROIs on the device, for the kernels that follow.
#pragma once

#include "cuda/solve.h"

namespace detection_ops::cuda {

// A block looks through this many ROIs at a time for those that reach its pixels.
constexpr int kRoisPerScan = 1024;

// The ROIs of one plane all have indices in [count - from_end, end). It is empty when zeroed.
struct PlaneRange {
  int from_end;
  int end;
};

struct DeviceRois {
  int count;
  Roi* rois;
  // These are set only as far as RoiDetail asks.
  Reach* reaches;
  int* planes;
  PlaneRange* plane_ranges;  // null if there are too few ROIs to be worth narrowing down
};

enum class RoiDetail { kBoxes, kReaches, kPlanes };

// `Grid` is AlignGrid or PoolGrid.
template <typename Grid>
DeviceRois decode_rois(const RoiProblem& problem, const Grid& grid, RoiDetail detail,
                       Context& context);

}  // namespace detection_ops::cuda
