// NMS's boxes in global memory, and what a thread holds of one. `Geometry` is Overlap<T> or
// RotatedOverlap<T>, for float or double.
#pragma once

#include "core/boxes/bvh.h"
#include "cuda/boxes/aligned_box.cuh"
#include "cuda/common/context.h"

// Calls `macro(Geometry)` for each, for explicit instantiation.
#define OPS_FOR_EACH_GEOMETRY(macro)                                        \
  macro(Overlap<float>) macro(Overlap<double>) macro(RotatedOverlap<float>) \
      macro(RotatedOverlap<double>)

namespace detection_ops::cuda {

template <typename Geometry>
struct GroupedBox {
  typename Geometry::Shape box;
  uint64_t group;

  __device__ __forceinline__ static GroupedBox absent() { return {Geometry::empty_box(), 0}; }
};

// An upright box, whole. `box` is for the broad phase, and `overlaps` is NMS's predicate.
template <typename Geometry>
struct Candidate {
  using Scalar = typename Geometry::Scalar;

  Box<Scalar> box;
  uint64_t group;

  __device__ __forceinline__ static Candidate absent() { return {Geometry::empty_box(), 0}; }

  __device__ __forceinline__ static Candidate of(AlignedBox<Scalar> stored) {
    return {stored.box, 0};
  }

  __device__ __forceinline__ GroupedBox<Geometry> whole() const { return {box, group}; }

  __device__ __forceinline__ static const Geometry& broad_phase(const Geometry& overlap) {
    return overlap;
  }

  // Each box that overlaps this one passes `overlaps_inner` with it.
  __device__ __forceinline__ Box<Scalar> inner_box(const Geometry& overlap) const {
    return overlap.inner_box(box);
  }

  __device__ __forceinline__ bool overlaps(const Geometry& overlap, const Candidate& other) const {
    return group == other.group &&
           overlap.exceeds_threshold(other.box, overlap.area(other.box), box, overlap.area(box));
  }
};

// The narrow phase. It is a call, so that it takes no registers from the loops that seldom need it.
template <typename T>
__device__ __noinline__ bool shapes_overlap(RotatedOverlap<T> overlap,
                                            const AlignedShape<RotatedShape<T>>* first,
                                            const AlignedShape<RotatedShape<T>>* second) {
  const AlignedShape<RotatedShape<T>> a = *first, b = *second;
  return overlap.exceeds_threshold(a.box, overlap.area(a.box), b.box, overlap.area(b.box));
}

// A rotated box is too large for 1,024 to fit in shared memory. So this holds its hull, rounded
// outwards to float32, and points into a BoxList for the rest.
template <typename T>
struct Candidate<RotatedOverlap<T>> {
  using Geometry = RotatedOverlap<T>;
  using Scalar = float;
  using Stored = AlignedShape<RotatedShape<T>>;

  Box<float> box;
  uint64_t group;
  const Stored* stored;  // null if absent, and then `box` passes no test

  __device__ __forceinline__ static Candidate absent() {
    return {empty_bounds<float>().hull, 0, nullptr};
  }

  __device__ __forceinline__ static Candidate of(const Stored& stored) {
    const Box<T> hull = load_hull(stored);
    return {
        {round_down(hull.x1), round_down(hull.y1), -round_down(-hull.x2), -round_down(-hull.y2)},
        0,
        &stored};
  }

  __device__ __forceinline__ GroupedBox<Geometry> whole() const { return {stored->box, group}; }

  __device__ __forceinline__ static Overlap<float> broad_phase(const Geometry& /*overlap*/) {
    return {};
  }

  __device__ __forceinline__ Box<float> inner_box(const Geometry& /*overlap*/) const { return box; }

  __device__ __forceinline__ bool overlaps(const Geometry& overlap, const Candidate& other) const {
    return group == other.group && Overlap<float>::overlaps_inner(other.box, box) &&
           shapes_overlap(overlap, other.stored, stored);
  }

 private:
  __device__ __forceinline__ static float round_down(float value) { return value; }
  __device__ __forceinline__ static float round_down(double value) {
    return __double2float_rd(value);
  }
};

template <typename Geometry>
struct BoxList {
  using Stored = AlignedShape<typename Geometry::Shape>;

  Stored* boxes;
  uint64_t* groups;  // null if there is one group

  static BoxList allocate(int64_t count, bool grouped, Context& context) {
    return {context.allocate<Stored>(count), grouped ? context.allocate<uint64_t>(count) : nullptr};
  }

  __device__ __forceinline__ bool grouped() const { return groups != nullptr; }

  __device__ __forceinline__ Candidate<Geometry> operator[](int64_t i) const {
    Candidate<Geometry> candidate = Candidate<Geometry>::of(boxes[i]);
    if (grouped()) candidate.group = groups[i];
    return candidate;
  }

  __device__ __forceinline__ GroupedBox<Geometry> whole(int64_t i) const {
    return (*this)[i].whole();
  }

  __device__ __forceinline__ void put(int64_t i, const GroupedBox<Geometry>& box) const {
    boxes[i] = {box.box};
    if (grouped()) groups[i] = box.group;
  }
};

}  // namespace detection_ops::cuda
