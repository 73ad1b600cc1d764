// What every kernel needs on both devices. Nothing under core/ includes PyTorch or CUDA headers.
#pragma once

#include <cstdint>
#include <cstring>

#if defined(__CUDACC__)
#define OPS_INLINE __host__ __device__ __forceinline__
#elif defined(_MSC_VER)
#define OPS_INLINE __forceinline
#else
#define OPS_INLINE inline __attribute__((always_inline))
#endif

namespace detection_ops {

// Keeps an argument out of template deduction, so that `min(a, b)` compiles whether int64_t is
// `long` or `long long`. The first argument sets the type.
template <typename T>
struct TypeIdentity {
  using type = T;
};

template <typename T>
using NonDeduced = typename TypeIdentity<T>::type;

template <typename T>
OPS_INLINE constexpr T min(T a, NonDeduced<T> b) {
  return b < a ? b : a;
}

template <typename T>
OPS_INLINE constexpr T max(T a, NonDeduced<T> b) {
  return a < b ? b : a;
}

template <typename T>
OPS_INLINE constexpr T clamp(T value, NonDeduced<T> low, NonDeduced<T> high) {
  return min(max(value, low), high);
}

// Also for vectors.
template <typename V>
OPS_INLINE auto is_nan(const V& value) {
  return value != value;  // NOLINT(misc-redundant-expression)
}

// For `a >= 0` and `b > 0`.
template <typename T>
OPS_INLINE constexpr T ceil_div(T a, NonDeduced<T> b) {
  return (a + b - 1) / b;
}

template <typename T>
OPS_INLINE constexpr bool is_finite(T value) {
  return value - value == 0;  // NOLINT(misc-redundant-expression): inf - inf is NaN
}

template <typename To, typename From>
OPS_INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

// The integers in [begin, end).
struct Span {
  int begin;
  int end;

  OPS_INLINE int size() const { return end - begin; }
  OPS_INLINE bool empty() const { return end <= begin; }
  OPS_INLINE bool overlaps(Span other) const { return begin < other.end && other.begin < end; }
};

}  // namespace detection_ops
