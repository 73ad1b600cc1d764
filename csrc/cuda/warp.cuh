// What the threads of a warp or of a block work out together. Blocks are one-dimensional, and every
// thread of the warp or block must make the call.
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

// Likewise for a block whose number of warps is a power of two. `shared` has a T for each warp, and
// must not be written again before another barrier.
template <typename T, typename Combine>
__device__ __forceinline__ T over_block(T value, T* shared, const Combine& combine) {
  value = over_warp(value, combine);
  if (lane_index() == 0) shared[warp_index()] = value;
  __syncthreads();
  const int warps = blockDim.x / kWarpSize;
  value = shared[lane_index() & (warps - 1)];
  for (int distance = 1; distance < warps; distance *= 2) {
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

// As sum_through_lane, over the threads of a block. `shared` is as for over_block.
__device__ __forceinline__ int sum_through_thread(int value, int* shared) {
  value = sum_through_lane(value);
  if (lane_index() == kWarpSize - 1) shared[warp_index()] = value;
  __syncthreads();
  const int earlier = lane_index() < warp_index() ? shared[lane_index()] : 0;
  return value + from_lane(sum_through_lane(earlier), kWarpSize - 1);
}

template <typename T>
__device__ __forceinline__ void clear_with_block(T* items, int count) {
  for (int i = threadIdx.x; i < count; i += blockDim.x) items[i] = {};
}

// Adds this block's `part` to a counter that started at zero. The block that makes it `whole` gets
// true, and can then read with __ldcg what the others wrote before their calls.
__device__ __forceinline__ bool arrives_last(int* counter, int part, int whole) {
  __threadfence();
  __syncthreads();
  const bool last = __syncthreads_or(threadIdx.x == 0 && atomicAdd(counter, part) + part == whole);
  if (last) __threadfence();
  return last;
}

constexpr int kLoadsInFlight = 8;

// Shares `range` out over a block, and calls `use(i, load(i))` for each i. A thread starts several
// loads before it waits for the first.
template <typename T, typename Load, typename Use>
__device__ __forceinline__ void for_each_loaded(Span range, const Load& load, const Use& use) {
  const int step = blockDim.x;
  for (int first = range.begin + threadIdx.x; first < range.end; first += kLoadsInFlight * step) {
    T values[kLoadsInFlight];
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      values[i] = load(lesser(first + i * step, range.end - 1));
    }
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      if (first + i * step < range.end) use(first + i * step, values[i]);
    }
  }
}

}  // namespace detection_ops::cuda
