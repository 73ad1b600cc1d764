// Greedy NMS of one large group, through a tree of its boxes.
#pragma once

#include <utility>
#include <vector>

#include "cpu/boxes/bvh.h"
#include "cpu/boxes/sort.h"

namespace detection_ops::cpu {

enum class Fate : uint8_t { kOpen, kKept, kDropped };

// Greedy NMS keeps any box that outranks all the open boxes it overlaps, and drops those. So
// boxes need not be taken by rank. They are taken in the tree's order, which stays in cache,
// climbing from each to its best open rival until one has none. That is at most two searches a
// box. `group` holds ranks, which index `boxes` and `fate_of_rank`.
template <typename T>
void settle_by_tree(const Overlap<T>& overlap, const Box<T>* boxes, Buckets::Items group,
                    Fate* fate_of_rank) {
  std::vector<int> ranks =
      sort_by(group.count, [&](int i) { return spatial_key(overlap, boxes[group.first[i]]); });
  BoxList<T> sorted;
  sorted.reserve(group.count);
  for (int& rank : ranks) {
    rank = group.first[rank];
    sorted.add(overlap, boxes[rank]);
  }
  BoxTree<T> tree(overlap, std::move(sorted));
  std::vector<Fate> fates(group.count, Fate::kOpen);
  const auto close = [&](int place, Fate fate) {
    fates[place] = fate;
    tree.remove(place);
  };

  std::vector<int> climb;
  for (int start = 0; start < group.count; ++start) {
    climb.push_back(start);
    while (!climb.empty()) {
      const int place = climb.back();
      if (fates[place] != Fate::kOpen) {
        climb.pop_back();
        continue;
      }
      const Buckets::Items rivals = tree.overlapping(place);
      int best = place;
      for (const int rival : rivals) best = ranks[rival] < ranks[best] ? rival : best;
      if (best != place) {
        climb.push_back(best);
        continue;
      }
      close(place, Fate::kKept);
      for (const int rival : rivals) {
        if (rival != place) close(rival, Fate::kDropped);
      }
    }
  }
  for (int place = 0; place < group.count; ++place) fate_of_rank[ranks[place]] = fates[place];
}

}  // namespace detection_ops::cpu
