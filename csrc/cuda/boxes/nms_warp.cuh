// The warp-level steps of greedy NMS, which all its kernels share.
#pragma once

#include "cuda/boxes/aligned_box.cuh"
#include "cuda/boxes/solve.h"
#include "cuda/boxes/tuning.h"
#include "cuda/common/warp.cuh"

namespace detection_ops::cuda {

// 32 warps, so that one warp can hold a value for each.
constexpr int kFullBlock = kWarpSize * kWarpSize;

template <typename T>
struct Candidate {
  Box<T> box;
  uint64_t group;

  __device__ __forceinline__ static Candidate absent() { return {Overlap<T>::empty_box(), 0}; }

  __device__ __forceinline__ bool overlaps(const Overlap<T>& overlap,
                                           const Candidate& other) const {
    return group == other.group &&
           overlap.exceeds_threshold(other.box, overlap.area(other.box), box, overlap.area(box));
  }
};

template <typename T>
struct BoxList {
  AlignedBox<T>* boxes;
  uint64_t* groups;  // null if there is one group

  static BoxList allocate(int64_t count, bool grouped, Context& context) {
    return {context.allocate<AlignedBox<T>>(count),
            grouped ? context.allocate<uint64_t>(count) : nullptr};
  }

  __device__ __forceinline__ bool grouped() const { return groups != nullptr; }

  __device__ __forceinline__ Candidate<T> operator[](int64_t i) const {
    const AlignedBox<T> stored = boxes[i];
    return {stored.box, grouped() ? groups[i] : 0};
  }

  __device__ __forceinline__ void put(int64_t i, const Candidate<T>& candidate) const {
    boxes[i] = {candidate.box};
    if (grouped()) groups[i] = candidate.group;
  }
};

// 32 boxes in shared memory, for candidates to be tested against.
template <typename T>
struct BoxTile {
  AlignedBox<T> boxes[kWarpSize];
  uint64_t groups[kWarpSize];

  __device__ __forceinline__ Candidate<T> operator[](int i) const {
    const AlignedBox<T> stored = boxes[i];
    return {stored.box, groups[i]};
  }

  __device__ __forceinline__ void put(int i, const Candidate<T>& other_box) {
    boxes[i] = {other_box.box};
    groups[i] = other_box.group;
  }

  // Warp-collective. Bit i says whether box i would suppress `candidate`, for the bits in `wanted`.
  // `inner` is the candidate's inner_box.
  __device__ __forceinline__ unsigned suppressors_of(const Overlap<T>& overlap,
                                                     const Candidate<T>& candidate,
                                                     const Box<T>& inner, bool grouped,
                                                     unsigned wanted) const {
    // Few pairs overlap. Cheap rejects, with no divergence, find those first.
    unsigned nearby = wanted;
    const auto many = [&] { return warp_any(__popc(nearby) > tuning::kPrefilterMinBoxes); };
    if (grouped && many()) nearby &= match_group_hash(candidate.group);
    if (many()) {
#pragma unroll
      for (int i = 0; i < kWarpSize; ++i) {
        const AlignedBox<T> other_box = boxes[i];
        if (!Overlap<T>::overlaps_inner(other_box.box, inner)) nearby &= ~(1U << i);
      }
    }
    unsigned found = 0;
    for (; nearby != 0; nearby &= nearby - 1) {
      const int i = lowest_bit(nearby);
      if (candidate.overlaps(overlap, (*this)[i])) found |= 1U << i;
    }
    return found;
  }

 private:
  // The boxes whose groups hash as `group` does. A ballot compares one bit for all pairs.
  __device__ __forceinline__ unsigned match_group_hash(uint64_t group) const {
    constexpr int kBits = 8;
    const auto own = static_cast<unsigned>(group_hash(group, kBits));
    const auto other_box = static_cast<unsigned>(group_hash(groups[lane_id()], kBits));
    unsigned alike = kFullMask;
#pragma unroll
    for (int bit = 0; bit < kBits; ++bit) {
      const unsigned set = ballot((other_box >> bit & 1) != 0);
      alike &= (own >> bit & 1) != 0 ? set : ~set;
    }
    return alike;
  }
};

// The keep mask of greedy NMS, given the lower lanes that would suppress each, by fixed-point
// iteration. After n rounds the first n lanes are right. A few rounds are usual.
__device__ __forceinline__ unsigned warp_greedy_nms(bool alive, unsigned suppressor_mask) {
  unsigned kept = ballot(alive);
  while (true) {
    const unsigned next = ballot(alive && (suppressor_mask & kept) == 0);
    if (next == kept) return kept;
    kept = next;
  }
}

constexpr int kNotKept = INT32_MAX;

// A prefix sum over a full block with a thread per box, in which lane w has warp w's keep mask.
// Returns the index of this thread's box in the result, or kNotKept, and adds to the count `kept`.
__device__ __forceinline__ int compacted_index(unsigned kept_lanes, int& kept) {
  const int inclusive = kept + warp_inclusive_sum(__popc(kept_lanes));
  const unsigned from_here = shuffle(kept_lanes, warp_id()) >> lane_id();
  const int place = shuffle(inclusive, warp_id()) - __popc(from_here);
  kept = shuffle(inclusive, kWarpSize - 1);
  return (from_here & 1) != 0 ? place : kNotKept;
}

}  // namespace detection_ops::cuda
