// Warp-level load balancing of the set bits of each lane's mask.
#pragma once

#include "cuda/common/warp.cuh"

namespace detection_ops::cuda {

// Warp-collective. Deals out the set bits of all lanes' masks, 32 at a time, by a prefix sum and a
// search. Costly work on a few pairs of a 32 x 32 tile then runs with no idle lanes. Every lane
// calls `visit(lane, bit, valid)` in each round, so that may shuffle.
template <typename Visit>
__device__ __forceinline__ void for_each_set_bit(unsigned mask, const Visit& visit) {
  const int inclusive = warp_inclusive_sum(__popc(mask));
  const int total = shuffle(inclusive, kWarpSize - 1);
  for (int first = 0; first < total; first += kWarpSize) {
    const int index = first + lane_id();
    const int lane = warp_upper_bound(inclusive, index);
    const int from_last = shuffle(inclusive, lane) - index;
    visit(lane, nth_highest_bit(shuffle(mask, lane), from_last), index < total);
  }
}

}  // namespace detection_ops::cuda
