// The ROI ops' problems: checked arguments as plain views, with the results allocated. Each device
// has one `solve` for each, which writes every element of the results.
#pragma once

#include <vector>

#include "core/roi/align_grid.h"
#include "core/roi/pool_grid.h"
#include "core/roi/rotated_grid.h"

namespace detection_ops {

struct RoiSource {
  std::vector<BoxTable> tables;
  RoiDecoder decoder;
  int count;
  BoxFormat format = BoxFormat::kXyxy;  // or a rotated one
};

// Forward reads `features` and writes `pooled`. Backward holds their gradients, and does the
// opposite. Whichever is written is dense, in NCHW or NHWC.
struct RoiProblem {
  const char* op;  // for error messages
  DType dtype;
  Pyramid features;
  View4d pooled;
  RoiSource rois;
};

struct RoiAlignForward : RoiProblem {
  AlignGrid grid;
};

struct RoiAlignBackward : RoiProblem {
  AlignGrid grid;
};

struct RotatedAlignForward : RoiProblem {
  RotatedGrid grid;
};

struct RotatedAlignBackward : RoiProblem {
  RotatedGrid grid;
};

struct RoiPoolForward : RoiProblem {
  PoolGrid grid;
  View4d argmax;  // int32 `y * width + x`, NHWC. Skipped if its data is null.
};

struct RoiPoolBackward : RoiProblem {
  PoolGrid grid;
  View4d argmax;  // any strides. Entries outside the map are ignored.
};

template <typename Problem>
using RoiTypeOf = typename decltype(Problem::grid)::RoiType;

}  // namespace detection_ops
