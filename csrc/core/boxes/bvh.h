// What both devices' bounding volume hierarchies (BVH) share. Each is a linear BVH: boxes are
// sorted in Morton order, runs of them are the leaves, and runs of nodes are their parents. The
// order sets a traversal's cost, never its result.
#pragma once

#include "core/boxes/overlap.h"

namespace detection_ops {

template <typename T>
OPS_INLINE Bounds<T> empty_bounds() {
  const auto infinity = static_cast<T>(bit_cast<float>(0x7f800000U));
  return {{infinity, infinity, -infinity, -infinity}, infinity, 0};
}

// For a sanitised box.
template <typename T>
OPS_INLINE Bounds<T> bounds_of(const Overlap<T>& overlap, const Box<T>& box) {
  const T area = overlap.area(box);
  return overlap.intersect(box, box) ? Bounds<T>{box, area, area} : empty_bounds<T>();
}

template <typename T>
OPS_INLINE Bounds<T> merge_bounds(const Bounds<T>& a, const Bounds<T>& b) {
  return {{min(a.hull.x1, b.hull.x1), min(a.hull.y1, b.hull.y1), max(a.hull.x2, b.hull.x2),
           max(a.hull.y2, b.hull.y2)},
          min(a.min_area, b.min_area),
          max(a.max_area, b.max_area)};
}

// The low 24 bits of a grid coordinate, with a zero after each, ready to interleave.
template <typename T>
OPS_INLINE uint64_t morton_spread(T cell) {
  constexpr auto kLimit = static_cast<T>(0x1p62);
  auto bits = static_cast<uint64_t>(static_cast<int64_t>(clamp(cell, -kLimit, kLimit))) & 0xffffff;
  bits = (bits | bits << 16) & 0x0000ffff0000ffffULL;
  bits = (bits | bits << 8) & 0x00ff00ff00ff00ffULL;
  bits = (bits | bits << 4) & 0x0f0f0f0f0f0f0f0fULL;
  bits = (bits | bits << 2) & 0x3333333333333333ULL;
  return (bits | bits << 1) & 0x5555555555555555ULL;
}

constexpr int kMortonKeyBits = 50;

// A size class, then the Morton code of the centre. Sizes 16 times apart go to different subtrees,
// or a few huge boxes would inflate the bounds of many leaves. A grid cell is as large as the
// smallest box of the class, and the grid wraps every 2^24 cells. So no pass has to compute the
// scene's bounds, and neither its origin nor an outlier matters.
template <typename T>
OPS_INLINE uint64_t morton_key(const Overlap<T>& overlap, const Box<T>& box) {
  const auto side = static_cast<float>(max(box.x2 - box.x1, box.y2 - box.y1) + overlap.offset);
  const uint32_t size_class = clamp(((bit_cast<uint32_t>(side) >> 23) + 1) / 4, 1, 63);
  const T per_cell = bit_cast<float>((255 - 4 * size_class) << 23);
  return uint64_t{size_class % 4} << 48 | morton_spread((box.y1 / 2 + box.y2 / 2) * per_cell) << 1 |
         morton_spread((box.x1 / 2 + box.x2 / 2) * per_cell);
}

}  // namespace detection_ops
