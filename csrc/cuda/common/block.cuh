// Block-level primitives. Blocks are one-dimensional, and every thread must make the call.
#pragma once

#include "cuda/common/warp.cuh"

namespace detection_ops::cuda {

// 32 warps, so that one warp can hold a value for each.
constexpr int kFullBlock = kWarpSize * kWarpSize;

// As warp_reduce, for a block whose number of warps is a power of two. `shared` has a T for each
// warp, and must not be written again before another barrier.
template <typename T, typename Combine>
__device__ __forceinline__ T block_reduce(T value, T* shared, const Combine& combine) {
  value = warp_reduce(value, combine);
  if (lane_id() == 0) shared[warp_id()] = value;
  __syncthreads();
  const int warps = blockDim.x / kWarpSize;
  value = shared[lane_id() & (warps - 1)];
  for (int distance = 1; distance < warps; distance *= 2) {
    value = combine(value, shuffle(value, lane_id() ^ distance));
  }
  return value;
}

// The inclusive prefix sum over a block. `shared` is as for block_reduce.
__device__ __forceinline__ int block_inclusive_sum(int value, int* shared) {
  value = warp_inclusive_sum(value);
  if (lane_id() == kWarpSize - 1) shared[warp_id()] = value;
  __syncthreads();
  const int earlier = lane_id() < warp_id() ? shared[lane_id()] : 0;
  return value + shuffle(warp_inclusive_sum(earlier), kWarpSize - 1);
}

template <typename T>
__device__ __forceinline__ void block_zero(T* items, int count) {
  for (int i = threadIdx.x; i < count; i += blockDim.x) items[i] = {};
}

// The last-block pattern of a threadfence reduction. Adds this block's `part` to a counter that
// started at zero. The block that makes it `whole` gets true, and can then read with __ldcg what
// the others wrote before their calls.
__device__ __forceinline__ bool is_last_block(int* counter, int part, int whole) {
  __threadfence();
  __syncthreads();
  const bool last = __syncthreads_or(threadIdx.x == 0 && atomicAdd(counter, part) + part == whole);
  if (last) __threadfence();
  return last;
}

constexpr int kLoadsInFlight = 8;

// A block-stride loop that calls `use(i, load(i))` for each i in `range`. A thread keeps several
// loads in flight.
template <typename T, typename Load, typename Use>
__device__ __forceinline__ void block_for_each_load(Span range, const Load& load, const Use& use) {
  const int step = blockDim.x;
  for (int first = range.begin + threadIdx.x; first < range.end; first += kLoadsInFlight * step) {
    T values[kLoadsInFlight];
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      values[i] = load(min(first + i * step, range.end - 1));
    }
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      if (first + i * step < range.end) use(first + i * step, values[i]);
    }
  }
}

}  // namespace detection_ops::cuda
