// Sine and cosine of any finite angle, to about 2^-52, with the same bits on every device.
#pragma once

#include <cmath>

#include "core/base.h"

namespace detection_ops {

constexpr double kPi = 3.14159265358979323846;
constexpr double kRadiansPerDegree = kPi / 180;

struct SinCos {
  double sin;
  double cos;
};

// The Taylor series of cos (kTerm even) or sin (odd) from term kTerm on, over its first term, by
// Horner's rule. For |x| <= pi / 4.
template <int kTerm>
OPS_INLINE double trig_series(double x_squared) {
  if constexpr (kTerm >= 16) {
    return 1;
  } else {
    return 1 - x_squared * (1.0 / ((kTerm + 1) * (kTerm + 2))) * trig_series<kTerm + 2>(x_squared);
  }
}

// Of `quarter_turns * pi / 2 + x`, for |x| <= pi / 4.
OPS_INLINE SinCos sincos_reduced(int quarter_turns, double x) {
  const double sin = x * trig_series<1>(x * x);
  const double cos = trig_series<0>(x * x);
  const SinCos turned = (quarter_turns & 1) != 0 ? SinCos{cos, -sin} : SinCos{sin, cos};
  const double sign = 1 - (quarter_turns & 2);
  return {sign * turned.sin, sign * turned.cos};
}

// For |x| < 2^31.
OPS_INLINE int round_to_int(double x) {
  return static_cast<int>(x + copysign(0.5, x));
}

// The range reduction is exact, so multiples of 90 give exactly 0 and 1.
OPS_INLINE SinCos sincos_degrees(double degrees) {
  if (fabs(degrees) > 0x1p30) degrees = fmod(degrees, 360.0);
  const int quarter_turns = round_to_int(degrees * (1.0 / 90));
  return sincos_reduced(quarter_turns, (degrees - quarter_turns * 90.0) * kRadiansPerDegree);
}

// Payne-Hanek range reduction: the angle modulo a turn, in 2^-64 of one. For |radians| >= 1.
OPS_INLINE uint64_t fraction_of_turn(double radians) {
  // 1 / (2 pi), with the binary point after the first word.
  static constexpr uint64_t kTurnsPerRadian[] = {
      0x0000000000000000, 0x28be60db9391054a, 0x7f09d5f47d4d3770, 0x36d8a5664f10e410,
      0x7f9458eaf7aef158, 0x6dc91b8e909374b8, 0x01924bba82746487, 0x3f877ac72c4a69cf,
      0xba208d7d4baed121, 0x3a671c09ad17df90, 0x4e64758e60d4ce7d, 0x272117e2ef7e4a0e,
      0xc7fe25fff7816603, 0xfbcbc462d6829b47, 0xdb4d9fb3c9f2c26d, 0xd3d18fd9a797fa8b,
      0x5d49eeb1faf97c5e, 0xcf41ce7de294a4ba, 0x9afed7ec47e35742};
  const auto word_from = [](int bit) {
    const uint64_t* words = kTurnsPerRadian + bit / 64;
    return words[0] << bit % 64 | words[1] >> 1 >> (63 - bit % 64);
  };
  // The angle is mantissa * 2^exponent, so the table's earlier bits add only whole turns.
  const auto bits = bit_cast<uint64_t>(fabs(radians));
  const uint64_t mantissa = bits % (uint64_t{1} << 52) | uint64_t{1} << 52;
  const int exponent = static_cast<int>(bits >> 52) - 1075;
  const double carry =
      static_cast<double>(mantissa) * static_cast<double>(word_from(exponent + 128)) * 0x1p-64;
  const uint64_t fraction = mantissa * word_from(exponent + 64) + static_cast<uint64_t>(carry);
  return radians < 0 ? 0 - fraction : fraction;
}

OPS_INLINE SinCos sincos_radians(double radians) {
  if (fabs(radians) > 0x1p20) {
    const uint64_t fraction = fraction_of_turn(radians);
    const uint64_t quarter_turns = (fraction + (uint64_t{1} << 61)) >> 62;
    const auto rest = static_cast<int64_t>(fraction - (quarter_turns << 62));
    return sincos_reduced(static_cast<int>(quarter_turns),
                          static_cast<double>(rest) * (kPi * 0x1p-63));
  }
  // Cody-Waite range reduction: pi / 2 in two parts, the first so short that its multiples are
  // exact.
  const int quarter_turns = round_to_int(radians * (2 / kPi));
  return sincos_reduced(quarter_turns, (radians - quarter_turns * 0x1.921fb544p0) -
                                           quarter_turns * 0x1.0b4611a626331p-34);
}

}  // namespace detection_ops
