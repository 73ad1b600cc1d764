// Vectorized loads, stores and arithmetic.
#pragma once

#include "core/dtype.h"

namespace detection_ops::cuda {

// Adjacent elements that move in as few instructions as they can.
template <typename T, int kWidth>
struct alignas(min(sizeof(T) * kWidth, 16)) Vec {
  T at[kWidth];
};

template <int kWidth, typename T>
__device__ __forceinline__ Vec<T, kWidth> splat(T value) {
  Vec<T, kWidth> result;
#pragma unroll
  for (T& element : result.at) element = value;
  return result;
}

// Memory is moved as whole words, since the compiler scalarizes a struct of halves.
template <int kBytes>
using Word = std::conditional_t<
    kBytes == 2, uint16_t,
    std::conditional_t<kBytes == 4, uint32_t, std::conditional_t<kBytes == 8, uint2, uint4>>>;

// A predicated load through the read-only cache. Unless `wanted`, reads nothing and gives zeros.
template <int kWidth, typename T>
__device__ __forceinline__ Vec<T, kWidth> load_if(bool wanted, const T* from) {
  using Bits = Word<sizeof(T) * kWidth>;
  Bits bits = {};
  if (wanted) bits = __ldg(reinterpret_cast<const Bits*>(from));
  return bit_cast<Vec<T, kWidth>>(bits);
}

constexpr int kCacheLine = 128;

// Starts to bring a cache line into L2.
__device__ __forceinline__ void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// An optimisation barrier. The compiler would otherwise rematerialize the address at each use in a
// loop.
template <typename T>
__device__ __forceinline__ T* opaque(T* pointer) {
  asm("" : "+l"(pointer));
  return pointer;
}

template <typename T, int kWidth>
__device__ __forceinline__ void store(T* to, const Vec<T, kWidth>& values) {
  using Bits = Word<min(sizeof(T) * kWidth, 16)>;
  const auto words = bit_cast<Vec<Bits, sizeof(values) / sizeof(Bits)>>(values);
#pragma unroll
  for (int i = 0; i < sizeof(values) / sizeof(Bits); ++i) {
    reinterpret_cast<Bits*>(to)[i] = words.at[i];
  }
}

// An evict-first store of up to 16 bytes, which leaves L2 to the inputs that are still in use.
template <typename T, typename Value>
__device__ __forceinline__ void store_streaming(T* to, const Value& value) {
  using Bits = Word<sizeof(Value)>;
  __stcs(reinterpret_cast<Bits*>(to), bit_cast<Bits>(value));
}

template <typename T, int kWidth>
__device__ __forceinline__ Vec<T, kWidth> narrow_each(const Vec<Wide<T>, kWidth>& values) {
  Vec<T, kWidth> result;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) result.at[i] = narrow<T>(values.at[i]);
  return result;
}

template <typename W, int kWidth>
__device__ __forceinline__ void add(Vec<W, kWidth>& sum, const Vec<W, kWidth>& values) {
#pragma unroll
  for (int i = 0; i < kWidth; ++i) sum.at[i] += values.at[i];
}

// sum += weight * values. The build fuses no multiply-add by itself, so sums ask for it.
template <typename T, int kWidth>
__device__ __forceinline__ void axpy(Vec<Wide<T>, kWidth>& sum, Wide<T> weight,
                                     const Vec<T, kWidth>& values) {
#pragma unroll
  for (int i = 0; i < kWidth; ++i) sum.at[i] = fma(weight, widen(values.at[i]), sum.at[i]);
}

}  // namespace detection_ops::cuda
