// The comparisons that decide which box is kept and which pixel wins. Each is written once for
// scalars and for SIMD packs, and rounds alike everywhere, as the build never fuses a multiply-add.
#pragma once

#include "core/base.h"

namespace detection_ops {

// Whether `value` replaces `best` as a running maximum. As in max_pool2d, NaN does.
template <typename V>
OPS_INLINE auto replaces_maximum(const V& value, const V& best) {
  return (value > best) | (value != value);  // NOLINT(misc-redundant-expression)
}

template <typename V>
struct Box {
  V x1, y1, x2, y2;
};

// The measures that NMS can threshold are policies of Overlap.
struct IntersectionOverUnion {
  template <typename V>
  OPS_INLINE static V measure(const V& intersection, const V& area_a, const V& area_b) {
    return intersection / (area_a + area_b - intersection);
  }
};

// NMS's predicate. Boxes must have passed through `sanitised`.
template <typename V, typename Metric = IntersectionOverUnion>
struct Overlap {
  V threshold;  // not negative
  V offset;     // added to every width and height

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
    const V intersection = shared_width(a, b) * shared_height(a, b);
    return intersect(a, b) & (Metric::measure(intersection, area_a, area_b) > threshold);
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
  OPS_INLINE V shared_width(const Box<V>& a, const Box<V>& b) const {
    return lesser(a.x2, b.x2) - greater(a.x1, b.x1) + offset;
  }

  OPS_INLINE V shared_height(const Box<V>& a, const Box<V>& b) const {
    return lesser(a.y2, b.y2) - greater(a.y1, b.y1) + offset;
  }
};

}  // namespace detection_ops
