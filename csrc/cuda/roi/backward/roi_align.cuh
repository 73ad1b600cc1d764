// The designs of ROIAlign's backward pass. `grad` is the problem's, or a copy in NHWC.
#pragma once

#include "cuda/roi/backward/schedule.cuh"
#include "cuda/roi/channels.cuh"
#include "cuda/roi/transpose.cuh"
#include "cuda/roi/variants.h"

namespace detection_ops::cuda {

// A warp takes a quad of pixels, and its lanes the channels.
void gather_wide(const RoiAlignBackward& problem, const View4d& grad, Context& context);

// For channels too few to fill a warp, which then takes several quads, or for sparse ROIs.
void gather_narrow(const RoiAlignBackward& problem, const View4d& grad, Context& context);

// By sorting (see sorted_scatter.cuh), for a positive sampling ratio.
void sort_taps(const RoiAlignBackward& problem, Context& context);

inline int64_t max_taps_per_bin(const AlignGrid& grid) {
  return int64_t{4} * grid.sampling_ratio * grid.sampling_ratio;
}

constexpr int kQuadPixels = 4;

// A copy in NHWC takes scratch memory from the splits. Maps of a few tiles need those more.
inline bool may_transpose(const RoiProblem& problem) {
  const View4d& pooled = problem.pooled;
  const int64_t pixels = count_pixels(problem.features);
  return pooled.channels >= tuning::kNhwcMinChannels &&
         (pixels * pooled.channels >= tuning::kTransposeGradMinMapElements ||
          pooled.count * pooled.area() <= pixels);
}

// The pooled gradient, or a copy in NHWC where that pays.
inline View4d gradient_to_gather(const RoiProblem& problem, Context& context) {
  const View4d& grad = problem.pooled;
  const bool transposes =
      grad.stride_c != 1 && may_transpose(problem) &&
      variants::transpose_grad.choose(grad.elements() >= tuning::kTransposeGradMinElements);
  return transposes ? transpose({{grad}, 1}, problem.dtype, context).maps[0] : grad;
}

// Whether to load `width` channels at a time, with 32-bit offsets.
template <typename T>
bool choose_vectors(const View4d& grad, int width, bool preferred) {
  return is_vectorizable<T>(grad, width) &&
         grad.offset(grad.count, 0, grad.height, grad.width) / width <= UINT32_MAX &&
         variants::backward_vectors.choose(preferred);
}

}  // namespace detection_ops::cuda
