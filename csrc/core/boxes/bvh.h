// What both devices' trees of boxes are made of. Boxes are sorted by `spatial_key`, runs of them
// are leaves, and runs of nodes are their parents. The order sets a search's cost, never its
// result.
#pragma once

#include "core/boxes/overlap.h"

namespace detection_ops {

template <typename T>
OPS_INLINE Bounds<T> no_bounds() {
  const auto infinity = static_cast<T>(bit_cast<float>(0x7f800000U));
  return {{infinity, infinity, -infinity, -infinity}, infinity, 0};
}

// For a sanitised box.
template <typename T>
OPS_INLINE Bounds<T> bounds_of(const Overlap<T>& overlap, const Box<T>& box) {
  const T area = overlap.area(box);
  return overlap.intersect(box, box) ? Bounds<T>{box, area, area} : no_bounds<T>();
}

template <typename T>
OPS_INLINE Bounds<T> joined(const Bounds<T>& a, const Bounds<T>& b) {
  return {{lesser(a.hull.x1, b.hull.x1), lesser(a.hull.y1, b.hull.y1),
           greater(a.hull.x2, b.hull.x2), greater(a.hull.y2, b.hull.y2)},
          lesser(a.least_area, b.least_area),
          greater(a.most_area, b.most_area)};
}

// The low 24 bits of a cell's number, with a zero after each.
template <typename T>
OPS_INLINE uint64_t spread_bits(T cell) {
  constexpr auto kMost = static_cast<T>(0x1p62);
  auto bits = static_cast<uint64_t>(static_cast<int64_t>(clamped(cell, -kMost, kMost))) & 0xffffff;
  bits = (bits | bits << 16) & 0x0000ffff0000ffffULL;
  bits = (bits | bits << 8) & 0x00ff00ff00ff00ffULL;
  bits = (bits | bits << 4) & 0x0f0f0f0f0f0f0f0fULL;
  bits = (bits | bits << 2) & 0x3333333333333333ULL;
  return (bits | bits << 1) & 0x5555555555555555ULL;
}

constexpr int kSpatialKeyBits = 50;

// A size class, then the centre's place on a Z-shaped curve. Sizes 16 times apart go to different
// subtrees, or a few huge boxes would stretch the bounds of many leaves. The curve's cells are as
// large as the least box of the class, and it repeats every 2^24 of them. So no pass has to measure
// the scene, and neither its origin nor a far-off box matters.
template <typename T>
OPS_INLINE uint64_t spatial_key(const Overlap<T>& overlap, const Box<T>& box) {
  const auto side = static_cast<float>(greater(box.x2 - box.x1, box.y2 - box.y1) + overlap.offset);
  const uint32_t size_class = clamped(((bit_cast<uint32_t>(side) >> 23) + 1) / 4, 1, 63);
  const T per_cell = bit_cast<float>((255 - 4 * size_class) << 23);
  return uint64_t{size_class % 4} << 48 | spread_bits((box.y1 / 2 + box.y2 / 2) * per_cell) << 1 |
         spread_bits((box.x1 / 2 + box.x2 / 2) * per_cell);
}

}  // namespace detection_ops
