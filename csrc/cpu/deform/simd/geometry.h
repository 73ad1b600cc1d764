// The sampler, over a tile. Its maths has no branches, so the compiler vectorises these loops.
// Interleaved arrays come as restricted pointers, or Clang takes them to overlap the others.
#pragma once

#include "core/deform/sampler.h"
#include "cpu/deform/simd/kernels.h"
#include "cpu/simd/vector.h"

namespace detection_ops::cpu {
namespace {

template <typename W>
OPS_INLINE Sample<W> sample_at(const Samples<W>& s, int64_t i) {
  return {{s.low_y[i], s.fraction_y[i]}, {s.low_x[i], s.fraction_x[i]}, s.weight[i]};
}

template <bool kNormalized, typename W>
void find_positions(Samples<W>& s, const W* __restrict coordinates) {
  for (int64_t i = 0, count = s.count; i < count; ++i) {
    const W first = coordinates[2 * i], second = coordinates[2 * i + 1];
    const AxisPosition<W> y = kNormalized ? locate_normalized(second, s.height[i])
                                          : locate(s.origin_y[i], first, s.height[i]);
    const AxisPosition<W> x = kNormalized ? locate_normalized(first, s.width[i])
                                          : locate(s.origin_x[i], second, s.width[i]);
    s.low_y[i] = y.low;
    s.low_x[i] = x.low;
    s.fraction_y[i] = y.fraction;
    s.fraction_x[i] = x.fraction;
  }
}

template <typename W>
void find_corners(Samples<W>& s) {
  for (int i = 0, count = s.count; i < count; ++i) {
    const Sample<W> sample = sample_at(s, i);
    const int height = s.height[i], width = s.width[i];
    // Unsigned, since corners outside the largest maps overflow.
    const unsigned first = s.first_pixel[i] + static_cast<unsigned>(width) * sample.y.low;
    const W lacking = where(sample.is_valid(), W{0}, quiet_nan<W>());
    OPS_UNROLL
    for (int k = 0; k < 4; ++k) {
      const bool inside = sample.has_corner(k, height, width);
      const unsigned pixel = first + (k / 2 == 0 ? 0 : width) + sample.x.low + k % 2;
      s.corner_pixel[k][i] = static_cast<int>(select_bits(inside, pixel, ~0U));
      s.corner_weight[k][i] = where(inside, sample.weight_of(k), lacking);
    }
  }
}

template <typename W>
void find_addresses(Samples<W>& s, const SampledMap& map) {
  const int64_t size = floating_size(map.dtype);
  const int64_t stride = map.pixel_stride * size, gap = map.row_gap * size;
  const char* const data = static_cast<const char*>(map.data);
  const char* const zeros = s.zeros;
  const auto find = [&](auto offset_of) OPS_INLINE_LAMBDA {
    for (int k = 0, count = s.count; k < 4; ++k) {
      for (int i = 0; i < count; ++i) {
        const int pixel = s.corner_pixel[k][i];
        s.corner_data[k][i] = pixel < 0 ? zeros : data + offset_of(pixel, s.low_y[i] + k / 2);
      }
    }
  };
  if (gap == 0 && stride <= UINT32_MAX) {
    // Vectors have a product of two 32-bit numbers, but before AVX-512 none of 64-bit ones.
    const auto narrow_stride = static_cast<uint32_t>(stride);
    find([&](uint32_t pixel, int /*y*/) { return uint64_t{pixel} * narrow_stride; });
  } else {
    find([&](int pixel, int y) { return pixel * stride + y * gap; });
  }
}

template <typename W>
void locate_samples(Samples<W>& s, const SampledMap& map) {
  s.normalized ? find_positions<true>(s, s.coordinates) : find_positions<false>(s, s.coordinates);
  find_corners(s);
  find_addresses(s, map);
  s.map_dtype = map.dtype;
}

template <bool kNormalized, typename W>
void find_gradients(Samples<W>& s, const W* __restrict dots, W* __restrict grad_coordinates) {
  for (int64_t i = 0, count = s.count; i < count; ++i) {
    const Sample<W> sample = sample_at(s, i);
    // Zeros times an infinite gradient made NaN.
    const auto dot = [&](int k) { return where(s.corner_pixel[k][i] >= 0, dots[4 * i + k], 0); };
    const SampleGradient<W> gradient = sample.gradient({dot(0), dot(1), dot(2), dot(3)});
    const W outside = where(sample.is_valid(), W{0}, quiet_nan<W>());
    const W first = kNormalized ? gradient.x * static_cast<W>(s.width[i]) : gradient.y;
    const W second = kNormalized ? gradient.y * static_cast<W>(s.height[i]) : gradient.x;
    grad_coordinates[2 * i] = where(sample.is_outside(), outside, first);
    grad_coordinates[2 * i + 1] = where(sample.is_outside(), outside, second);
    s.grad_weight[i] = where(sample.is_outside(), outside, gradient.weight);
  }
}

template <typename W>
int list_taps(const Samples<W>& s, Tap<W>* __restrict taps) {
  Tap<W>* next = taps;
  const int count = s.count, per_output = s.per_output;
  for (int i = 0, output = 0; i < count; ++output) {
    for (const int end = i + per_output; i < end; ++i) {
      OPS_UNROLL
      for (int k = 0; k < 4; ++k) {
        const int pixel = s.corner_pixel[k][i];
        *next = {pixel, output, s.corner_weight[k][i]};
        next += pixel >= 0;  // a branch would often be mispredicted on small maps
      }
    }
  }
  return static_cast<int>(next - taps);
}

}  // namespace
}  // namespace detection_ops::cpu
