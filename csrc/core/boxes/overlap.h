// How much two boxes overlap, and whether that drops one of them. This is written once for scalars
// and for SIMD packs, and rounds alike everywhere, as the build never fuses a multiply-add.
#pragma once

#include "core/base.h"

namespace detection_ops {

template <typename V>
struct Box {
  V x1, y1, x2, y2;
};

// What is known of a set of boxes without looking at each.
template <typename V>
struct Bounds {
  Box<V> hull;
  V least_area, most_area;
};

// A metric is a `share` of the boxes that their intersection covers, less a `penalty`. The share
// must not fall as the intersection grows or as an area shrinks, and the penalty is never negative.
struct IntersectionOverUnion {
  template <typename V>
  OPS_INLINE static V share(const V& intersection, const V& area_a, const V& area_b) {
    return intersection / (area_a + area_b - intersection);
  }

  template <typename V>
  OPS_INLINE static V penalty(const Box<V>& /*a*/, const Box<V>& /*b*/, const V& /*offset*/) {
    return V{};
  }
};

struct IntersectionOverSmaller : IntersectionOverUnion {
  template <typename V>
  OPS_INLINE static V share(const V& intersection, const V& area_a, const V& area_b) {
    return intersection / lesser(area_a, area_b);
  }
};

// Zheng et al. (2020): the centres' distance over the diagonal of the enclosing box, squared.
struct DistanceIntersectionOverUnion : IntersectionOverUnion {
  template <typename V>
  OPS_INLINE static V penalty(const Box<V>& a, const Box<V>& b, const V& offset) {
    const V dx = ((a.x1 - b.x1) + (a.x2 - b.x2)) / 2;
    const V dy = ((a.y1 - b.y1) + (a.y2 - b.y2)) / 2;
    const V width = greater(a.x2, b.x2) - lesser(a.x1, b.x1) + offset;
    const V height = greater(a.y2, b.y2) - lesser(a.y1, b.y1) + offset;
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

  // A cheap test that `exceeded` implies.
  OPS_INLINE auto intersect(const Box<V>& a, const Box<V>& b) const {
    const V width = shared_width(a, b);
    const V height = shared_height(a, b);
    return (width > V{}) & (height > V{});
  }

  OPS_INLINE auto exceeded(const Box<V>& a, const V& area_a, const Box<V>& b,
                           const V& area_b) const {
    return intersect(a, b) & (measure(a, area_a, b, area_b) > threshold);
  }

  // False only if `exceeded` is false for every box within `bounds`. Rounding cannot break this:
  // the steps are those of `exceeded`, and each rounded step is monotonic.
  OPS_INLINE auto may_be_exceeded(const Box<V>& box, const V& area, const Bounds<V>& bounds) const {
    const V most = lesser(intersection(box, bounds.hull), bounds.most_area);
    const V share = metric == Metric::kIos
                        ? IntersectionOverSmaller::share(most, area, bounds.least_area)
                        : IntersectionOverUnion::share(most, area, bounds.least_area);
    return intersect(box, bounds.hull) & (share > threshold);
  }

  // Scalars only. To exceed the threshold with `box`, another must reach that share of the way into
  // it from each side. So it passes `enters` with this smaller box, whose edges may cross.
  OPS_INLINE Box<V> core_of(const Box<V>& box) const {
    const V least = metric == Metric::kIos ? 0 : lesser(threshold, 1);
    const auto inset = [&](V side) { return V(0.99) * least * (side + offset) - V(1.01) * offset; };
    const V dx = inset(box.x2 - box.x1);
    const V dy = inset(box.y2 - box.y1);
    const Box<V> core = {box.x1 + dx, box.y1 + dy, box.x2 - dx, box.y2 - dy};
    // Rounding could defeat the margins, so each edge is proved, by the steps of `exceeded`.
    const auto too_little = [&](const Box<V>& part) {
      return !intersect(box, part) | (intersection(box, part) / area(box) < V(0.999) * least);
    };
    const bool proved = too_little({box.x1, box.y1, core.x1, box.y2}) &
                        too_little({box.x1, box.y1, box.x2, core.y1}) &
                        too_little({core.x2, box.y1, box.x2, box.y2}) &
                        too_little({box.x1, core.y2, box.x2, box.y2});
    const auto infinity = static_cast<V>(bit_cast<float>(0x7f800000U));
    return proved ? core : Box<V>{-infinity, -infinity, infinity, infinity};
  }

  OPS_INLINE static bool enters(const Box<V>& other, const Box<V>& core) {
    return (other.x2 > core.x1) & (other.y2 > core.y1) & (other.x1 < core.x2) &
           (other.y1 < core.y2);
  }

  // From 0 to 1. It is 0 also where an area overflows or underflows.
  OPS_INLINE V iou(const Box<V>& a, const V& area_a, const Box<V>& b, const V& area_b) const {
    const V share = IntersectionOverUnion::share(intersection(a, b), area_a, area_b);
    return (intersect(a, b) & (share > V{})) ? share : V{};
  }

  // A box that intersects nothing.
  OPS_INLINE static Box<V> nowhere() { return {2, 2, -2, -2}; }

  // Scalars only. Zero-area, flipped and non-finite boxes become `nowhere`, so no NaN is compared.
  OPS_INLINE Box<V> sanitised(const Box<V>& box) const {
    const bool finite =
        is_finite(box.x1) && is_finite(box.y1) && is_finite(box.x2) && is_finite(box.y2);
    return finite && intersect(box, box) ? box : nowhere();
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
    return Policy::share(intersection(a, b), area_a, area_b) - Policy::penalty(a, b, offset);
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
    return lesser(high_a, high_b) - greater(low_a, low_b) + offset;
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
