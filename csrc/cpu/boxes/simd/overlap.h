// One box against blocks of many.
#pragma once

#include "cpu/boxes/simd/kernels.h"
#include "cpu/simd/vector.h"

namespace detection_ops::cpu {
namespace {

// Lane `i` of a comparison's result, as 0 or 1.
template <int kLanes, typename Mask>
OPS_INLINE int one_if_set(const Mask& mask, [[maybe_unused]] int i) {
  if constexpr (kLanes == 1) {
    return mask;
  } else {
    return static_cast<int>(-mask[i]);
  }
}

// A box broadcast to every lane. Its tests take the lanes of a block from `lane` on.
template <typename T>
class Query {
 public:
  static constexpr int kLanes = Pack<T, kBlockSize>::kLanes;
  using V = typename Pack<T, kBlockSize>::Part;

  OPS_INLINE Query(const Overlap<T>& overlap, const Box<T>& box)
      : overlap_{broadcast<V>(overlap.threshold), broadcast<V>(overlap.offset), overlap.metric},
        box_{broadcast<V>(box.x1), broadcast<V>(box.y1), broadcast<V>(box.x2),
             broadcast<V>(box.y2)},
        area_(overlap_.area(box_)) {}

  OPS_INLINE auto hits(const BoxBlock<T>& block, int lane) const {
    return overlap_.exceeds_threshold(boxes_of(block, lane), load<V>(block.area + lane), box_,
                                      area_);
  }

  OPS_INLINE auto hits(const BoundsBlock<T>& block, int lane) const {
    const Bounds<V> bounds = {boxes_of(block, lane), load<V>(block.min_area + lane),
                              load<V>(block.max_area + lane)};
    return overlap_.may_exceed_threshold(box_, area_, bounds);
  }

  OPS_INLINE V iou(const BoxBlock<T>& block, int lane) const {
    return overlap_.iou(boxes_of(block, lane), load<V>(block.area + lane), box_, area_);
  }

 private:
  template <typename Block>
  OPS_INLINE static Box<V> boxes_of(const Block& block, int lane) {
    return {load<V>(block.x1 + lane), load<V>(block.y1 + lane), load<V>(block.x2 + lane),
            load<V>(block.y2 + lane)};
  }

  Overlap<V> overlap_;
  Box<V> box_;
  V area_;
};

template <typename T>
OPS_INLINE const BoxBlock<T>* first_hit(const Query<T>& query, const BoxBlock<T>* first,
                                        const BoxBlock<T>* last) {
  for (const BoxBlock<T>* block = first; block < last; ++block) {
    decltype(query.hits(*block, 0)) hits = {};
    OPS_UNROLL
    for (int lane = 0; lane < kBlockSize; lane += Query<T>::kLanes)
      hits |= query.hits(*block, lane);
    if (any_lane(hits)) return block;
  }
  return nullptr;
}

template <typename T>
const BoxBlock<T>* find_overlap(const Overlap<T>& overlap, const Box<T>& box,
                                const BoxBlock<T>* first, const BoxBlock<T>* last) {
  // IoU gets a specialised loop, in which the other metrics take up no registers.
  if (overlap.metric != Metric::kIou) return first_hit(Query<T>(overlap, box), first, last);
  return first_hit(Query<T>({overlap.threshold, overlap.offset, Metric::kIou}, box), first, last);
}

template <typename T, typename Block>
int traverse_level(const Overlap<T>& overlap, const Box<T>& box, const Block* blocks,
                   const int* parents, int count, int* children) {
  const Query<T> query(overlap, box);
  int found = 0;
  for (const int* parent = parents; parent < parents + count; ++parent) {
    const Block& block = blocks[*parent];
    const int first = *parent * kBlockSize;
    OPS_UNROLL
    for (int lane = 0; lane < kBlockSize; lane += Query<T>::kLanes) {
      // Branchless compaction, as hits are unpredictable: each lane is written, and only hits
      // advance.
      const auto hits = query.hits(block, lane);
      OPS_UNROLL
      for (int i = 0; i < Query<T>::kLanes; ++i) {
        children[found] = first + lane + i;
        found += one_if_set<Query<T>::kLanes>(hits, i);
      }
    }
  }
  return found;
}

template <typename T>
void iou_row(const Box<T>& box, const BoxBlock<T>* columns, int count, T* row) {
  const Query<T> query({0, 0, Metric::kIou}, box);
  const auto fill = [&](const BoxBlock<T>& block, T* to) {
    OPS_UNROLL
    for (int lane = 0; lane < kBlockSize; lane += Query<T>::kLanes) {
      store(to + lane, query.iou(block, lane));
    }
  };
  for (; count >= kBlockSize; count -= kBlockSize, row += kBlockSize) fill(*columns++, row);
  if (count == 0) return;
  T rest[kBlockSize];
  fill(*columns, rest);
  memcpy(row, rest, count * sizeof(T));
}

}  // namespace
}  // namespace detection_ops::cpu
