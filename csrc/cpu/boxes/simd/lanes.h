// The geometry policies on vectors, and how boxes get into their lanes.
#pragma once

#include "cpu/boxes/simd/kernels.h"
#include "cpu/simd/vector.h"

namespace detection_ops::cpu {
namespace {

// Each `load_*` takes the lanes of a block from `lane` on.
template <typename Geometry>
struct Lanes;

template <typename T>
struct Lanes<Overlap<T>> {
  static constexpr int kCount = Pack<T, kBlockSize>::kLanes;
  using V = typename Pack<T, kBlockSize>::Part;
  using Geometry = Overlap<V>;

  OPS_INLINE static Geometry splat(const Overlap<T>& overlap) {
    return {broadcast<V>(overlap.threshold), broadcast<V>(overlap.offset), overlap.metric};
  }

  OPS_INLINE static Box<V> splat(const Box<T>& box) {
    return {broadcast<V>(box.x1), broadcast<V>(box.y1), broadcast<V>(box.x2), broadcast<V>(box.y2)};
  }

  template <typename Block>
  OPS_INLINE static Box<V> load_boxes(const Block& block, int lane) {
    return {load<V>(block.x1 + lane), load<V>(block.y1 + lane), load<V>(block.x2 + lane),
            load<V>(block.y2 + lane)};
  }

  OPS_INLINE static V load_areas(const BoxBlock<Overlap<T>>& block, int lane) {
    return load<V>(block.area + lane);
  }

  template <typename... Pair>
  OPS_INLINE static auto exceeds_threshold(const Geometry& overlap, const Pair&... pair) {
    return overlap.exceeds_threshold(pair...);
  }

  template <typename... Pair>
  OPS_INLINE static V measure(const Geometry& overlap, const Pair&... pair) {
    return overlap.measure(pair...);
  }
};

template <typename T>
struct Lanes<RotatedOverlap<T>> {
  using Hulls = Lanes<Overlap<T>>;
  static constexpr int kCount = Hulls::kCount;
  using V = typename Hulls::V;
  using Geometry = RotatedOverlap<V>;
  using Block = BoxBlock<RotatedOverlap<T>>;

  OPS_INLINE static Geometry splat(const RotatedOverlap<T>& overlap) {
    return {broadcast<V>(overlap.threshold), overlap.metric};
  }

  OPS_INLINE static Point<V> splat(const Point<T>& point) {
    return {broadcast<V>(point.x), broadcast<V>(point.y)};
  }

  OPS_INLINE static RotatedShape<V> splat(const RotatedShape<T>& shape) {
    const RotatedBox<T>& box = shape.box;
    return {Hulls::splat(shape.hull),
            {splat(box.centre), splat(box.centre_error), splat(box.half_size),
             broadcast<V>(box.cos), broadcast<V>(box.sin)}};
  }

  OPS_INLINE static RotatedShape<V> load_boxes(const Block& block, int lane) {
    return {Hulls::load_boxes(block.hulls, lane),
            {{load<V>(block.x + lane), load<V>(block.y + lane)},
             {load<V>(block.x_error + lane), load<V>(block.y_error + lane)},
             {load<V>(block.half_width + lane), load<V>(block.half_height + lane)},
             load<V>(block.cos + lane),
             load<V>(block.sin + lane)}};
  }

  OPS_INLINE static V load_areas(const Block& block, int lane) {
    return Hulls::load_areas(block.hulls, lane);
  }

  template <typename... Pair>
  OPS_INLINE static auto exceeds_threshold(const Geometry& overlap, const Pair&... pair) {
    return overlap.template exceeds_threshold<Lanes>(pair...);
  }

  template <typename... Pair>
  OPS_INLINE static V measure(const Geometry& overlap, const Pair&... pair) {
    return overlap.template measure<Lanes>(pair...);
  }

  // These two are OneLane's.
  template <typename Mask>
  OPS_INLINE static bool any(const Mask& mask) {
    return any_lane(mask);
  }

  static V probiou_of(const GaussianPair<V>& pair) {
    T terms[3][kCount];
    store(terms[0], pair.mahalanobis);
    store(terms[1], pair.least);
    store(terms[2], pair.excess);
    T values[kCount];
    for (int i = 0; i < kCount; ++i) values[i] = probiou(terms[0][i], terms[1][i], terms[2][i]);
    return load<V>(values);
  }
};

}  // namespace
}  // namespace detection_ops::cpu
