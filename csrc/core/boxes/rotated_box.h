// A rotated box, prepared once, and the pose of one in another's frame. V is a scalar or a SIMD
// vector.
#pragma once

#include "core/box_format.h"
#include "core/boxes/metric.h"

namespace detection_ops {

template <typename V>
struct Point {
  V x, y;
};

template <typename V>
struct RotatedBox {
  // The centre is the sum of these two, so a small box far from the origin keeps its precision.
  Point<V> centre, centre_error;
  Point<V> half_size;
  V cos, sin;  // as Rectangle's

  OPS_INLINE V area() const { return (half_size.x * 2) * (half_size.y * 2); }

  // A vector along this box's own axes.
  OPS_INLINE Point<V> local(const Point<V>& vector) const {
    return {vector.x * cos + vector.y * sin, vector.y * cos - vector.x * sin};
  }
};

template <typename T>
OPS_INLINE RotatedBox<T> rounded(const Rectangle& box) {
  const auto x = static_cast<T>(box.x + box.offset_x);
  const auto y = static_cast<T>(box.y + box.offset_y);
  return {{x, y},
          {static_cast<T>((box.x - x) + box.offset_x), static_cast<T>((box.y - y) + box.offset_y)},
          {static_cast<T>(box.width / 2), static_cast<T>(box.height / 2)},
          static_cast<T>(box.cos),
          static_cast<T>(box.sin)};
}

// Whether it can overlap anything.
template <typename T>
OPS_INLINE bool is_proper(const RotatedBox<T>& box) {
  return box.half_size.x > 0 && box.area() > 0 && is_finite(box.area()) &&
         is_finite(box.centre.x) && is_finite(box.centre.y);
}

// Two boxes, each as the other sees it. The centres are subtracted first, so nothing later depends
// on where the pair is. Swapping the boxes swaps these values and negates `sin`, to the bit.
template <typename V>
struct RelativePose {
  Point<V> b_in_a, a_in_b;  // the centres
  V cos, sin;               // of the angle from a to b

  OPS_INLINE RelativePose(const RotatedBox<V>& a, const RotatedBox<V>& b) {
    const V dx = (b.centre.x - a.centre.x) + (b.centre_error.x - a.centre_error.x);
    const V dy = (b.centre.y - a.centre.y) + (b.centre_error.y - a.centre_error.y);
    b_in_a = a.local({dx, dy});
    a_in_b = b.local({-dx, -dy});
    // Parallel edges make a rotation exact, so that equal boxes have an IoU of exactly 1. A half
    // turn maps a box to itself, so the signs do not matter then.
    const Point<V> turn = a.local({b.cos, b.sin});
    cos = turn.y == V{} ? V{} + 1 : turn.x;
    sin = turn.x == V{} ? V{} + 1 : turn.y;
  }
};

}  // namespace detection_ops
