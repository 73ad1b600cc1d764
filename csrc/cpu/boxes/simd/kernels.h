// The inner loops of the ops on boxes, as a table of functions (see cpu/simd/dispatch.h).
#pragma once

#include "core/boxes/rotated_overlap.h"
#include "cpu/simd/dispatch.h"

namespace detection_ops::cpu {

// A structure of arrays, for testing one box against several at once.
constexpr int kBlockSize = 16;

template <typename Geometry>
struct BoxBlock;

template <typename T>
struct alignas(64) BoxBlock<Overlap<T>> {
  T x1[kBlockSize], y1[kBlockSize], x2[kBlockSize], y2[kBlockSize], area[kBlockSize];

  OPS_INLINE Box<T> get(unsigned i) const { return {x1[i], y1[i], x2[i], y2[i]}; }

  OPS_INLINE void put(unsigned i, const Box<T>& box, T its_area) {
    x1[i] = box.x1;
    y1[i] = box.y1;
    x2[i] = box.x2;
    y2[i] = box.y2;
    area[i] = its_area;
  }
};

template <typename T>
struct alignas(64) BoxBlock<RotatedOverlap<T>> {
  BoxBlock<Overlap<T>> hulls;  // with the boxes' own areas
  T x[kBlockSize], y[kBlockSize], x_error[kBlockSize], y_error[kBlockSize];
  T half_width[kBlockSize], half_height[kBlockSize], cos[kBlockSize], sin[kBlockSize];

  OPS_INLINE RotatedShape<T> get(unsigned i) const {
    return {
        hulls.get(i),
        {{x[i], y[i]}, {x_error[i], y_error[i]}, {half_width[i], half_height[i]}, cos[i], sin[i]}};
  }

  OPS_INLINE void put(unsigned i, const RotatedShape<T>& shape, T area) {
    hulls.put(i, shape.hull, area);
    x[i] = shape.box.centre.x;
    y[i] = shape.box.centre.y;
    x_error[i] = shape.box.centre_error.x;
    y_error[i] = shape.box.centre_error.y;
    half_width[i] = shape.box.half_size.x;
    half_height[i] = shape.box.half_size.y;
    cos[i] = shape.box.cos;
    sin[i] = shape.box.sin;
  }
};

// Likewise, the children of a BVH node.
template <typename T>
struct alignas(64) BoundsBlock {
  T x1[kBlockSize], y1[kBlockSize], x2[kBlockSize], y2[kBlockSize];
  T min_area[kBlockSize], max_area[kBlockSize];
};

// For Overlap or RotatedOverlap, of float or double.
template <typename Geometry>
struct BoxKernels {
  using T = typename Geometry::Scalar;
  using Shape = typename Geometry::Shape;
  using Block = BoxBlock<Geometry>;

  // One level of a BVH traversal. Of the `count` blocks that `parents` names, writes each entry
  // whose overlap with `box` may exceed the threshold to `children`, as `block * kBlockSize +
  // lane`. Returns how many.
  template <typename Entries>
  using TraverseLevel = int (*)(const Geometry& overlap, const Shape& box, const Entries* blocks,
                                const int* parents, int count, int* children);

  // The first block with a box whose overlap exceeds the threshold, or null.
  const Block* (*find_overlap)(const Geometry& overlap, const Shape& box, const Block* first,
                               const Block* last);
  TraverseLevel<BoundsBlock<T>> intersect_nodes;
  TraverseLevel<Block> intersect_boxes;  // exact
  // These write `count` values of the metric.
  void (*measure_row)(Metric metric, const Shape& box, const Block* columns, int count, T* row);
  void (*measure_pairs)(Metric metric, const Block* first, const Block* second, int count,
                        T* values);
};

template <typename T>
struct ScoreRange {
  T above;
  T up_to;
};

template <typename T>
struct ScoreKernels {
  // Writes the indices of the values in `range`, in any order, and returns how many. `count`
  // is at most tuning::kScoreRun, and `places` has room for that many. It prefetches as many values
  // at `next`.
  int (*filter_scores)(const T* values, int count, ScoreRange<T> range, const T* next, int* places);
};

struct BoxSimd : BoxKernels<Overlap<float>>,
                 BoxKernels<Overlap<double>>,
                 BoxKernels<RotatedOverlap<float>>,
                 BoxKernels<RotatedOverlap<double>>,
                 ScoreKernels<float>,
                 ScoreKernels<double> {};

}  // namespace detection_ops::cpu
