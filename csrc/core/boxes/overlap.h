// How much two boxes overlap, and whether that suppresses one of them. This is written once for
// scalars and SIMD vectors, and rounds alike everywhere, as the build never fuses a multiply-add.
#pragma once

#include "core/base.h"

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

// A metric is a `ratio` of the intersection to the boxes' areas, less a `penalty`. The ratio must
// not fall as the intersection grows or as an area shrinks, and the penalty is never negative.
struct IntersectionOverUnion {
  template <typename V>
  OPS_INLINE static V ratio(const V& intersection, const V& area_a, const V& area_b) {
    return intersection / (area_a + area_b - intersection);
  }

  template <typename V>
  OPS_INLINE static V penalty(const Box<V>& /*a*/, const Box<V>& /*b*/, const V& /*offset*/) {
    return V{};
  }
};

struct IntersectionOverSmaller : IntersectionOverUnion {
  template <typename V>
  OPS_INLINE static V ratio(const V& intersection, const V& area_a, const V& area_b) {
    return intersection / min(area_a, area_b);
  }
};

// Zheng et al. (2020): the centres' distance over the diagonal of the enclosing box, squared.
struct DistanceIntersectionOverUnion : IntersectionOverUnion {
  template <typename V>
  OPS_INLINE static V penalty(const Box<V>& a, const Box<V>& b, const V& offset) {
    const V dx = ((a.x1 - b.x1) + (a.x2 - b.x2)) / 2;
    const V dy = ((a.y1 - b.y1) + (a.y2 - b.y2)) / 2;
    const V width = max(a.x2, b.x2) - min(a.x1, b.x1) + offset;
    const V height = max(a.y2, b.y2) - min(a.y1, b.y1) + offset;
    return (dx * dx + dy * dy) / (width * width + height * height);
  }
};

// Exported programs store these numbers.
enum class Metric : uint8_t { kIou = 0, kIos = 1, kDiou = 2 };

// NMS's predicate. Boxes must have passed through `sanitised`. The metric's policy is picked by a
// branch that goes one way for a whole call, which costs less than a copy of each kernel for each.
template <typename V>
struct Overlap {
  V threshold;  // not negative
  V offset;     // added to every width and height
  Metric metric;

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
    return intersect(a, b) & (measure(a, area_a, b, area_b) > threshold);
  }

  // The BVH's conservative test: false only if `exceeds_threshold` is false for every box within
  // `bounds`. Rounding cannot break this, as the steps are the same and each is monotonic.
  OPS_INLINE auto may_exceed_threshold(const Box<V>& box, const V& area,
                                       const Bounds<V>& bounds) const {
    const V max_intersection = min(intersection(box, bounds.hull), bounds.max_area);
    const V ratio = metric == Metric::kIos
                        ? IntersectionOverSmaller::ratio(max_intersection, area, bounds.min_area)
                        : IntersectionOverUnion::ratio(max_intersection, area, bounds.min_area);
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

  // From 0 to 1. It is 0 also where an area overflows or underflows.
  OPS_INLINE V iou(const Box<V>& a, const V& area_a, const Box<V>& b, const V& area_b) const {
    const V ratio = IntersectionOverUnion::ratio(intersection(a, b), area_a, area_b);
    return (intersect(a, b) & (ratio > V{})) ? ratio : V{};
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
  OPS_INLINE V measure(const Box<V>& a, const V& area_a, const Box<V>& b, const V& area_b) const {
    switch (metric) {
      case Metric::kIou:
        return measure_by<IntersectionOverUnion>(a, area_a, b, area_b);
      case Metric::kIos:
        return measure_by<IntersectionOverSmaller>(a, area_a, b, area_b);
      default:
        return measure_by<DistanceIntersectionOverUnion>(a, area_a, b, area_b);
    }
  }

  template <typename Policy>
  OPS_INLINE V measure_by(const Box<V>& a, const V& area_a, const Box<V>& b,
                          const V& area_b) const {
    return Policy::ratio(intersection(a, b), area_a, area_b) - Policy::penalty(a, b, offset);
  }

  // Meaningful only where the boxes intersect.
  OPS_INLINE V intersection(const Box<V>& a, const Box<V>& b) const {
    return shared_width(a, b) * shared_height(a, b);
  }

  OPS_INLINE V shared_width(const Box<V>& a, const Box<V>& b) const {
    return shared_length(a.x1, a.x2, b.x1, b.x2);
  }

  OPS_INLINE V shared_height(const Box<V>& a, const Box<V>& b) const {
    return shared_length(a.y1, a.y2, b.y1, b.y2);
  }

  OPS_INLINE V shared_length(const V& low_a, const V& high_a, const V& low_b,
                             const V& high_b) const {
#ifdef __CUDA_ARCH__
    return fmin(high_a, high_b) - fmax(low_a, low_b) + offset;  // one instruction each, not two
#else
    return min(high_a, high_b) - max(low_a, low_b) + offset;
#endif
  }
};

struct OverlapRule {
  double threshold = 0;
  int offset = 0;
  Metric metric = Metric::kIou;

  template <typename T>
  OPS_INLINE Overlap<T> in() const {
    return {static_cast<T>(threshold), static_cast<T>(offset), metric};
  }
};

}  // namespace detection_ops
