// Soft-NMS's score decay (Bodla et al., 2017).
#pragma once

#include "core/boxes/overlap.h"
#include "core/math.h"

namespace detection_ops {

template <typename Geometry>
struct Decay {
  using T = typename Geometry::Scalar;
  using Shape = typename Geometry::Shape;

  Geometry overlap;  // of IoU. Its threshold is the linear rule's.
  bool gaussian;
  T sigma;
  T min_score;  // not negative, so active scores never rise

  OPS_INLINE bool is_active(T score) const { return score >= min_score; }

  // The score of `box` once `chosen` is selected.
  OPS_INLINE T decayed(T score, const Shape& box, const Shape& chosen) const {
    if (!overlap.of_hulls().intersect(Geometry::hull(box), Geometry::hull(chosen))) return score;
    const T iou = overlap.measure(box, overlap.area(box), chosen, overlap.area(chosen));
    if (gaussian) return score * exp_neg(iou * iou / sigma);
    return iou > overlap.threshold ? score * (1 - iou) : score;
  }
};

}  // namespace detection_ops
