// Soft-NMS's score decay (Bodla et al., 2017).
#pragma once

#include "core/boxes/overlap.h"
#include "core/boxes/sort_keys.h"

namespace detection_ops {

// The Taylor series of exp from term kTerm to kLast, over its first term, by Horner's rule.
template <int kTerm, int kLast, typename T>
OPS_INLINE T exp_series(T x) {
  if constexpr (kTerm == kLast) {
    return 1;
  } else {
    return 1 + x * static_cast<T>(1.0 / (kTerm + 1)) * exp_series<kTerm + 1, kLast>(x);
  }
}

// exp(-x) for x >= 0, or 0 where that is nearly subnormal. Each device's own exp differs in the
// last place, which would reorder close scores. This gives the same bits on both, and never more
// than 1.
template <typename T>
OPS_INLINE T exp_neg(T x) {
  constexpr bool kSingle = sizeof(T) == sizeof(float);
  constexpr int kFractionBits = kSingle ? 23 : 52;
  constexpr int kBias = kSingle ? 127 : 1023;
  // Cody-Waite range reduction: ln 2 in two parts, the first so short that its multiples are exact.
  constexpr auto kLn2High = static_cast<T>(0.693359375);
  constexpr auto kLn2Low = static_cast<T>(-2.1219444005469058e-4);

  const T halvings = x * static_cast<T>(1.4426950408889634) + static_cast<T>(0.5);
  if (!(halvings < kBias - 1)) return 0;
  const auto whole = static_cast<int>(halvings);
  const T rest = (static_cast<T>(whole) * kLn2High - x) + static_cast<T>(whole) * kLn2Low;
  const auto scale = bit_cast<T>(static_cast<KeyOf<T>>(kBias - whole) << kFractionBits);
  return scale * exp_series<0, (kSingle ? 7 : 13)>(rest);
}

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
