// One box against blocks of many.
#pragma once

#include "cpu/boxes/simd/lanes.h"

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
template <typename Geometry>
class Query {
 public:
  using T = typename Geometry::Scalar;
  using In = Lanes<Geometry>;
  using V = typename In::V;
  static constexpr int kLanes = In::kCount;

  OPS_INLINE Query(const Geometry& overlap, const typename Geometry::Shape& box)
      : overlap_(In::splat(overlap)), box_(In::splat(box)), area_(overlap_.area(box_)) {}

  OPS_INLINE auto hits(const BoxBlock<Geometry>& block, int lane) const {
    return In::exceeds_threshold(overlap_, In::load_boxes(block, lane), In::load_areas(block, lane),
                                 box_, area_);
  }

  OPS_INLINE auto hits(const BoundsBlock<T>& block, int lane) const {
    const Bounds<V> bounds = {Lanes<Overlap<T>>::load_boxes(block, lane),
                              load<V>(block.min_area + lane), load<V>(block.max_area + lane)};
    return overlap_.may_exceed_threshold(In::Geometry::hull(box_), area_, bounds);
  }

  OPS_INLINE V measure(const BoxBlock<Geometry>& block, int lane) const {
    return In::measure(overlap_, box_, area_, In::load_boxes(block, lane),
                       In::load_areas(block, lane));
  }

 private:
  typename In::Geometry overlap_;
  typename In::Geometry::Shape box_;
  V area_;
};

// Calls `run(lane)` for each vector of a block. The narrow phase is too long to unroll.
template <typename Geometry, typename Run>
OPS_INLINE void for_each_vector(const Run& run) {
  if constexpr (Geometry::kRotated) {
    OPS_NO_UNROLL
    for (int lane = 0; lane < kBlockSize; lane += Lanes<Geometry>::kCount) run(lane);
  } else {
    OPS_UNROLL
    for (int lane = 0; lane < kBlockSize; lane += Lanes<Geometry>::kCount) run(lane);
  }
}

// Calls `run(overlap)`. Upright IoU gets a specialised loop, in which the other metrics take up no
// registers.
template <typename Geometry, typename Run>
OPS_INLINE auto specialised(const Geometry& overlap, const Run& run) {
  if constexpr (!Geometry::kRotated) {
    if (overlap.metric == Metric::kIou)
      return run({overlap.threshold, overlap.offset, Metric::kIou});
  }
  return run(overlap);
}

template <typename Geometry>
const BoxBlock<Geometry>* find_overlap(const Geometry& overlap, const typename Geometry::Shape& box,
                                       const BoxBlock<Geometry>* first,
                                       const BoxBlock<Geometry>* last) {
  const BoxBlock<Geometry>* block = first;
  specialised(overlap, [&](const Geometry& known) OPS_INLINE_LAMBDA {
    const Query<Geometry> query(known, box);
    for (; block < last; ++block) {
      decltype(query.hits(*block, 0)) hits = {};
      for_each_vector<Geometry>([&](int lane)
                                    OPS_INLINE_LAMBDA { hits |= query.hits(*block, lane); });
      if (any_lane(hits)) return;
    }
  });
  return block < last ? block : nullptr;
}

template <typename Geometry, typename Block>
int traverse_level(const Geometry& overlap, const typename Geometry::Shape& box,
                   const Block* blocks, const int* parents, int count, int* children) {
  constexpr int kLanes = Query<Geometry>::kLanes;
  const Query<Geometry> query(overlap, box);
  int found = 0;
  for (const int* parent = parents; parent < parents + count; ++parent) {
    const Block& block = blocks[*parent];
    const int first = *parent * kBlockSize;
    for_each_vector<Geometry>([&](int lane) OPS_INLINE_LAMBDA {
      // Branchless compaction, as hits are unpredictable: each lane is written, and only hits
      // advance.
      const auto hits = query.hits(block, lane);
      OPS_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        children[found] = first + lane + i;
        found += one_if_set<kLanes>(hits, i);
      }
    });
  }
  return found;
}

// Writes `count` values, of which `measure(block, lane)` gives a vector.
template <typename Geometry, typename Measure>
OPS_INLINE void fill(int count, typename Geometry::Scalar* values, const Measure& measure) {
  using T = typename Geometry::Scalar;
  T rest[kBlockSize];
  for (int block = 0; count > 0; ++block, count -= kBlockSize) {
    T* const whole = values + int64_t{block} * kBlockSize;
    T* const to = count < kBlockSize ? rest : whole;
    for_each_vector<Geometry>([&](int lane)
                                  OPS_INLINE_LAMBDA { store(to + lane, measure(block, lane)); });
    if (count < kBlockSize) memcpy(whole, rest, count * sizeof(T));
  }
}

template <typename Geometry>
void measure_row(Metric metric, const typename Geometry::Shape& box,
                 const BoxBlock<Geometry>* columns, int count, typename Geometry::Scalar* row) {
  specialised(Geometry::from({0, 0, metric}), [&](const Geometry& known) OPS_INLINE_LAMBDA {
    const Query<Geometry> query(known, box);
    fill<Geometry>(count, row, [&](int block, int lane) OPS_INLINE_LAMBDA {
      return query.measure(columns[block], lane);
    });
  });
}

template <typename Geometry>
void measure_pairs(Metric metric, const BoxBlock<Geometry>* first, const BoxBlock<Geometry>* second,
                   int count, typename Geometry::Scalar* values) {
  using In = Lanes<Geometry>;
  const typename In::Geometry overlap = In::splat(Geometry::from({0, 0, metric}));
  fill<Geometry>(count, values, [&](int i, int lane) OPS_INLINE_LAMBDA {
    return In::measure(overlap, In::load_boxes(first[i], lane), In::load_areas(first[i], lane),
                       In::load_boxes(second[i], lane), In::load_areas(second[i], lane));
  });
}

}  // namespace
}  // namespace detection_ops::cpu
