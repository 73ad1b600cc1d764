// A 32-wide linear BVH of NMS's boxes. A warp traverses it depth-first, with a lane for each child.
#pragma once

#include "core/boxes/bvh.h"
#include "cuda/boxes/ranking.cuh"

namespace detection_ops::cuda {

constexpr int kKeyBitsInGroup = kMortonKeyBits + 1;
// Groups go to different subtrees, as far as a hash of this many bits tells them apart.
constexpr int kGroupHashBits = 64 - kKeyBitsInGroup;

template <typename T>
struct alignas(16) Node {
  Bounds<T> bounds;
  int best_rank;
  uint16_t min_hash, max_hash;
};

// An implicit tree: node 0 is the root, and the children of node i are 32 * i + 1 onwards. A leaf
// holds 32 boxes.
template <typename Geometry>
struct Bvh {
  using T = typename Geometry::Scalar;

  Node<T>* nodes;
  int first_leaf;
  BoxList<Geometry> boxes;  // in Morton order
  int* ranks;               // likewise; INT32_MAX where a leaf is padded

  // Warp-collective. Calls `visit(place)` for this lane's box in each leaf that could hold a
  // suppressor of `candidate` ranked before `rank`. Stops, and returns true, once `visit` does.
  // `visit` may lower `rank`.
  template <typename Visit>
  __device__ __forceinline__ bool traverse(const Geometry& overlap,
                                           const Candidate<Geometry>& candidate, const int& rank,
                                           const Visit& visit) const {
    const typename Geometry::Shape box = candidate.whole().box;
    const T area = overlap.area(box);
    const auto hash = static_cast<uint16_t>(group_hash(candidate.group, kGroupHashBits));
    // The stack is spread over the lanes: lane d has the children still to visit at depth d.
    int first_child = 0;
    unsigned unvisited = 0;
    for (int node = 0, depth = 0;;) {
      if (node >= first_leaf) {
        if (visit((node - first_leaf) * kWarpSize + lane_id())) return true;
      } else {
        const Node<T> child = nodes[kWarpSize * node + 1 + lane_id()];
        const unsigned nearby =
            ballot((child.best_rank < rank) & (child.min_hash <= hash) & (hash <= child.max_hash) &
                   overlap.may_exceed_threshold(Geometry::hull(box), area, child.bounds));
        if (lane_id() == depth) {
          first_child = kWarpSize * node + 1;
          unvisited = nearby;
        }
      }
      const int deepest = highest_bit(ballot(unvisited != 0));
      if (deepest < 0) return false;
      node = shuffle(first_child + lowest_bit(unvisited), deepest);
      depth = deepest + 1;
      if (lane_id() == deepest) unvisited &= unvisited - 1;
    }
  }
};

template <typename Geometry>
Bvh<Geometry> build_bvh(const Geometry& overlap, const BoxList<Geometry>& ranked, int count,
                        Context& context);

}  // namespace detection_ops::cuda
