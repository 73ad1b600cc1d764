// A 16-wide BVH that finds the boxes whose overlap with one exceeds the threshold. Removing boxes
// prunes it.
#pragma once

#include <utility>
#include <vector>

#include "core/boxes/bvh.h"
#include "cpu/boxes/box_list.h"
#include "cpu/common/buckets.h"
#include "cpu/common/memory.h"

namespace detection_ops::cpu {

// Boxes are indexed by their place in the list that it is built on. A node has kBlockSize children.
template <typename Geometry>
class Bvh {
 public:
  using T = typename Geometry::Scalar;
  using Shape = typename Geometry::Shape;

  // `boxes` is not empty, and is in Morton order.
  Bvh(const Geometry& overlap, BoxList<Geometry> boxes)
      : overlap_(overlap),
        boxes_(std::move(boxes)),
        room_(int64_t{boxes_.size()} + kBlockSize),
        found_(found_memory_.reserve(2 * room_)) {
    int nodes = ceil_div(boxes_.size(), kBlockSize);
    levels_.emplace_back(nodes);
    for (int place = 0; place < boxes_.size(); ++place) {
      const Shape box = boxes_[place];
      levels_[0].add_child(place / kBlockSize,
                           bounds_of(overlap.of_hulls(), Geometry::hull(box), overlap.area(box)));
    }
    while (nodes > kBlockSize) {
      Level parents(ceil_div(nodes, kBlockSize));
      for (int node = 0; node < nodes; ++node) {
        parents.add_child(node / kBlockSize, levels_.back().bounds(node));
      }
      levels_.push_back(std::move(parents));
      nodes = ceil_div(nodes, kBlockSize);
    }
  }

  // The remaining boxes that would suppress the one at `place`, or be suppressed by it, by a
  // breadth-first traversal. That one may be among them. They are valid until the next call.
  Buckets::Items overlapping(int place) {
    const Shape box = boxes_[place];
    int* parents = found_;
    int* children = found_ + room_;
    int count = 1;
    parents[0] = 0;
    for (auto level = levels_.rbegin(); level != levels_.rend(); ++level) {
      count =
          kernels_.intersect_nodes(overlap_, box, level->blocks.data(), parents, count, children);
      std::swap(parents, children);
    }
    return {children,
            kernels_.intersect_boxes(overlap_, box, boxes_.blocks(), parents, count, children)};
  }

  // Once for each box at most.
  void remove(int place) {
    boxes_.erase(place);
    int node = place / kBlockSize;
    for (Level& level : levels_) {
      if (--level.children[node] > 0) return;
      level.set(node, empty_bounds<T>());
      node /= kBlockSize;
    }
  }

 private:
  struct Level {
    explicit Level(int nodes) : blocks(ceil_div(nodes, kBlockSize)), children(nodes) {
      const int padded = ceil_div(nodes, kBlockSize) * kBlockSize;
      for (int node = 0; node < padded; ++node) set(node, empty_bounds<T>());
    }

    void add_child(int node, const Bounds<T>& child) {
      set(node, merge_bounds(bounds(node), child));
      ++children[node];
    }

    Bounds<T> bounds(int node) const {
      const BoundsBlock<T>& block = blocks[node / kBlockSize];
      const int i = node % kBlockSize;
      return {{block.x1[i], block.y1[i], block.x2[i], block.y2[i]},
              block.min_area[i],
              block.max_area[i]};
    }

    void set(int node, const Bounds<T>& bounds) {
      BoundsBlock<T>& block = blocks[node / kBlockSize];
      const int i = node % kBlockSize;
      block.x1[i] = bounds.hull.x1;
      block.y1[i] = bounds.hull.y1;
      block.x2[i] = bounds.hull.x2;
      block.y2[i] = bounds.hull.y2;
      block.min_area[i] = bounds.min_area;
      block.max_area[i] = bounds.max_area;
    }

    std::vector<BoundsBlock<T>> blocks;
    std::vector<uint8_t> children;  // that are left, for each node
  };

  const BoxKernels<Geometry>& kernels_ = simd_table<BoxSimd>();
  Geometry overlap_;
  BoxList<Geometry> boxes_;
  std::vector<Level> levels_;  // leaves first; the last has one block
  int64_t room_;               // in each of a traversal's two frontiers
  Scratch<int> found_memory_;
  int* found_;
};

}  // namespace detection_ops::cpu
