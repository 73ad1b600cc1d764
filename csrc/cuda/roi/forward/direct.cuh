// The forward kernel for many ROIs with small outputs, on maps so large that an ROI's table or a
// bin may be too. A thread takes an output, and works out its bin for itself. Bound by instruction
// issue.
#pragma once

#include "cuda/roi/forward/pooler.cuh"

namespace detection_ops::cuda {

template <typename T, typename Pooler>
__global__ void direct_kernel(const __grid_constant__ RoiBatch batch,
                              const __grid_constant__ Pyramid features,
                              const __grid_constant__ Pooler pooler,
                              const __grid_constant__ View4d pooled) {
  const int area = pooled.height * pooled.width;
  const int outputs = area * pooled.channels;
  // Threads past the last output repeat it, so that warps stay whole.
  const int64_t index = min(int64_t{blockIdx.x} * blockDim.x + threadIdx.x,
                            int64_t{batch.indices.size()} * outputs - 1);
  const auto within = static_cast<int>(index % outputs);
  const Bin bin = {batch.indices.begin + static_cast<int>(index / outputs), within / area,
                   within % area / pooled.width, within % pooled.width};
  const Roi roi = batch[bin.roi];
  View4d maps = features.maps[roi.level];
  Wide<T> fill = 0;
  if (roi.status != RoiStatus::kValid) {
    maps.height = maps.width = 0;  // so every bin is empty
    fill = fill_value_for<Wide<T>>(roi.status);
  }
  *pooled.at<T>(bin.roi, bin.channel, bin.row, bin.column) =
      narrow<T>(pooler.template pool_directly<T>(roi, maps, bin, fill));
}

template <typename T, typename Pooler>
void pool_directly(const RoiProblem& problem, const Pooler& pooler, Context& context) {
  const View4d& pooled = problem.pooled;
  for_each_batch(problem.rois, [&](const RoiBatch& batch) {
    launch(direct_kernel<T, Pooler>, context,
           elementwise_config(batch.indices.size() * pooled.area() * pooled.channels), batch,
           problem.features, pooler, pooled);
  });
}

}  // namespace detection_ops::cuda
