// Warp-level primitives. Blocks are one-dimensional, and every lane must make the call.
#pragma once

#include "core/base.h"

namespace detection_ops::cuda {

constexpr int kWarpSize = 32;
constexpr unsigned kFullMask = 0xffffffff;

__device__ __forceinline__ int lane_id() {
  return threadIdx.x % kWarpSize;
}

__device__ __forceinline__ int warp_id() {
  return threadIdx.x / kWarpSize;
}

// threadIdx.x, read afresh. The compiler would hoist all that follows from it out of a long loop,
// and then spill that.
__device__ __forceinline__ int unhoisted_thread_id() {
  int id;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(id));
  return id;
}

__device__ __forceinline__ unsigned ballot(bool condition) {
  return __ballot_sync(kFullMask, condition);
}

__device__ __forceinline__ bool warp_any(bool condition) {
  return __any_sync(kFullMask, condition);
}

__device__ __forceinline__ unsigned lanemask_lt() {
  return (1U << lane_id()) - 1;
}

__device__ __forceinline__ bool lane_bit(unsigned lanes) {
  return (lanes >> lane_id() & 1) != 0;
}

// The index of the lowest set bit, or -1.
__device__ __forceinline__ int lowest_bit(unsigned bits) {
  return __ffs(static_cast<int>(bits)) - 1;
}

// The index of the highest set bit, or -1.
__device__ __forceinline__ int highest_bit(unsigned bits) {
  return 31 - __clz(static_cast<int>(bits));
}

// The index of the `n`-th highest set bit, counting from 1.
__device__ __forceinline__ int nth_highest_bit(unsigned bits, int n) {
  int index = 0;
#pragma unroll
  for (int step = 16; step > 0; step /= 2) {
    if (__popc(bits >> (index + step)) >= n) index += step;
  }
  return index;
}

// In the word of a bitmap that holds bit `first`, the bits from there up to bit `end`.
__device__ __forceinline__ unsigned run_from(int first, int end) {
  return kFullMask >> (32 - min(end - first, 32)) << first % 32;
}

// The `value` of another lane.
template <typename T>
__device__ __forceinline__ T shuffle(const T& value, int lane) {
  struct Words {
    unsigned at[sizeof(T) / sizeof(unsigned)];
  };
  auto words = bit_cast<Words>(value);
#pragma unroll
  for (unsigned& word : words.at) word = __shfl_sync(kFullMask, word, lane);
  return bit_cast<T>(words);
}

// A butterfly all-reduce: every lane gets the result.
template <typename T, typename Combine>
__device__ __forceinline__ T warp_reduce(T value, const Combine& combine) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    value = combine(value, shuffle(value, lane_id() ^ distance));
  }
  return value;
}

__device__ __forceinline__ int warp_sum(int value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_add_sync(kFullMask, value);
#else
  return warp_reduce(value, [](int a, int b) { return a + b; });
#endif
}

// The inclusive prefix sum over a warp.
template <typename T>
__device__ __forceinline__ T warp_inclusive_sum(T value) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const T earlier = __shfl_up_sync(kFullMask, value, distance);
    if (lane_id() >= distance) value += earlier;
  }
  return value;
}

// A tree reduction within each set of `peers`, as from __match_any_sync. The lowest gets the sum.
template <typename T>
__device__ __forceinline__ T sum_over_peers(unsigned peers, T value) {
  unsigned rank = __popc(peers & lanemask_lt());
  for (unsigned higher = peers & ~lanemask_lt() << 1; warp_any(higher != 0); rank /= 2) {
    const T next = shuffle(value, lowest_bit(higher));
    if (higher != 0) value += next;
    higher &= ballot(rank % 2 == 0);  // the odd ones have now been added
  }
  return value;
}

// A binary search across lanes: the lowest whose prefix sum, `inclusive`, exceeds this lane's
// `index`.
__device__ __forceinline__ int warp_upper_bound(int inclusive, int index) {
  int lane = 0;
#pragma unroll
  for (int step = kWarpSize / 2; step > 0; step /= 2) {
    if (shuffle(inclusive, lane + step - 1) <= index) lane += step;
  }
  return lane;
}

}  // namespace detection_ops::cuda
