// Element types, and the conversions between what is stored and what is computed in.
#pragma once

#include <type_traits>

#include "core/base.h"

namespace detection_ops {

enum class DType : uint8_t {
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
  kUInt8,
  kUInt16,
  kUInt32,
  kUInt64,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
};

OPS_INLINE constexpr bool is_floating(DType dtype) {
  return dtype <= DType::kFloat64;
}

// In bytes.
OPS_INLINE constexpr int floating_size(DType dtype) {
  return dtype == DType::kFloat64 ? 8 : dtype == DType::kFloat32 ? 4 : 2;
}

// Integer boxes are compared in float64: exact for areas below 2^52, as the union adds two.
OPS_INLINE bool needs_float64(DType dtype) {
  return dtype == DType::kFloat64 || !is_floating(dtype);
}

struct Float16 {
  uint16_t bits;
};

struct BFloat16 {
  uint16_t bits;
};

// The type in which values stored as T are summed and compared.
template <typename T>
using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;

OPS_INLINE constexpr int wide_size(DType dtype) {
  return max(floating_size(dtype), sizeof(float));
}

// The host's conversions are free of branches, so that loops over them vectorise.
OPS_INLINE uint32_t select_bits(bool condition, uint32_t if_true, uint32_t if_false) {
  const uint32_t mask = 0U - static_cast<uint32_t>(condition);
  return (if_true & mask) | (if_false & ~mask);
}

OPS_INLINE float widen(float value) {
  return value;
}

OPS_INLINE double widen(double value) {
  return value;
}

OPS_INLINE float widen(BFloat16 value) {
  return bit_cast<float>(uint32_t{value.bits} << 16);
}

OPS_INLINE float widen(Float16 value) {
#ifdef __CUDA_ARCH__
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
  return wide;
#else
  constexpr uint32_t kRebias = uint32_t{127 - 15} << 23;
  const int32_t magnitude = value.bits & 0x7fff;
  const uint32_t normal = (static_cast<uint32_t>(magnitude) << 13) + kRebias;
  const auto subnormal = bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  const uint32_t finite = select_bits(magnitude < 0x0400, subnormal, normal);
  const uint32_t sign = (value.bits & 0x8000U) << 16;
  return bit_cast<float>(sign | select_bits(magnitude >= 0x7c00, normal + kRebias, finite));
#endif
}

// Rounds to the nearest T, ties to even.
template <typename T>
OPS_INLINE T narrow(Wide<T> value) {
  return value;
}

template <>
OPS_INLINE BFloat16 narrow<BFloat16>(float value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  BFloat16 result;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
  return result;
#else
  const auto bits = bit_cast<uint32_t>(value);
  const uint32_t rounded = (bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16;
  return {static_cast<uint16_t>(select_bits((bits & 0x7fffffffU) > 0x7f800000U, 0x7fc0, rounded))};
#endif
}

template <>
OPS_INLINE Float16 narrow<Float16>(float value) {
#ifdef __CUDA_ARCH__
  Float16 result;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
  return result;
#else
  constexpr uint32_t kRebias = uint32_t{127 - 15} << 23;
  const auto bits = bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7fffffffU;
  const uint32_t normal = (magnitude - kRebias + 0xfffU + ((magnitude >> 13) & 1U)) >> 13;
  // The last place of 0.5 is 2^-24, the subnormal step, so the addition does the rounding.
  const uint32_t subnormal = bit_cast<uint32_t>(bit_cast<float>(magnitude) + 0.5F) - 0x3f000000U;
  const uint32_t finite = select_bits(magnitude < 0x38800000U, subnormal, normal);
  const uint32_t special = select_bits(magnitude > 0x7f800000U, 0x7e00, 0x7c00);
  const uint32_t sign = (bits >> 16) & 0x8000U;
  return {static_cast<uint16_t>(sign | select_bits(magnitude >= 0x47800000U, special, finite))};
#endif
}

template <typename T>
OPS_INLINE T quiet_nan() {
  return narrow<T>(bit_cast<float>(0x7fc00000U));
}

// Calls `visit` with a value of the floating type that `dtype` names.
template <typename Visit>
void visit_floating(DType dtype, const Visit& visit) {
  switch (dtype) {
    case DType::kFloat16:
      return visit(Float16{});
    case DType::kBFloat16:
      return visit(BFloat16{});
    case DType::kFloat32:
      return visit(float{});
    default:
      return visit(double{});
  }
}

}  // namespace detection_ops
