// NHWC copies of tensors, so that a warp's loads of adjacent channels coalesce.
#pragma once

#include "cuda/roi/solve.h"

namespace detection_ops::cuda {

// Zero only if every level is NHWC.
inline int64_t pixels_to_transpose(const Pyramid& pyramid) {
  int64_t pixels = 0;
  for (int level = 0; level < pyramid.levels; ++level) {
    const View4d& maps = pyramid.maps[level];
    if (maps.stride_c != 1) pixels += clamp(maps.area() * maps.count, 1, int64_t{1} << 50);
  }
  return pixels;
}

// `from`, with a copy in place of each level that is not NHWC.
Pyramid transpose(const Pyramid& from, DType dtype, Context& context);

}  // namespace detection_ops::cuda
