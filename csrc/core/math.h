// Elementary functions that give the same bits on every device. Each C library's and CUDA's own
// differ in the last place, which would reorder close scores. These have no branches, so that host
// loops over them vectorise.
#pragma once

#include "core/dtype.h"

namespace detection_ops {

template <typename T>
using BitsOf = std::conditional_t<sizeof(T) == sizeof(uint64_t), uint64_t, uint32_t>;

// By a bitmask on the host, where a compiler would not speculate the floating-point arms of `?:`.
template <typename T>
OPS_INLINE T where(bool condition, T if_true, NonDeduced<T> if_false) {
#ifdef __CUDA_ARCH__
  return condition ? if_true : if_false;
#else
  using Bits = BitsOf<T>;
  const Bits mask = Bits{0} - static_cast<Bits>(condition);
  return bit_cast<T>((bit_cast<Bits>(if_true) & mask) | (bit_cast<Bits>(if_false) & ~mask));
#endif
}

// The Taylor series of exp from term kTerm to kLast, over its first term, by Horner's rule.
template <int kTerm, int kLast, typename T>
OPS_INLINE T exp_series(T x) {
  if constexpr (kTerm == kLast) {
    return 1;
  } else {
    return 1 + x * static_cast<T>(1.0 / (kTerm + 1)) * exp_series<kTerm + 1, kLast>(x);
  }
}

// exp(-x) for x >= 0, never more than 1. It is 0 where that is nearly subnormal, and for NaN.
template <typename T>
OPS_INLINE T exp_neg(T x) {
  constexpr bool kSingle = sizeof(T) == sizeof(float);
  constexpr int kFractionBits = kSingle ? 23 : 52;
  constexpr int kBias = kSingle ? 127 : 1023;
  // Cody-Waite range reduction: ln 2 in two parts, the first so short that its multiples are exact.
  constexpr auto kLn2High = static_cast<T>(0.693359375);
  constexpr auto kLn2Low = static_cast<T>(-2.1219444005469058e-4);

  const T halvings = x * static_cast<T>(1.4426950408889634) + static_cast<T>(0.5);
  const bool normal = halvings < kBias - 1;
  const auto whole = static_cast<int>(where(normal, halvings, 0));
  const T rest = (static_cast<T>(whole) * kLn2High - x) + static_cast<T>(whole) * kLn2Low;
  const auto scale = bit_cast<T>(static_cast<BitsOf<T>>(kBias - whole) << kFractionBits);
  return where(normal, scale * exp_series<0, (kSingle ? 7 : 13)>(rest), 0);
}

}  // namespace detection_ops
