// Pairwise IoU's problem.
#pragma once

#include "core/boxes/overlap.h"
#include "core/views.h"

namespace detection_ops {

// The boxes of one side of a BoxIou: [batch, count, 4].
struct BoxSets {
  StridedView boxes;
  int count;

  template <typename T>
  OPS_INLINE Box<T> box(int set, int row) const {
    const auto at = [&](int column) { return boxes.at<T>(boxes.offset(set, row, column)); };
    return OverlapRule{}.in<T>().sanitised({at(0), at(1), at(2), at(3)});
  }
};

// There is at least one pair.
struct BoxIou {
  BoxSets rows;
  BoxSets columns;
  int batch;
  DType dtype;  // of the result: float32 or float64
  void* iou;    // dense [batch, rows, columns]

  OPS_INLINE int64_t offset(int set, int row, int column) const {
    return (int64_t{set} * rows.count + row) * columns.count + column;
  }

  // Calls `visit` with values of the type to compute in and of the result's type.
  template <typename Visit>
  void visit_types(const Visit& visit) const {
    if (dtype == DType::kFloat64) return visit(double{}, double{});
    const bool wide = needs_float64(rows.boxes.dtype) || needs_float64(columns.boxes.dtype);
    return wide ? visit(double{}, float{}) : visit(float{}, float{});
  }
};

}  // namespace detection_ops
