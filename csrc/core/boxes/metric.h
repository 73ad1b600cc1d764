// The measures of how much two boxes overlap.
#pragma once

#include "core/base.h"

namespace detection_ops {

// Exported programs store these numbers, up to kIof.
enum class Metric : uint8_t {
  kIou = 0,
  kIos = 1,      // the intersection over the smaller area
  kDiou = 2,     // for upright boxes
  kProbIou = 3,  // for rotated boxes
  kIof = 4,      // over the first box's area
  kIofTransposed = 5,
};

// The metric that gives the same bits when the boxes change places.
OPS_INLINE Metric transposed(Metric metric) {
  if (metric == Metric::kIof) return Metric::kIofTransposed;
  return metric == Metric::kIofTransposed ? Metric::kIof : metric;
}

// These ratios do not fall as the intersection grows or as an area shrinks, even under rounding.
template <typename V>
OPS_INLINE V over_union(const V& intersection, const V& area_a, const V& area_b) {
  return intersection / (area_a + area_b - intersection);
}

template <typename V>
OPS_INLINE V over_smaller(const V& intersection, const V& area_a, const V& area_b) {
  return intersection / min(area_a, area_b);
}

template <typename V>
OPS_INLINE V overlap_ratio(Metric metric, const V& intersection, const V& area_a, const V& area_b) {
  switch (metric) {
    case Metric::kIos:
      return over_smaller(intersection, area_a, area_b);
    case Metric::kIof:
      return intersection / area_a;
    case Metric::kIofTransposed:
      return intersection / area_b;
    default:
      return over_union(intersection, area_a, area_b);
  }
}

// As min and max, where no operand is NaN and a zero's sign does not matter. On a GPU they are one
// instruction, not two.
template <typename V>
OPS_INLINE V fast_min(const V& a, const V& b) {
#ifdef __CUDA_ARCH__
  return fmin(a, b);
#else
  return min(a, b);
#endif
}

template <typename V>
OPS_INLINE V fast_max(const V& a, const V& b) {
#ifdef __CUDA_ARCH__
  return fmax(a, b);
#else
  return max(a, b);
#endif
}

}  // namespace detection_ops
