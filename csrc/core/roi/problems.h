// What the op layer hands to a kernel: checked arguments as plain views, with results allocated.
// Each device has one `solve` per problem, and it writes every element of the results.
#pragma once

#include <vector>

#include "core/roi/align_grid.h"
#include "core/roi/pool_grid.h"

namespace detection_ops {

struct RoiSource {
  std::vector<BoxTable> tables;
  RoiDecoder decoder;
  int count;
};

// Forward reads `features` and writes `pooled`. Backward holds their gradients, and does the
// opposite. Whichever is written is dense: contiguous or channels-last.
struct RoiProblem {
  const char* op;  // for error messages
  DType dtype;
  Pyramid features;
  Maps pooled;
  RoiSource rois;
};

struct RoiAlignForward : RoiProblem {
  AlignGrid grid;
};

struct RoiAlignBackward : RoiProblem {
  AlignGrid grid;
};

struct RoiPoolForward : RoiProblem {
  PoolGrid grid;
  Maps argmax;  // int32 `y * width + x`, channels-last. Not wanted if its data is null.
};

struct RoiPoolBackward : RoiProblem {
  PoolGrid grid;
  Maps argmax;  // any strides. Entries outside the map are ignored.
};

}  // namespace detection_ops
