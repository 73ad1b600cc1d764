// 32 boxes in shared memory, for a warp's candidates to be tested against.
#pragma once

#include "core/boxes/sort_keys.h"
#include "cuda/boxes/box_list.cuh"
#include "cuda/boxes/tuning.h"
#include "cuda/common/set_bits.cuh"

namespace detection_ops::cuda {

// Few pairs overlap. These cheap rejects, which do not diverge, find those first.
template <typename T>
struct BroadPhaseTile {
  AlignedBox<T> boxes[kWarpSize];
  uint64_t groups[kWarpSize];

 protected:
  // Those of the boxes in `mask` that pass `overlaps_inner`.
  __device__ __forceinline__ unsigned overlapping(const Box<T>& inner, unsigned mask) const {
#pragma unroll
    for (int i = 0; i < kWarpSize; ++i) {
      const AlignedBox<T> other = boxes[i];
      if (!Overlap<T>::overlaps_inner(other.box, inner)) mask &= ~(1U << i);
    }
    return mask;
  }

  // Warp-collective. The boxes whose groups hash as `group` does. A ballot compares one bit for all
  // pairs.
  __device__ __forceinline__ unsigned match_group_hash(uint64_t group) const {
    constexpr int kBits = 8;
    const auto own = static_cast<unsigned>(group_hash(group, kBits));
    const auto other = static_cast<unsigned>(group_hash(groups[lane_id()], kBits));
    unsigned alike = kFullMask;
#pragma unroll
    for (int bit = 0; bit < kBits; ++bit) {
      const unsigned set = ballot((other >> bit & 1) != 0);
      alike &= (own >> bit & 1) != 0 ? set : ~set;
    }
    return alike;
  }
};

template <typename Geometry>
struct BoxTile : BroadPhaseTile<typename Geometry::Scalar> {
  __device__ __forceinline__ Candidate<Geometry> operator[](int i) const {
    const AlignedBox<typename Geometry::Scalar> stored = this->boxes[i];
    return {stored.box, this->groups[i]};
  }

  __device__ __forceinline__ void put(int i, const Candidate<Geometry>& other) {
    this->boxes[i] = {other.box};
    this->groups[i] = other.group;
  }

  // Warp-collective. Bit i says whether box i would suppress `candidate`, for the bits in `wanted`.
  // `inner` is the candidate's inner_box.
  __device__ __forceinline__ unsigned suppressors_of(const Geometry& overlap,
                                                     const Candidate<Geometry>& candidate,
                                                     const typename Geometry::Shape& inner,
                                                     bool grouped, unsigned wanted) const {
    unsigned nearby = wanted;
    const auto many = [&] { return warp_any(__popc(nearby) > tuning::kPrefilterMinBoxes); };
    if (grouped && many()) nearby &= this->match_group_hash(candidate.group);
    if (many()) nearby = this->overlapping(inner, nearby);
    unsigned found = 0;
    for (; nearby != 0; nearby &= nearby - 1) {
      const int i = lowest_bit(nearby);
      if (candidate.overlaps(overlap, (*this)[i])) found |= 1U << i;
    }
    return found;
  }
};

// The pairs that pass the broad phase are compacted, as a lane that clips would hold up the others.
// Only one warp may call `suppressors_of`.
template <typename T>
struct BoxTile<RotatedOverlap<T>> : BroadPhaseTile<float> {
  using Geometry = RotatedOverlap<T>;

  const typename Candidate<Geometry>::Stored* stored[kWarpSize];
  unsigned found[kWarpSize];

  __device__ __forceinline__ Candidate<Geometry> operator[](int i) const {
    const AlignedBox<float> hull = boxes[i];
    return {hull.box, groups[i], stored[i]};
  }

  __device__ __forceinline__ void put(int i, const Candidate<Geometry>& other) {
    boxes[i] = {other.box};
    groups[i] = other.group;
    stored[i] = other.stored;
  }

  __device__ __forceinline__ unsigned suppressors_of(const Geometry& overlap,
                                                     const Candidate<Geometry>& candidate,
                                                     const Box<float>& inner, bool grouped,
                                                     unsigned wanted) {
    if (grouped) wanted &= match_group_hash(candidate.group);
    if (!warp_any(wanted != 0)) return 0;
    found[lane_id()] = 0;
    __syncwarp();
    for_each_set_bit(overlapping(inner, wanted), [&](int lane, int i, bool valid) {
      const uint64_t group = shuffle(candidate.group, lane);
      const auto* shape = shuffle(candidate.stored, lane);
      if (valid && group == groups[i] && shapes_overlap(overlap, stored[i], shape)) {
        atomicOr(&found[lane], 1U << i);
      }
    });
    __syncwarp();
    return found[lane_id()];
  }
};

}  // namespace detection_ops::cuda
