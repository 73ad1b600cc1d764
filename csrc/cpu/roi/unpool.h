// ROIPool's backward pass for one ROI, in scalars. The SIMD loops fall back on it.
#pragma once

#include "cpu/common/memory.h"
#include "cpu/roi/simd/kernels.h"

namespace detection_ops::cpu {

// Returns a bin's argmax, and prefetches the next ROI's, since a block's is strided. Prefetching
// all its bins at once would stall.
OPS_INLINE const int32_t* fetch(const ArgmaxView& view, int i, int j, int channels) {
  const int32_t* pixels = view.argmax.at(i, j);
  if (view.prefetch_offset != 0) {
    prefetch(pixels + view.prefetch_offset, channels * int64_t{sizeof(int32_t)});
  }
  return pixels;
}

// Adds each channel of `bin` to its pixel, if that is in the band. The band's rows are contiguous.
template <typename T, typename Index>
OPS_INLINE void scatter(const T* bin, int64_t bin_stride, const Index* pixels, int64_t pixel_stride,
                        int channels, const ArgmaxView& view, const HwcView<T>& map) {
  const auto first = static_cast<uint32_t>(view.band.begin * view.map_width);
  const auto area = static_cast<uint32_t>(view.band.size() * view.map_width);
  T* const sums = map.at(view.band.begin, 0);
  for (int c = 0; c < channels; ++c) {
    const uint32_t pixel = static_cast<uint32_t>(pixels[c * pixel_stride]) - first;
    if (pixel < area) sums[pixel * map.stride_x + c * map.stride_c] += bin[c * bin_stride];
  }
}

// All of an ROI's bins.
template <typename T>
OPS_INLINE void unpool_scalar(const HwcView<const T>& bins, const ArgmaxView& view, int height,
                              int width, int channels, const HwcView<T>& map) {
  for (int i = 0; i < height; ++i) {
    for (int j = 0; j < width; ++j) {
      scatter(bins.at(i, j), bins.stride_c, fetch(view, i, j, channels), view.argmax.stride_c,
              channels, view, map);
    }
  }
}

}  // namespace detection_ops::cpu
