// The geometry policy for rotated boxes, with the interface of Overlap.
//
// The broad phase works on upright hulls and true areas, and the narrow phase clips. The
// intersection is defined as the least of the clipped area and the upper bounds that the cheaper
// tests use. That costs no accuracy, and makes each early exit and the BVH exact under rounding.
#pragma once

#include <cfloat>

#include "core/boxes/clipping.h"
#include "core/boxes/overlap.h"
#include "core/boxes/probiou.h"

namespace detection_ops {

template <typename V>
struct RotatedShape {
  Box<V> hull;  // rounded outwards. For ProbIoU, it holds the box's reach instead.
  RotatedBox<V> box;
};

// How RotatedOverlap looks across the lanes of a V, if that is a scalar.
struct OneLane {
  OPS_INLINE static bool any(bool condition) { return condition; }

  template <typename T>
  OPS_INLINE static T probiou_of(const GaussianPair<T>& pair) {
    return probiou(pair.mahalanobis, pair.least, pair.excess);
  }
};

template <typename V>
struct RotatedOverlap {
  using Scalar = V;
  using Shape = RotatedShape<V>;
  static constexpr bool kRotated = true;

  V threshold;  // not negative
  Metric metric;

  OPS_INLINE static RotatedOverlap from(const OverlapRule& rule) {
    return {static_cast<V>(rule.threshold), rule.metric};
  }

  OPS_INLINE Overlap<V> of_hulls() const { return {threshold, V{}, metric}; }
  OPS_INLINE static const Box<V>& hull(const Shape& shape) { return shape.hull; }
  OPS_INLINE V area(const Shape& shape) const { return shape.box.area(); }

  OPS_INLINE static Shape empty_box() {
    return {Overlap<V>::empty_box(), {{0, 0}, {0, 0}, {1, 1}, 1, 0}};
  }

  // Scalars only. A box that is not proper becomes `empty_box`.
  OPS_INLINE Shape sanitised(const Rectangle& rectangle) const {
    const RotatedBox<V> box = rounded<V>(rectangle);
    if (!is_proper(box)) return empty_box();
    const double cos = fabs(rectangle.cos) / 2, sin = fabs(rectangle.sin) / 2;
    const Point<double> reach = metric == Metric::kProbIou
                                    ? probiou_reach(rectangle, threshold)
                                    : Point<double>{rectangle.width * cos + rectangle.height * sin,
                                                    rectangle.width * sin + rectangle.height * cos};
    return {{-upper_edge(-box.centre.x, reach.x), -upper_edge(-box.centre.y, reach.y),
             upper_edge(box.centre.x, reach.x), upper_edge(box.centre.y, reach.y)},
            box};
  }

  // As Overlap's, for a box with this hull and area.
  OPS_INLINE auto may_exceed_threshold(const Box<V>& hull, const V& area,
                                       const Bounds<V>& bounds) const {
    if (metric == Metric::kProbIou) return of_hulls().intersect(hull, bounds.hull);
    return of_hulls().may_exceed_threshold(
        hull, area, {bounds.hull, bounds.min_area, min(bounds.max_area, area)});
  }

  template <typename Lanes = OneLane>
  OPS_INLINE auto exceeds_threshold(const Shape& a, const V& area_a, const Shape& b,
                                    const V& area_b) const {
    return measure<Lanes, /*kAboveThreshold=*/true>(a, area_a, b, area_b) > threshold;
  }

  // From 0 to 1. With kAboveThreshold, a value that is not may come out as 0.
  template <typename Lanes = OneLane, bool kAboveThreshold = false>
  OPS_INLINE V measure(const Shape& a, const V& area_a, const Shape& b, const V& area_b) const {
    auto meet = of_hulls().intersect(a.hull, b.hull);
    if (!Lanes::any(meet)) return V{};
    const Point<V>&half_a = a.box.half_size, &half_b = b.box.half_size;
    if (metric == Metric::kProbIou) {
      const V value = Lanes::probiou_of(GaussianPair<V>(half_a, half_b, {a.box, b.box}));
      return (meet & (value > V{})) ? value : V{};
    }

    V shared = min(of_hulls().intersection(a.hull, b.hull), min(area_a, area_b));
    if constexpr (kAboveThreshold) {
      meet &= overlap_ratio(metric, shared, area_a, area_b) > threshold;
      if (!Lanes::any(meet)) return V{};
    }
    const RelativePose<V> pose(a.box, b.box);
    shared = min(shared, SeparatingAxes<V>::max_intersection(half_a, half_b, pose));
    meet &=
        kAboveThreshold ? overlap_ratio(metric, shared, area_a, area_b) > threshold : shared > V{};
    if (!Lanes::any(meet)) return V{};
    shared = min(shared, Clipping<V>::intersection(half_a, half_b, pose));
    const V ratio = overlap_ratio(metric, shared, area_a, area_b);
    return (meet & (ratio > V{})) ? ratio : V{};
  }

 private:
  // The margin covers the rounding of the centre, and of this.
  OPS_INLINE static V upper_edge(double centre, double reach) {
    constexpr bool kSingle = sizeof(V) == sizeof(float);
    const double margin = (fabs(centre) + reach) * 2 * (kSingle ? FLT_EPSILON : DBL_EPSILON);
    const double edge = centre + reach + margin;
    constexpr double kMax = kSingle ? FLT_MAX : DBL_MAX;
    return static_cast<V>(edge < kMax ? edge : kMax);  // also for NaN
  }
};

// Calls `visit` with a value of the geometry policy for such boxes.
template <typename Visit>
auto visit_geometry(BoxFormat format, bool in_float64, const Visit& visit) {
  if (is_rotated(format)) {
    return in_float64 ? visit(RotatedOverlap<double>{}) : visit(RotatedOverlap<float>{});
  }
  return in_float64 ? visit(Overlap<double>{}) : visit(Overlap<float>{});
}

}  // namespace detection_ops
