// The bilinear sampler of both deformable ops. Pixels outside the map count as zeros.
#pragma once

#include <cmath>

#include "core/deform/problems.h"
#include "core/math.h"

namespace detection_ops {

// A position on one axis, between the pixels `low` and `low + 1`. On a pixel, its derivative is
// the one from the right, as in grid_sample and torchvision.
template <typename W>
struct AxisPosition {
  static constexpr int kOutside = -2;

  int low;     // from -1 to the last pixel, or kOutside
  W fraction;  // NaN for a position that is not finite, which is outside
};

// std::floor, but for the sign of a zero. Host compilers do not vectorise that one.
template <typename W>
OPS_INLINE W round_down(W value) {
#ifdef __CUDA_ARCH__
  return std::floor(value);
#else
  // From this size up every value is whole, so adding it rounds.
  constexpr auto kWhole = static_cast<W>(sizeof(W) == sizeof(float) ? 0x1p23 : 0x1p52);
  const W shift = where(max(value, -value) < kWhole, where(value < 0, -kWhole, kWhole), 0);
  const W nearest = (value + shift) - shift;
  return nearest - where(nearest > value, W{1}, 0);
#endif
}

// `origin + offset`, on an axis of `size` pixels. They are not added, so the fraction is as precise
// far from pixel 0 as near it.
template <typename W>
OPS_INLINE AxisPosition<W> locate(int origin, W offset, int size) {
  constexpr auto kLimit = static_cast<W>(int64_t{1} << 31);
  const W whole = round_down(offset);
  const W step = where(max(whole, -whole) < kLimit, whole, -kLimit);
  // A sum that wraps around is still outside, as the padded axis is shorter than 2^31.
  const unsigned low = static_cast<unsigned>(origin) + static_cast<int>(step);
  const bool inside = low + 1 <= static_cast<unsigned>(size);
  return {inside ? static_cast<int>(low) : AxisPosition<W>::kOutside, offset - whole};
}

// Attention's locations have 0 and 1 at the map's outer edges.
template <typename W>
OPS_INLINE AxisPosition<W> locate_normalized(W location, int size) {
  const W position = location * static_cast<W>(size) - W{0.5};
  const AxisPosition<W> found = locate(0, position, size);
  // A finite location is outside, and no more, if the product overflows.
  return {found.low, where(is_nan(found.fraction), location * 0, found.fraction)};
}

// Where a convolution's tap falls with no offset, for the output pixel `output`.
OPS_INLINE int tap_origin(const ConvAxis& axis, int output, int tap) {
  return output * axis.stride - axis.padding + tap * axis.dilation;
}

template <typename W>
OPS_INLINE AxisPosition<W> locate_tap(const ConvAxis& axis, int output, int tap, W offset,
                                      int size) {
  return locate(tap_origin(axis, output, tap), offset, size);
}

template <typename W>
struct SampleGradient {
  W y;  // per pixel moved
  W x;
  W weight;
};

// A weighted sample. Its corners are numbered 2 * dy + dx.
template <typename W>
struct Sample {
  AxisPosition<W> y;
  AxisPosition<W> x;
  W weight;

  // If not, its output is NaN.
  OPS_INLINE bool is_valid() const { return !is_nan(y.fraction + x.fraction); }

  OPS_INLINE bool is_outside() const {
    return y.low == AxisPosition<W>::kOutside || x.low == AxisPosition<W>::kOutside;
  }

  // Only these corners may be read.
  OPS_INLINE bool has_corner(int corner, int height, int width) const {
    const bool has_row = static_cast<unsigned>(y.low + corner / 2) < static_cast<unsigned>(height);
    const bool has_column =
        static_cast<unsigned>(x.low + corner % 2) < static_cast<unsigned>(width);
    return has_row && has_column;
  }

  OPS_INLINE W weight_of(int corner) const {
    return weight * (corner / 2 == 0 ? 1 - y.fraction : y.fraction) *
           (corner % 2 == 0 ? 1 - x.fraction : x.fraction);
  }

  // `dots` are each corner's channels times the output's gradient, or 0 for a corner it lacks.
  OPS_INLINE SampleGradient<W> gradient(const W (&dots)[4]) const {
    const W top = (1 - x.fraction) * dots[0] + x.fraction * dots[1];
    const W bottom = (1 - x.fraction) * dots[2] + x.fraction * dots[3];
    const W slope = (1 - y.fraction) * (dots[1] - dots[0]) + y.fraction * (dots[3] - dots[2]);
    return {weight * (bottom - top), weight * slope, (1 - y.fraction) * top + y.fraction * bottom};
  }
};

}  // namespace detection_ops
