// The CUDA twins of ROIAlign and ROIPool.
#pragma once

#include "core/roi/problems.h"
#include "cuda/common/context.h"

namespace detection_ops::cuda {

inline int64_t count_pixels(const Pyramid& pyramid) {
  int64_t pixels = 0;
  for (int level = 0; level < pyramid.levels; ++level) {
    pixels += pyramid.maps[level].count * pyramid.maps[level].area();
  }
  return pixels;
}

void solve(const RoiAlignForward& problem, Context& context);
void solve(const RoiAlignBackward& problem, Context& context);
void solve(const RotatedAlignForward& problem, Context& context);
void solve(const RotatedAlignBackward& problem, Context& context);
void solve(const RoiPoolForward& problem, Context& context);
void solve(const RoiPoolBackward& problem, Context& context);

}  // namespace detection_ops::cuda
