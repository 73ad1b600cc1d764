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

// For a sanitised box with this hull and area.
template <typename T>
OPS_INLINE Bounds<T> bounds_of(const Overlap<T>& overlap, const Box<T>& hull, T area) {
  return overlap.intersect(hull, hull) ? Bounds<T>{hull, area, area} : empty_bounds<T>();
}

template <typename T>
OPS_INLINE Bounds<T> merge_bounds(const Bounds<T>& a, const Bounds<T>& b) {
  return {{min(a.hull.x1, b.hull.x1), min(a.hull.y1, b.hull.y1), max(a.hull.x2, b.hull.x2),
           max(a.hull.y2, b.hull.y2)},
          min(a.min_area, b.min_area),
          max(a.max_area, b.max_area)};
}

// The low kBits of the index of the grid cell that holds `position`, with a zero after each, ready
// to interleave. Cells are 2^log2_cell long.
template <int kBits, typename T>
OPS_INLINE uint64_t morton_spread(T position, int log2_cell) {
  constexpr auto kLimit = static_cast<T>(0x1p62);
  const T per_cell = bit_cast<float>((127 - clamp(log2_cell, -126, 126)) << 23);
  const auto cell = static_cast<int64_t>(clamp(position * per_cell, -kLimit, kLimit));
  auto bits = static_cast<uint64_t>(cell) & ((uint64_t{1} << kBits) - 1);
  bits = (bits | bits << 16) & 0x0000ffff0000ffffULL;
  bits = (bits | bits << 8) & 0x00ff00ff00ff00ffULL;
  bits = (bits | bits << 4) & 0x0f0f0f0f0f0f0f0fULL;
  bits = (bits | bits << 2) & 0x3333333333333333ULL;
  return (bits | bits << 1) & 0x5555555555555555ULL;
}

// About 16 * log2(length): a float's exponent, and the top of its mantissa.
template <typename T>
OPS_INLINE int log2_in_sixteenths(T length) {
  return static_cast<int>(bit_cast<uint32_t>(static_cast<float>(length)) >> 19) - 127 * 16;
}

constexpr int kShapeClassBits = 5;
// For a sort that pays for each bit of the key.
constexpr int kMortonKeyBits = kShapeClassBits + 2 * 24;

// A shape class, then the Morton code of the centre on that class's grid.
//
// A class spans a factor of 16 in size, and as much in aspect ratio, or that either way round for
// the squarest. Each has a subtree of its own, or a few huge or crosswise boxes would inflate the
// bounds of many leaves. Its grid's cells are shaped like its boxes, and about as large as the
// smallest, so the axes' units do not matter. The grid wraps round, every 2^24 cells by default. So
// no pass has to compute the scene's bounds, and neither its origin nor an outlier matters.
template <int kKeyBits = kMortonKeyBits, typename T>
OPS_INLINE uint64_t morton_key(const Overlap<T>& overlap, const Box<T>& box) {
  constexpr int kAxisBits = (kKeyBits - kShapeClassBits) / 2;
  const int log_width = log2_in_sixteenths(box.x2 - box.x1 + overlap.offset);
  const int log_height = log2_in_sixteenths(box.y2 - box.y1 + overlap.offset);
  const int size = (log_width + log_height) >> 7;    // floor(log16(sqrt(area)))
  const int aspect = (log_width - log_height) / 64;  // trunc(log16(width / height))
  // Classes share a subtree only if they are 2^16 apart, and a tall one never with a wide one.
  const int shape = (aspect < 0 ? 16 : 0) | (aspect & 3) << 2 | (size & 3);
  return static_cast<uint64_t>(shape) << 2 * kAxisBits |
         morton_spread<kAxisBits>(box.y1 / 2 + box.y2 / 2, 4 * size - 2 * aspect) << 1 |
         morton_spread<kAxisBits>(box.x1 / 2 + box.x2 / 2, 4 * size + 2 * aspect);
}

}  // namespace detection_ops
