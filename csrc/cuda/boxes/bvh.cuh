// A tree of NMS's boxes, which a warp searches a node at a time: each lane takes one child.
#pragma once

#include "core/boxes/bvh.h"
#include "cuda/boxes/ranking.cuh"

namespace detection_ops::cuda {

constexpr int kKeyBitsInGroup = kSpatialKeyBits + 1;
// Groups go to different subtrees, as far as a hash of this many bits tells them apart.
constexpr int kGroupHashBits = 64 - kKeyBitsInGroup;

template <typename T>
struct alignas(16) Node {
  Bounds<T> bounds;
  int best_rank;
  uint16_t least_hash, most_hash;
};

// Node 0 is the root, and the children of node i are 32 * i + 1 onwards. Leaves hold 32 places.
template <typename T>
struct BoxTree {
  Node<T>* nodes;
  int first_leaf;
  BoxList<T> boxes;  // by place
  int* ranks;        // likewise; INT32_MAX where a leaf is padded

  // With the whole warp. Calls `visit(place)` for this lane's place in each leaf that could hold a
  // box ranked before `rank` that clashes with `candidate`. Stops, and returns true, once that
  // does.
  template <typename Visit>
  __device__ __forceinline__ bool search(const Overlap<T>& overlap, const Candidate<T>& candidate,
                                         int rank, const Visit& visit) const {
    const T area = overlap.area(candidate.box);
    const auto hash = static_cast<uint16_t>(group_hash(candidate.group, kGroupHashBits));
    // The stack is spread over the lanes: lane d has the children still to visit at depth d.
    int first_child = 0;
    unsigned unvisited = 0;
    for (int node = 0, depth = 0;;) {
      if (node >= first_leaf) {
        if (visit((node - first_leaf) * kWarpSize + lane_index())) return true;
      } else {
        const Node<T> child = nodes[kWarpSize * node + 1 + lane_index()];
        const unsigned nearby = lanes_where(
            (child.best_rank < rank) & (child.least_hash <= hash) & (hash <= child.most_hash) &
            overlap.may_be_exceeded(candidate.box, area, child.bounds));
        if (lane_index() == depth) {
          first_child = kWarpSize * node + 1;
          unvisited = nearby;
        }
      }
      const int deepest = last_bit(lanes_where(unvisited != 0));
      if (deepest < 0) return false;
      node = from_lane(first_child + first_bit(unvisited), deepest);
      depth = deepest + 1;
      if (lane_index() == deepest) unvisited &= unvisited - 1;
    }
  }
};

// T is float or double.
template <typename T>
BoxTree<T> build_tree(const Overlap<T>& overlap, const RankedBoxes<T>& ranked, int count,
                      Context& context);

}  // namespace detection_ops::cuda
