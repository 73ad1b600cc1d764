// Greedy NMS's problem.
#pragma once

#include "core/boxes/rotated_overlap.h"
#include "core/boxes/sort_keys.h"

namespace detection_ops {

// `solve` returns how many boxes it kept.
struct Nms {
  View2d boxes;
  View2d scores;
  View2d groups;  // one group if its data is null
  OverlapRule rule;
  int max_output;    // from 1 to the number of boxes
  BoxFormat format;  // xyxy, or a rotated one
  int64_t* kept;     // room for max_output indices

  OPS_INLINE bool grouped() const { return groups.data != nullptr; }

  template <typename T>
  OPS_INLINE Box<T> box(const Overlap<T>& overlap, int row) const {
    return overlap.sanitised(
        {boxes.at<T>(row, 0), boxes.at<T>(row, 1), boxes.at<T>(row, 2), boxes.at<T>(row, 3)});
  }

  template <typename T>
  OPS_INLINE RotatedShape<T> box(const RotatedOverlap<T>& overlap, int row) const {
    return overlap.sanitised(
        read_rectangle(format, [&](int field) { return boxes.at<double>(row, field); }));
  }

  bool in_float64() const { return needs_float64(boxes.dtype); }
};

}  // namespace detection_ops
