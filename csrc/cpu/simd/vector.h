// Vectors of at most OPS_VECTOR_BYTES, on GCC's and Clang's vector extensions. A vector of one lane
// is the scalar itself, so the same loops serve the portable build and the last few channels.
#pragma once

#include <type_traits>

#include "core/base.h"

#ifdef __GNUC__
#define OPS_UNROLL _Pragma("GCC unroll 32")
#define OPS_NO_UNROLL _Pragma("GCC unroll 1")
#define OPS_INLINE_LAMBDA __attribute__((always_inline))
#else
#define OPS_UNROLL
#define OPS_NO_UNROLL
#define OPS_INLINE_LAMBDA
#endif

namespace detection_ops::cpu {
namespace {

template <typename T, int kLanes>
struct VectorOf {
#if OPS_VECTOR_BYTES > 0
  typedef T type __attribute__((vector_size(kLanes * sizeof(T))));  // NOLINT(modernize-use-using)
#endif
};

template <typename T>
struct VectorOf<T, 1> {
  using type = T;
};

template <typename T, int kLanes>
using Vector = typename VectorOf<T, kLanes>::type;

// kCount adjacent values of T, held as kParts vectors of kLanes each.
template <typename T, int kCount>
struct Pack {
  static constexpr int kLanes = clamp(OPS_VECTOR_BYTES / int{sizeof(T)}, 1, kCount);
  static constexpr int kParts = kCount / kLanes;
  using Part = Vector<T, kLanes>;

  OPS_INLINE static int64_t offset(int part, int64_t /*stride*/) { return int64_t{part} * kLanes; }
};

template <typename V, typename T>
OPS_INLINE V load(const T* from) {
  // GCC would hold a copied scalar in an integer register, and take its maximum by a branch.
  if constexpr (std::is_same_v<V, T>) {
    return *from;
  } else {
    V vector;
    memcpy(&vector, from, sizeof(V));
    return vector;
  }
}

template <typename V, typename T>
OPS_INLINE void store(T* to, const V& vector) {
  if constexpr (std::is_same_v<V, T>) {
    *to = vector;
  } else {
    memcpy(to, &vector, sizeof(V));
  }
}

// Subtracting zero, unlike adding it, keeps -0.0.
template <typename V, typename T>
OPS_INLINE V broadcast(T value) {
  return value - V{};
}

// The lanes of `a` and then `b` that kIndices name. GCC would build `V{a[0], b[0], ...}` lane by
// lane.
#if OPS_VECTOR_BYTES == 0
template <int... kIndices, typename V>
V shuffled(const V& a, const V& b) = delete;
#elif defined(__clang__)
template <int... kIndices, typename V>
OPS_INLINE V shuffled(const V& a, const V& b) {
  return __builtin_shufflevector(a, b, kIndices...);
}
#else
template <int... kIndices, typename V>
OPS_INLINE V shuffled(const V& a, const V& b) {
  return __builtin_shuffle(a, b, decltype(a < b){kIndices...});
}
#endif

// Each lane, as the type of To's lanes.
#if OPS_VECTOR_BYTES == 0
template <typename To, typename From>
To converted(const From& vector) = delete;
#else
template <typename To, typename From>
OPS_INLINE To converted(const From& vector) {
  return __builtin_convertvector(vector, To);
}
#endif

// Whether any lane of a comparison's result is set.
template <typename Mask>
OPS_INLINE bool any_lane(const Mask& mask) {
  if constexpr (sizeof(Mask) <= sizeof(uint64_t)) {
    return mask != 0;
  } else if constexpr (sizeof(Mask) == 2 * sizeof(uint64_t)) {
    const auto words = bit_cast<Vector<uint64_t, sizeof(Mask) / sizeof(uint64_t)>>(mask);
    return (words[0] | words[1]) != 0;
  } else {
    struct Halves {
      Vector<uint64_t, sizeof(Mask) / 2 / sizeof(uint64_t)> low, high;
    };
    const auto halves = bit_cast<Halves>(mask);
    return any_lane(halves.low | halves.high);
  }
}

}  // namespace
}  // namespace detection_ops::cpu
