// Warp-level primitives. Blocks are one-dimensional, and every lane must make the call.
#pragma once

#include "core/base.h"

namespace detection_ops::cuda {

constexpr int kWarpSize = 32;
constexpr unsigned kWholeWarp = 0xffffffff;

__device__ __forceinline__ int lane_index() {
  return threadIdx.x % kWarpSize;
}

__device__ __forceinline__ int warp_index() {
  return threadIdx.x / kWarpSize;
}

__device__ __forceinline__ unsigned lanes_where(bool condition) {
  return __ballot_sync(kWholeWarp, condition);
}

__device__ __forceinline__ bool any_lane(bool condition) {
  return __any_sync(kWholeWarp, condition);
}

__device__ __forceinline__ unsigned lower_lanes() {
  return (1U << lane_index()) - 1;
}

__device__ __forceinline__ bool has_lane(unsigned lanes) {
  return (lanes >> lane_index() & 1) != 0;
}

// The index of the lowest set bit, or -1.
__device__ __forceinline__ int first_bit(unsigned bits) {
  return __ffs(static_cast<int>(bits)) - 1;
}

// The index of the highest set bit, or -1.
__device__ __forceinline__ int last_bit(unsigned bits) {
  return 31 - __clz(static_cast<int>(bits));
}

// The index of the `n`-th highest set bit, counting from 1.
__device__ __forceinline__ int bit_from_top(unsigned bits, int n) {
  int index = 0;
#pragma unroll
  for (int step = 16; step > 0; step /= 2) {
    if (__popc(bits >> (index + step)) >= n) index += step;
  }
  return index;
}

// The `value` of another lane.
template <typename T>
__device__ __forceinline__ T from_lane(const T& value, int lane) {
  struct Words {
    unsigned at[sizeof(T) / sizeof(unsigned)];
  };
  auto words = bit_cast<Words>(value);
#pragma unroll
  for (unsigned& word : words.at) word = __shfl_sync(kWholeWarp, word, lane);
  return bit_cast<T>(words);
}

// All lanes' values, combined, in every lane.
template <typename T, typename Combine>
__device__ __forceinline__ T over_warp(T value, const Combine& combine) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    value = combine(value, from_lane(value, lane_index() ^ distance));
  }
  return value;
}

// The sum of `value` over this lane and the lower ones.
__device__ __forceinline__ int sum_through_lane(int value) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const int earlier = __shfl_up_sync(kWholeWarp, value, distance);
    if (lane_index() >= distance) value += earlier;
  }
  return value;
}

// The lowest lane whose `through`, a sum_through_lane, exceeds this lane's `index`.
__device__ __forceinline__ int lane_passing(int through, int index) {
  int lane = 0;
#pragma unroll
  for (int step = kWarpSize / 2; step > 0; step /= 2) {
    if (from_lane(through, lane + step - 1) <= index) lane += step;
  }
  return lane;
}

}  // namespace detection_ops::cuda
