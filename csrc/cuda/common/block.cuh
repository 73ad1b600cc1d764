// Block-level primitives. Blocks are one-dimensional, and every thread must make the call.
#pragma once

#include "cuda/common/warp.cuh"

namespace detection_ops::cuda {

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
