// The area that two rotated boxes share, with no branches, no sorting and no degenerate cases.
//
// In one box's frame that box is an upright window. Clamping the other's outline into the window
// gives a closed path around exactly their intersection, whose area is the integral of x dy
// (Green's theorem). Each edge adds its own term, a continuous function of its ends, so rounding
// can move the result only as far as it moves the edge.
//
//                      . Q        An edge from P to Q enters at E and leaves at F, as in
//        +--------F--Q'           Liang-Barsky clipping. Clamped, it is the path P' E F Q'.
//        |      .    |
//        E    .      |            An edge that misses the window has E = F.
//     .  P'          |
//   P    +-----------+
#pragma once

#include "core/boxes/rotated_box.h"

namespace detection_ops {

template <typename V>
OPS_INLINE V magnitude(const V& value) {
  return fast_max(value, -value);
}

// NaN, from an overflow, gives `low` on both devices: `max` keeps its first operand, and a GPU's
// keeps the number.
template <typename V>
OPS_INLINE V fast_clamp(const V& value, const V& low, const V& high) {
  return fast_min(fast_max(low, value), high);
}

// The separating axis test, as an upper bound on the intersection: each box's share of the upright
// hull that the other has in its frame. It is zero if an axis separates them.
template <typename V>
class SeparatingAxes {
 public:
  OPS_INLINE static V max_intersection(const Point<V>& half_a, const Point<V>& half_b,
                                       const RelativePose<V>& pose) {
    const V cos = magnitude(pose.cos), sin = magnitude(pose.sin);
    return min(in_frame(half_a, pose.b_in_a, half_b, cos, sin),
               in_frame(half_b, pose.a_in_b, half_a, cos, sin));
  }

 private:
  OPS_INLINE static V in_frame(const Point<V>& window, const Point<V>& centre, const Point<V>& half,
                               const V& cos, const V& sin) {
    const V width = shared_length(window.x, centre.x, half.x * cos + half.y * sin);
    const V height = shared_length(window.y, centre.y, half.x * sin + half.y * cos);
    return ((width > V{}) & (height > V{})) ? width * height : V{};
  }

  // Of two intervals whose centres are `offset` apart. NaN, from an overflow, stays NaN.
  OPS_INLINE static V shared_length(const V& half_a, const V& offset, const V& half_b) {
    return min(half_a + half_b - magnitude(offset), 2 * fast_min(half_a, half_b));
  }
};

// For boxes that no axis separates. Swapping them gives the same bits.
template <typename V>
class Clipping {
 public:
  OPS_INLINE static V intersection(const Point<V>& half_a, const Point<V>& half_b,
                                   const RelativePose<V>& pose) {
    // Mirrored, if need be, so that the angle is in the first quadrant.
    const V slope = pose.cos * pose.sin;
    const Point<V> b = {pose.b_in_a.x, slope < V{} ? -pose.b_in_a.y : pose.b_in_a.y};
    const Point<V> a = {pose.a_in_b.x, slope > V{} ? -pose.a_in_b.y : pose.a_in_b.y};
    // The smaller box is the window, so the terms' rounding errors are small beside either area.
    const V area_a = half_a.x * half_a.y, area_b = half_b.x * half_b.y;
    const auto by_shape = precedes(half_a, half_b, precedes(b, a, area_a == area_b));
    const auto in_a = (area_a < area_b) | ((area_a == area_b) & by_shape);
    return area_in_window(select(in_a, half_a, half_b), select(in_a, b, a),
                          select(in_a, half_b, half_a), magnitude(pose.cos), magnitude(pose.sin));
  }

 private:
  // Lexicographic order, with `on_tie` for equal points.
  template <typename Mask>
  OPS_INLINE static Mask precedes(const Point<V>& p, const Point<V>& q, const Mask& on_tie) {
    return (p.x < q.x) | ((p.x == q.x) & ((p.y < q.y) | ((p.y == q.y) & on_tie)));
  }

  template <typename Mask>
  OPS_INLINE static Point<V> select(const Mask& first, const Point<V>& p, const Point<V>& q) {
    return {first ? p.x : q.x, first ? p.y : q.y};
  }

  struct Corner {
    Point<V> at, clamped;

    OPS_INLINE Corner(const Point<V>& at, const Point<V>& clamped) : at(at), clamped(clamped) {}
    OPS_INLINE Corner mirrored() const { return {{-at.x, at.y}, {-clamped.x, clamped.y}}; }
  };

  OPS_INLINE static Corner corner(const Point<V>& window, const V& x, const V& y) {
    return {{x, y}, {fast_clamp(x, -window.x, window.x), fast_clamp(y, -window.y, window.y)}};
  }

  // Neither `cos` nor `sin` is negative.
  OPS_INLINE static V area_in_window(const Point<V>& window, const Point<V>& centre,
                                     const Point<V>& half, const V& cos, const V& sin) {
    const Point<V> along = {half.x * cos, half.x * sin};
    const Point<V> top = {centre.x + half.y * sin, centre.y - half.y * cos};
    const Point<V> bottom = {centre.x - half.y * sin, centre.y + half.y * cos};
    const Corner p = corner(window, top.x - along.x, top.y - along.y);
    const Corner q = corner(window, top.x + along.x, top.y + along.y);
    const Corner r = corner(window, bottom.x + along.x, bottom.y + along.y);
    const Corner s = corner(window, bottom.x - along.x, bottom.y - along.y);
    // Finite slopes, as 0 * inf would be NaN where an edge lies on the window's.
    const V least = V{} + 0x1p-80F;
    const V tan = sin / fast_max(cos, least), cot = cos / fast_max(sin, least);
    return (edge_term(window, p, q, tan, cot) - edge_term(window, s, r, tan, cot)) +
           (edge_term(window, p.mirrored(), s.mirrored(), cot, tan) -
            edge_term(window, q.mirrored(), r.mirrored(), cot, tan));
  }

  // The integral of x dy along a clamped edge on which both coordinates rise.
  OPS_INLINE static V edge_term(const Point<V>& window, const Corner& from, const Corner& to,
                                const V& dy_dx, const V& dx_dy) {
    const Point<V>&start = from.at, &low = from.clamped, &high = to.clamped;
    const V enter_x = fast_clamp(start.x + (-window.y - start.y) * dx_dy, low.x, high.x);
    const V leave_x = fast_clamp(start.x + (window.y - start.y) * dx_dy, low.x, high.x);
    const V enter_y = fast_clamp(start.y + (-window.x - start.x) * dy_dx, low.y, high.y);
    const V leave_y = fast_clamp(start.y + (window.x - start.x) * dy_dx, low.y, high.y);
    const V middle_y = (enter_y + leave_y) / 2;
    return enter_x * (middle_y - low.y) + leave_x * (high.y - middle_y);
  }
};

}  // namespace detection_ops
