// One ROI's argmax, as ROIPool's backward pass reads it.
#pragma once

#include "cpu/kernels.h"
#include "cpu/memory.h"

namespace detection_ops::cpu {

struct Winners {
  Pixels<const int32_t> argmax;
  int64_t to_next_roi;  // in elements, or 0 if that ROI is not worth fetching ahead
  int map_width;
  uint32_t map_area;

  // A block's winners lie a cache line here and there, so this asks for the next ROI's. Asking
  // for all its bins at once would stall.
  OPS_INLINE const int32_t* of_bin(int i, int j, int channels) const {
    const int32_t* pixels = argmax.at(i, j);
    if (to_next_roi != 0) prefetch(pixels + to_next_roi, channels * int64_t{sizeof(int32_t)});
    return pixels;
  }

  // Adds each channel of `bin` to its pixel, if there is one. The map's rows must abut.
  template <typename T, typename Index>
  OPS_INLINE void scatter(const T* bin, const Index* pixels, int64_t stride, int channels,
                          Pixels<T> map) const {
    for (int c = 0; c < channels; ++c) {
      const auto pixel = static_cast<uint32_t>(pixels[c * stride]);
      if (pixel < map_area) map.data[pixel * map.stride_x + c * map.stride_c] += bin[c];
    }
  }
};

}  // namespace detection_ops::cpu
