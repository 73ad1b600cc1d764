// The forward pass of both ROI ops: picks the kernel that suits the maps.
#pragma once

#include "cuda/roi/forward/nchw.cuh"
#include "cuda/roi/forward/nhwc.cuh"
#include "cuda/roi/forward/small_output.cuh"
#include "cuda/roi/transpose.cuh"

namespace detection_ops::cuda {

// NCHW maps with at most `crowded_pixels` for each ROI are read so often that a copy pays.
template <typename T, typename Pooler>
void run_forward(const RoiProblem& problem, const Pooler& pooler, int crowded_pixels,
                 Context& context) {
  PoolerNeeds needs = {};
  int64_t planar_pixels = 0;
  for (int level = 0; level < problem.features.levels; ++level) {
    const Maps& maps = problem.features.maps[level];
    const PoolerNeeds own = pooler.needs(maps);
    needs = {greater(needs.table_bytes, own.table_bytes), greater(needs.columns, own.columns)};
    if (maps.stride_c != 1) planar_pixels += clamped(maps.area() * maps.count, 1, int64_t{1} << 50);
  }
  if (suits_pool_small(problem.pooled, needs)) {
    return pool_small<T>(problem, pooler, needs, context);
  }
  const bool copying = planar_pixels > 0 &&
                       problem.pooled.elements() >= tuning::kTransposeFeaturesFrom &&
                       planar_pixels <= int64_t{crowded_pixels} * problem.rois.count;
  if (!can_pool_packed(problem.pooled, needs) || (planar_pixels > 0 && !copying)) {
    return pool_planar<T>(problem, pooler, needs, context);
  }
  pool_packed<T>(problem,
                 copying ? transpose(problem.features, problem.dtype, context) : problem.features,
                 pooler, needs, context);
}

}  // namespace detection_ops::cuda
