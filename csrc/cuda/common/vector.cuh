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

// As `load_if`, for any number of words.
template <int kWidth, typename T>
__device__ __forceinline__ Vec<T, kWidth> load_words_if(bool wanted, const T* from) {
  constexpr int kPerWord = min(kWidth, 16 / sizeof(T));
  Vec<Vec<T, kPerWord>, kWidth / kPerWord> words;
#pragma unroll
  for (int i = 0; i < kWidth / kPerWord; ++i) {
    words.at[i] = load_if<kPerWord>(wanted, from + i * kPerWord);
  }
  return bit_cast<Vec<T, kWidth>>(words);
}

// From L2, for what another block has written during this launch.
template <typename Value>
__device__ __forceinline__ Value load_coherent(const Value* from) {
  using Bits = Word<min(alignof(Value), 16)>;
  Vec<Bits, sizeof(Value) / sizeof(Bits)> words;
#pragma unroll
  for (int i = 0; i < sizeof(Value) / sizeof(Bits); ++i) {
    words.at[i] = __ldcg(reinterpret_cast<const Bits*>(from) + i);
  }
  return bit_cast<Value>(words);
}

constexpr int kCacheLine = 128;
constexpr int kSectorBytes = 32;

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

__device__ __forceinline__ int64_t opaque(int64_t index) {
  asm("" : "+l"(index));
  return index;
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

// Only for whole sectors. A part of one must stay in L2 until the rest comes, or be read from
// memory.
template <typename T, typename Value>
__device__ __forceinline__ void store_streaming_if(bool streams, T* to, const Value& value) {
  using Bits = Word<sizeof(Value)>;
  streams ? store_streaming(to, value) : __stwb(reinterpret_cast<Bits*>(to), bit_cast<Bits>(value));
}

// As `store`, which the compiler may split into scalars. It cannot split these.
template <typename T, int kWidth>
__device__ __forceinline__ void store_words(T* to, const Vec<T, kWidth>& values) {
  using Bits = Word<min(sizeof(T) * kWidth, 16)>;
  const auto words = bit_cast<Vec<Bits, sizeof(values) / sizeof(Bits)>>(values);
#pragma unroll
  for (int i = 0; i < sizeof(values) / sizeof(Bits); ++i) {
    __stwb(reinterpret_cast<Bits*>(to) + i, words.at[i]);
  }
}

// To any address, in one instruction where that is aligned. Unless `both`, only the first.
template <typename T>
__device__ __forceinline__ void store_pair(T* to, const Vec<T, 2>& pair, bool both) {
  const bool whole = both && reinterpret_cast<uintptr_t>(to) % sizeof(pair) == 0;
  if (whole) store_streaming_if(false, to, pair);
  if (!whole) store_streaming_if(false, to, pair.at[0]);
  if (!whole && both) store_streaming_if(false, to + 1, pair.at[1]);
}

template <typename T, int kWidth>
__device__ __forceinline__ Vec<T, kWidth> narrow_each(const Vec<Wide<T>, kWidth>& values) {
  Vec<T, kWidth> result;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) result.at[i] = narrow<T>(values.at[i]);
  return result;
}

// For a vector that was loaded whole.
template <typename T, int kWidth>
__device__ __forceinline__ Vec<Wide<T>, kWidth> widen_words(const Vec<T, kWidth>& values) {
  Vec<Wide<T>, kWidth> result;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) {
    // The compiler would unpack the upper half of each word, and then shift it back.
    if constexpr (std::is_same_v<T, BFloat16> && kWidth > 1) {
      const uint32_t word = bit_cast<Vec<uint32_t, kWidth / 2>>(values).at[i / 2];
      result.at[i] = bit_cast<float>(i % 2 == 0 ? word << 16 : word & 0xffff0000U);
    } else {
      result.at[i] = widen(values.at[i]);
    }
  }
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
