// The forward pass of the upright ROI ops: picks the kernel that suits the maps.
#pragma once

#include "cuda/roi/forward/direct.cuh"
#include "cuda/roi/forward/nchw.cuh"
#include "cuda/roi/forward/nhwc.cuh"
#include "cuda/roi/forward/small_output.cuh"
#include "cuda/roi/transpose.cuh"
#include "cuda/roi/variants.h"

namespace detection_ops::cuda {

// Whether there are so many ROIs on so few pixels that their bins are likely to be small.
inline bool is_crowded(const RoiProblem& problem) {
  const View4d& pooled = problem.pooled;
  return pooled.count >= tuning::kSmallMinRois &&
         count_pixels(problem.features) <=
             pooled.count * pooled.area() / tuning::kCrowdedMinBinsPerPixel;
}

// For ROIs with so few outputs that a block for each would be wasted. Returns whether it ran.
template <typename T, typename Pooler>
bool try_small_outputs(const RoiProblem& problem, const Pooler& pooler, const PoolerLimits& limits,
                       Context& context) {
  const View4d& pooled = problem.pooled;
  const int64_t outputs = pooled.area() * pooled.channels;
  if (outputs >= tuning::kSmallThreads) return false;
  // A thread walks a whole bin, so those had better be small.
  const bool small_bins =
      limits.columns <= pooled.width * tuning::kSmallMaxBinColumns || is_crowded(problem);
  const bool many = pooled.count >= tuning::kSmallMinRois;
  if (limits.table_bytes <= kMaxSharedBytes / 8 &&
      variants::small_output.choose(many && small_bins &&
                                    pooled.channels <= tuning::kSmallMaxChannels)) {
    pool_small<T>(problem, pooler, limits, context);
    return true;
  }
  const bool many_bins = count_pixels(problem.features) / tuning::kDirectMaxPixelsPerBin <=
                         pooled.count * pooled.area();
  // One ROI over a whole map must not outlast all the others by too much.
  const bool bounded = problem.features.maps[0].area() / pooled.area() <=
                       min(int64_t{pooled.count} * tuning::kDirectMaxBinPixelsPerRoi, 1 << 30);
  const bool tiny =
      outputs <= tuning::kDirectMaxOutputs && pooled.channels < tuning::kNhwcMinChannels;
  if (!variants::direct.choose(pooled.count >= tuning::kDirectMinRois && tiny && many_bins &&
                               bounded)) {
    return false;
  }
  pool_directly<T>(problem, pooler, context);
  return true;
}

// NCHW maps with at most `max_pixels_per_roi` are read so often that a transpose to NHWC pays.
template <typename T, typename Pooler>
void run_forward(const RoiProblem& problem, const Pooler& pooler, int max_pixels_per_roi,
                 Context& context) {
  const View4d& pooled = problem.pooled;
  PoolerLimits limits = {};
  for (int level = 0; level < problem.features.levels; ++level) {
    const PoolerLimits own = pooler.limits(problem.features.maps[level]);
    limits = {max(limits.table_bytes, own.table_bytes), max(limits.columns, own.columns)};
  }
  if (try_small_outputs<T>(problem, pooler, limits, context)) return;
  if (can_pool_nhwc(pooled, limits)) {
    // With few channels, its lanes go across the bins instead.
    const bool suits = suits_pool_nhwc(pooled) ||
                       (is_crowded(problem) && pooled.area() >= tuning::kNhwcNarrowMinBins);
    const int64_t nchw_pixels = pixels_to_transpose(problem.features);
    if (nchw_pixels == 0 && variants::nhwc.choose(suits)) {
      return pool_nhwc<T>(problem, problem.features, pooler, limits, context);
    }
    const bool reread = pooled.elements() >= tuning::kTransposeFeaturesMinOutputs &&
                        nchw_pixels <= int64_t{max_pixels_per_roi} * problem.rois.count;
    if (nchw_pixels > 0 && variants::transpose_features.choose(suits && reread)) {
      const Pyramid features = transpose(problem.features, problem.dtype, context);
      return pool_nhwc<T>(problem, features, pooler, limits, context);
    }
  }
  pool_nchw<T>(problem, pooler, limits, context);
}

}  // namespace detection_ops::cuda
