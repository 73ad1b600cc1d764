// How much two upright boxes overlap, and whether that suppresses one of them. This is written once
// for scalars and SIMD vectors, and rounds alike everywhere, as the build never fuses a
// multiply-add.
#pragma once

#include "core/boxes/metric.h"

namespace detection_ops {

template <typename V>
struct Box {
  V x1, y1, x2, y2;
};

// A BVH node's bounds on the boxes under it.
template <typename V>
struct Bounds {
  Box<V> hull;
  V min_area, max_area;
};

struct OverlapRule {
  double threshold = 0;
  int offset = 0;
  Metric metric = Metric::kIou;
};

// The geometry policy for upright boxes, and NMS's predicate. Boxes must have passed through
// `sanitised`. The metric is picked by a branch that goes one way for a whole call, which costs
// less than a copy of each kernel for each.
template <typename V>
struct Overlap {
  using Scalar = V;
  using Shape = Box<V>;
  static constexpr bool kRotated = false;

  V threshold;  // not negative
  V offset;     // added to every width and height
  Metric metric;

  OPS_INLINE static Overlap from(const OverlapRule& rule) {
    return {static_cast<V>(rule.threshold), static_cast<V>(rule.offset), rule.metric};
  }

  // An upright box is its own hull.
  OPS_INLINE const Overlap& of_hulls() const { return *this; }
  OPS_INLINE static Box<V> hull(const Box<V>& box) { return box; }

  OPS_INLINE V area(const Box<V>& box) const {
    return (box.x2 - box.x1 + offset) * (box.y2 - box.y1 + offset);
  }

  // A cheap reject: `exceeds_threshold` implies it.
  OPS_INLINE auto intersect(const Box<V>& a, const Box<V>& b) const {
    const V width = shared_width(a, b);
    const V height = shared_height(a, b);
    return (width > V{}) & (height > V{});
  }

  OPS_INLINE auto exceeds_threshold(const Box<V>& a, const V& area_a, const Box<V>& b,
                                    const V& area_b) const {
    return intersect(a, b) & (nms_measure(a, area_a, b, area_b) > threshold);
  }

  // The BVH's conservative test: false only if `exceeds_threshold` is false for every box within
  // `bounds`. Rounding cannot break this, as the steps are the same and each is monotonic.
  OPS_INLINE auto may_exceed_threshold(const Box<V>& box, const V& area,
                                       const Bounds<V>& bounds) const {
    const V max_intersection = min(intersection(box, bounds.hull), bounds.max_area);
    const V ratio = metric == Metric::kIos ? over_smaller(max_intersection, area, bounds.min_area)
                                           : over_union(max_intersection, area, bounds.min_area);
    return intersect(box, bounds.hull) & (ratio > threshold);
  }

  // Scalars only. To exceed the threshold with `box`, another must extend that fraction of the way
  // into it from each side. So it passes `overlaps_inner` with this inset box, whose edges may
  // cross.
  OPS_INLINE Box<V> inner_box(const Box<V>& box) const {
    const V min_ratio = metric == Metric::kIos ? 0 : min(threshold, 1);
    const auto inset = [&](V side) {
      return V(0.99) * min_ratio * (side + offset) - V(1.01) * offset;
    };
    const V dx = inset(box.x2 - box.x1);
    const V dy = inset(box.y2 - box.y1);
    const Box<V> inner = {box.x1 + dx, box.y1 + dy, box.x2 - dx, box.y2 - dy};
    // Rounding could defeat the margins, so each edge is proved, by the steps of
    // `exceeds_threshold`.
    const auto below_threshold = [&](const Box<V>& part) {
      return !intersect(box, part) | (intersection(box, part) / area(box) < V(0.999) * min_ratio);
    };
    const bool proved = below_threshold({box.x1, box.y1, inner.x1, box.y2}) &
                        below_threshold({box.x1, box.y1, box.x2, inner.y1}) &
                        below_threshold({inner.x2, box.y1, box.x2, box.y2}) &
                        below_threshold({box.x1, inner.y2, box.x2, box.y2});
    const auto infinity = static_cast<V>(bit_cast<float>(0x7f800000U));
    return proved ? inner : Box<V>{-infinity, -infinity, infinity, infinity};
  }

  OPS_INLINE static bool overlaps_inner(const Box<V>& other, const Box<V>& inner) {
    return (other.x2 > inner.x1) & (other.y2 > inner.y1) & (other.x1 < inner.x2) &
           (other.y1 < inner.y2);
  }

  // From 0 to 1, before DIoU's penalty. It is 0 also where an area overflows or underflows.
  OPS_INLINE V measure(const Box<V>& a, const V& area_a, const Box<V>& b, const V& area_b) const {
    const V ratio = overlap_ratio(metric, intersection(a, b), area_a, area_b);
    const V value = (intersect(a, b) & (ratio > V{})) ? ratio : V{};
    if (metric != Metric::kDiou) return value;
    const V penalty = distance_penalty(a, b);
    return ((a.x1 < a.x2) & (b.x1 < b.x2) & (penalty > V{})) ? value - penalty : value;
  }

  // Meaningful only where the boxes intersect.
  OPS_INLINE V intersection(const Box<V>& a, const Box<V>& b) const {
    return shared_width(a, b) * shared_height(a, b);
  }

  // A box that intersects nothing.
  OPS_INLINE static Box<V> empty_box() { return {2, 2, -2, -2}; }

  // Scalars only. Zero-area, flipped and non-finite boxes become `empty_box`, so no NaN is
  // compared.
  OPS_INLINE Box<V> sanitised(const Box<V>& box) const {
    const bool finite =
        is_finite(box.x1) && is_finite(box.y1) && is_finite(box.x2) && is_finite(box.y2);
    return finite && intersect(box, box) ? box : empty_box();
  }

 private:
  // As `measure`, for NMS's metrics and boxes that intersect.
  OPS_INLINE V nms_measure(const Box<V>& a, const V& area_a, const Box<V>& b,
                           const V& area_b) const {
    switch (metric) {
      case Metric::kIou:
        return over_union(intersection(a, b), area_a, area_b);
      case Metric::kIos:
        return over_smaller(intersection(a, b), area_a, area_b);
      default:
        return over_union(intersection(a, b), area_a, area_b) - distance_penalty(a, b);
    }
  }

  // Zheng et al. (2020): the centres' distance over the diagonal of the enclosing box, squared.
  OPS_INLINE V distance_penalty(const Box<V>& a, const Box<V>& b) const {
    const V dx = ((a.x1 - b.x1) + (a.x2 - b.x2)) / 2;
    const V dy = ((a.y1 - b.y1) + (a.y2 - b.y2)) / 2;
    const V width = max(a.x2, b.x2) - min(a.x1, b.x1) + offset;
    const V height = max(a.y2, b.y2) - min(a.y1, b.y1) + offset;
    return (dx * dx + dy * dy) / (width * width + height * height);
  }

  OPS_INLINE V shared_width(const Box<V>& a, const Box<V>& b) const {
    return shared_length(a.x1, a.x2, b.x1, b.x2);
  }

  OPS_INLINE V shared_height(const Box<V>& a, const Box<V>& b) const {
    return shared_length(a.y1, a.y2, b.y1, b.y2);
  }

  OPS_INLINE V shared_length(const V& low_a, const V& high_a, const V& low_b,
                             const V& high_b) const {
    return fast_min(high_a, high_b) - fast_max(low_a, low_b) + offset;
  }
};

}  // namespace detection_ops
