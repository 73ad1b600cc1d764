// Soft-NMS's score decay (Bodla et al., 2017).
#pragma once

#include "core/boxes/overlap.h"
#include "core/math.h"

namespace detection_ops {

template <typename T>
struct Decay {
  Overlap<T> overlap;  // its threshold is the linear rule's
  bool gaussian;
  T sigma;
  T min_score;  // not negative, so active scores never rise

  OPS_INLINE bool is_active(T score) const { return score >= min_score; }

  // The score of `box` once `chosen` is selected.
  OPS_INLINE T decayed(T score, const Box<T>& box, const Box<T>& chosen) const {
    if (!overlap.intersect(box, chosen)) return score;
    const T iou = overlap.iou(box, overlap.area(box), chosen, overlap.area(chosen));
    if (gaussian) return score * exp_neg(iou * iou / sigma);
    return iou > overlap.threshold ? score * (1 - iou) : score;
  }
};

}  // namespace detection_ops
