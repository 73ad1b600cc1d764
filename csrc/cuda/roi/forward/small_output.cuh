// The forward kernel for many ROIs with small outputs, where filling the tables is most of the
// work.
//
// A block takes as many ROIs as give each thread a line of bins to prepare. Then a thread takes an
// output, and runs both passes by itself. Bound by instruction issue.
#pragma once

#include "cuda/common/division.cuh"
#include "cuda/common/vector.cuh"
#include "cuda/roi/forward/pooler.cuh"

namespace detection_ops::cuda {

template <typename T>
struct alignas(16) SmallPatch {
  StridedAccessor<T, 1> map;
  Columns columns;
  Wide<T> fill;
};

// In shared memory, each ROI has its patch and then its table.
struct SmallPlan {
  int rois;  // in a block
  int roi_bytes;
  FastDivmod by_lines;
  FastDivmod by_width;
  FastDivmod by_height;
  FastDivmod by_channels;
};

template <typename T, typename Pooler>
__global__ void __launch_bounds__(tuning::kSmallThreads)
    small_kernel(const __grid_constant__ RoiBatch batch, const __grid_constant__ Pyramid features,
                 const __grid_constant__ Pooler pooler, const __grid_constant__ SmallPlan plan,
                 const __grid_constant__ View4d pooled) {
  extern __shared__ uint4 shared[];
  const auto patch_of = [&](int slot) {
    return reinterpret_cast<SmallPatch<T>*>(reinterpret_cast<char*>(shared) +
                                            slot * plan.roi_bytes);
  };
  const int first = batch.indices.begin + blockIdx.x * plan.rois;
  const int rois = min(plan.rois, batch.indices.end - first);

  if (const auto [slot, line] = plan.by_lines.divmod(threadIdx.x); slot < rois) {
    SmallPatch<T>* patch = patch_of(slot);
    prepare_roi_with<Wide<T>>(
        line, plan.by_lines.value(), batch, first + slot, features, pooler,
        reinterpret_cast<char*>(patch + 1), [&](const RoiHeader<Wide<T>>& roi) {
          *patch = {{features.maps[roi.level], roi.image}, roi.columns, roi.fill};
        });
  }
  __syncthreads();

  const int outputs = rois * pooled.channels * pooled.height * pooled.width;
  for (int i = threadIdx.x; i < outputs; i += blockDim.x) {
    const auto [strip, column] = plan.by_width.divmod(i);
    const auto [plane, row] = plan.by_height.divmod(strip);
    const auto [slot, channel] = plan.by_channels.divmod(plane);
    const Bin bin = {first + slot, channel, row, column};
    const SmallPatch<T> patch = *patch_of(slot);
    const char* table = reinterpret_cast<const char*>(patch_of(slot) + 1);
    const auto partial_at = [&](int x_index) {
      const int x = pooler.pixel_of(table, patch.columns, x_index);
      return pooler.template vertical_pass<1, tuning::kSmallLoads>(
          table, bin.row, [&](bool wanted, int y) {
            return patch.map.read_if(wanted, patch.map.offset(bin.channel, y, x));
          });
    };
    store_streaming(pooled.at<T>(bin.roi, channel, row, column),
                    narrow_each<T>(pooler.template horizontal_pass<1>(table, patch.columns, bin,
                                                                      partial_at, patch.fill)));
  }
}

template <typename T, typename Pooler>
void pool_small(const RoiProblem& problem, const Pooler& pooler, const PoolerLimits& limits,
                Context& context) {
  const View4d& pooled = problem.pooled;
  const int lines = pooled.height + pooled.width;
  const auto bytes =
      static_cast<int>(sizeof(SmallPatch<T>) + ceil_div(limits.table_bytes, 16) * 16);
  const SmallPlan plan = {min(tuning::kSmallThreads / lines, kMaxSharedBytes / bytes),
                          bytes,
                          FastDivmod(lines),
                          FastDivmod(pooled.width),
                          FastDivmod(pooled.height),
                          FastDivmod(pooled.channels)};
  for_each_batch(problem.rois, [&](const RoiBatch& batch) {
    launch(small_kernel<T, Pooler>, context,
           {ceil_div(batch.indices.size(), plan.rois), 1, tuning::kSmallThreads, plan.rois * bytes},
           batch, problem.features, pooler, plan, pooled);
  });
}

}  // namespace detection_ops::cuda
