// What the op layer hands to a kernel: checked arguments as plain views, with results allocated.
// Each device has one `solve` per problem, and it writes every element of the results.
#pragma once

#include <vector>

#include "core/align_grid.h"
#include "core/compare.h"
#include "core/pool_grid.h"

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

// `solve` returns how many boxes it kept.
struct Nms {
  Table boxes;
  Table scores;
  Table groups;  // one group if its data is null
  double threshold;
  int offset;
  int max_output;  // from 1 to the number of boxes
  int64_t* kept;   // room for max_output indices

  template <typename T>
  OPS_INLINE Overlap<T> overlap() const {
    return {static_cast<T>(threshold), static_cast<T>(offset)};
  }

  template <typename T>
  OPS_INLINE Box<T> box(int row) const {
    return overlap<T>().sanitised(
        {boxes.at<T>(row, 0), boxes.at<T>(row, 1), boxes.at<T>(row, 2), boxes.at<T>(row, 3)});
  }

  // Integer boxes are compared in float64, where areas below 2^53 are exact.
  bool needs_float64() const { return boxes.dtype == DType::kFloat64 || !is_floating(boxes.dtype); }
};

}  // namespace detection_ops
