// Greedy NMS of one group, through a BVH.
#pragma once

#include <utility>
#include <vector>

#include "cpu/boxes/bvh.h"
#include "cpu/boxes/sort.h"

namespace detection_ops::cpu {

enum class Status : uint8_t { kUndecided, kKept, kSuppressed };

// Greedy NMS is the lexicographically first maximal independent set of the overlap graph: it keeps
// any box that outranks all its undecided neighbours, and suppresses those. So boxes need not be
// taken by rank. They are taken in Morton order, which stays in cache, climbing from each to its
// best undecided neighbour until a local maximum. That is at most two traversals a box. `group`
// holds ranks, which index `boxes` and `status_by_rank`.
//
// With an `owner_by_rank`, they are taken by rank after all, so that each is suppressed by the best
// kept box that overlaps it.
template <typename Geometry>
void nms_bvh(const Geometry& overlap, const typename Geometry::Shape* boxes, Buckets::Items group,
             Status* status_by_rank, int* owner_by_rank) {
  std::vector<int> ranks = sort_by(group.count, [&](int i) {
    return morton_key<64>(overlap.of_hulls(), Geometry::hull(boxes[group.first[i]]));
  });
  std::vector<int> place_of(owner_by_rank ? group.count : 0);
  for (size_t place = 0; place < place_of.size(); ++place)
    place_of[ranks[place]] = static_cast<int>(place);
  for (int& rank : ranks) rank = group.first[rank];
  BoxList<Geometry> sorted;
  sorted.assign(overlap, group.count, [&](int place) { return boxes[ranks[place]]; });
  Bvh<Geometry> bvh(overlap, std::move(sorted));
  std::vector<Status> statuses(group.count, Status::kUndecided);
  const auto decide = [&](int place, Status status) {
    statuses[place] = status;
    bvh.remove(place);
  };

  std::vector<int> stack;
  for (int start = 0; start < group.count; ++start) {
    stack.push_back(owner_by_rank ? place_of[start] : start);
    while (!stack.empty()) {
      const int place = stack.back();
      if (statuses[place] != Status::kUndecided) {
        stack.pop_back();
        continue;
      }
      const Buckets::Items neighbours = bvh.overlapping(place);
      int best = place;
      for (const int neighbour : neighbours)
        best = ranks[neighbour] < ranks[best] ? neighbour : best;
      if (best != place) {
        stack.push_back(best);
        continue;
      }
      decide(place, Status::kKept);
      for (const int neighbour : neighbours) {
        if (neighbour == place) continue;
        decide(neighbour, Status::kSuppressed);
        if (owner_by_rank) owner_by_rank[ranks[neighbour]] = ranks[place];
      }
    }
  }
  for (int place = 0; place < group.count; ++place) status_by_rank[ranks[place]] = statuses[place];
}

}  // namespace detection_ops::cpu
