// The steps of greedy NMS that warps take, whichever kernel they are in.
#pragma once

#include "cuda/boxes/aligned_box.cuh"
#include "cuda/boxes/solve.h"
#include "cuda/boxes/tuning.h"
#include "cuda/common/warp.cuh"

namespace detection_ops::cuda {

// A warp for each lane.
constexpr int kSquareBlock = kWarpSize * kWarpSize;

template <typename T>
struct Candidate {
  Box<T> box;
  uint64_t group;

  __device__ __forceinline__ static Candidate absent() { return {Overlap<T>::nowhere(), 0}; }

  __device__ __forceinline__ bool clashes(const Overlap<T>& overlap, const Candidate& other) const {
    return group == other.group &&
           overlap.exceeded(other.box, overlap.area(other.box), box, overlap.area(box));
  }
};

template <typename T>
struct BoxList {
  StoredBox<T>* boxes;
  uint64_t* groups;  // null if there is one group

  static BoxList allocate(int64_t count, bool grouped, Context& context) {
    return {context.allocate<StoredBox<T>>(count),
            grouped ? context.allocate<uint64_t>(count) : nullptr};
  }

  __device__ __forceinline__ bool grouped() const { return groups != nullptr; }

  __device__ __forceinline__ Candidate<T> operator[](int64_t i) const {
    const StoredBox<T> stored = boxes[i];
    return {stored.box, grouped() ? groups[i] : 0};
  }

  __device__ __forceinline__ void put(int64_t i, const Candidate<T>& candidate) const {
    boxes[i] = {candidate.box};
    if (grouped()) groups[i] = candidate.group;
  }
};

// 32 boxes in shared memory, for candidates to be tested against.
template <typename T>
struct Rivals {
  StoredBox<T> boxes[kWarpSize];
  uint64_t groups[kWarpSize];

  __device__ __forceinline__ Candidate<T> operator[](int i) const {
    const StoredBox<T> stored = boxes[i];
    return {stored.box, groups[i]};
  }

  __device__ __forceinline__ void put(int i, const Candidate<T>& rival) {
    boxes[i] = {rival.box};
    groups[i] = rival.group;
  }

  // With the whole warp. Bit i says whether box i would drop `candidate`, for the bits in `wanted`.
  // `core` is the overlap's core_of the candidate.
  __device__ __forceinline__ unsigned dropping(const Overlap<T>& overlap,
                                               const Candidate<T>& candidate, const Box<T>& core,
                                               bool grouped, unsigned wanted) const {
    // Few pairs can matter. Cheap tests, which all lanes run, find those first.
    unsigned nearby = wanted;
    const auto many = [&] { return any_lane(__popc(nearby) > tuning::kNmsFewRivals); };
    if (grouped && many()) nearby &= hashed_like(candidate.group);
    if (many()) {
#pragma unroll
      for (int i = 0; i < kWarpSize; ++i) {
        const StoredBox<T> rival = boxes[i];
        if (!Overlap<T>::enters(rival.box, core)) nearby &= ~(1U << i);
      }
    }
    unsigned found = 0;
    for (; nearby != 0; nearby &= nearby - 1) {
      const int i = first_bit(nearby);
      if (candidate.clashes(overlap, (*this)[i])) found |= 1U << i;
    }
    return found;
  }

 private:
  // The boxes whose groups hash as `group` does. A vote compares one bit for all pairs.
  __device__ __forceinline__ unsigned hashed_like(uint64_t group) const {
    constexpr int kBits = 8;
    const auto own = static_cast<unsigned>(group_hash(group, kBits));
    const auto rival = static_cast<unsigned>(group_hash(groups[lane_index()], kBits));
    unsigned alike = kWholeWarp;
#pragma unroll
    for (int bit = 0; bit < kBits; ++bit) {
      const unsigned set = lanes_where((rival >> bit & 1) != 0);
      alike &= (own >> bit & 1) != 0 ? set : ~set;
    }
    return alike;
  }
};

// The lanes that greedy NMS keeps, given the lower lanes that would drop each. After n rounds the
// first n lanes are right, and the only fixed point is the greedy one. A few rounds are usual.
__device__ __forceinline__ unsigned settle_warp(bool alive, unsigned lower_droppers) {
  unsigned kept = lanes_where(alive);
  while (true) {
    const unsigned next = lanes_where(alive && (lower_droppers & kept) == 0);
    if (next == kept) return kept;
    kept = next;
  }
}

constexpr int kNotKept = INT32_MAX;

// For a square block with a thread per box, in which lane w has the lanes that warp w keeps.
// Returns the place of this thread's box in the result, or kNotKept, and adds to the count `kept`.
__device__ __forceinline__ int take_place(unsigned kept_lanes, int& kept) {
  const int through = kept + sum_through_lane(__popc(kept_lanes));
  const unsigned from_here = from_lane(kept_lanes, warp_index()) >> lane_index();
  const int place = from_lane(through, warp_index()) - __popc(from_here);
  kept = from_lane(through, kWarpSize - 1);
  return (from_here & 1) != 0 ? place : kNotKept;
}

}  // namespace detection_ops::cuda
