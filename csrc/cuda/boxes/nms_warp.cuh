// The warp-level steps of greedy NMS, which all its kernels share.
#pragma once

#include "cuda/boxes/box_tile.cuh"
#include "cuda/boxes/solve.h"
#include "cuda/boxes/tuning.h"
#include "cuda/common/block.cuh"

namespace detection_ops::cuda {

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
