// The forward kernel for many ROIs with small outputs, where filling the tables is most of the
// work.
//
// A block takes as many ROIs as give each thread a line of bins to prepare. Then a thread takes an
// output, and folds the columns under it by itself. Bound by instructions.
#pragma once

#include "cuda/common/division.cuh"
#include "cuda/common/vector.cuh"
#include "cuda/roi/forward/pooler.cuh"

namespace detection_ops::cuda {

template <typename T>
struct alignas(16) SmallPatch {
  Planes<T, 1> map;
  Columns columns;
  Wide<T> blank;
};

// In shared memory, each ROI has its patch and then its table.
struct SmallPlan {
  int rois;  // in a block
  int roi_bytes;
  Divisor by_lines;
  Divisor by_width;
  Divisor by_height;
  Divisor by_channels;
};

template <typename T, typename Pooler>
__global__ void __launch_bounds__(tuning::kSmallThreads)
    small_kernel(const __grid_constant__ RoiBatch batch, const __grid_constant__ Pyramid features,
                 const __grid_constant__ Pooler pooler, const __grid_constant__ SmallPlan plan,
                 const __grid_constant__ Maps pooled) {
  extern __shared__ uint4 shared[];
  const auto patch_of = [&](int seat) {
    return reinterpret_cast<SmallPatch<T>*>(reinterpret_cast<char*>(shared) +
                                            seat * plan.roi_bytes);
  };
  const int first = batch.indices.begin + blockIdx.x * plan.rois;
  const int rois = lesser(plan.rois, batch.indices.end - first);

  if (const auto [seat, line] = plan.by_lines.divide(threadIdx.x); seat < rois) {
    SmallPatch<T>* patch = patch_of(seat);
    help_prepare_roi<Wide<T>>(line, plan.by_lines.value(), batch, first + seat, features, pooler,
                              reinterpret_cast<char*>(patch + 1),
                              [&](const Roi& roi, const Maps& maps, int width, Wide<T> blank) {
                                *patch = {{maps, roi.image}, pooler.columns(roi, width), blank};
                              });
  }
  __syncthreads();

  const int outputs = rois * pooled.channels * pooled.height * pooled.width;
  for (int i = threadIdx.x; i < outputs; i += blockDim.x) {
    const auto [strip, column] = plan.by_width.divide(i);
    const auto [plane, row] = plan.by_height.divide(strip);
    const auto [seat, channel] = plan.by_channels.divide(plane);
    const Bin bin = {first + seat, channel, row, column};
    const SmallPatch<T> patch = *patch_of(seat);
    const char* table = reinterpret_cast<const char*>(patch_of(seat) + 1);
    const auto cell_at = [&](int slot) {
      const int x = pooler.pixel_of(table, patch.columns, slot);
      return pooler.template down<1, tuning::kSmallLoads>(table, bin.row, [&](bool wanted, int y) {
        return patch.map.read_if(wanted, patch.map.offset(bin.channel, y, x));
      });
    };
    stream_out(
        pooled.at<T>(bin.roi, channel, row, column),
        narrow_each<T>(pooler.template across<1>(table, patch.columns, bin, cell_at, patch.blank)));
  }
}

inline bool suits_pool_small(const Maps& pooled, const PoolerNeeds& needs) {
  return pooled.count >= tuning::kSmallFromRois && pooled.channels < tuning::kPackedFromChannels &&
         pooled.area() * pooled.channels < tuning::kSmallThreads &&
         needs.columns <= pooled.width * tuning::kSmallBinColumns &&
         needs.table_bytes <= kMostSharedBytes / 8;
}

template <typename T, typename Pooler>
void pool_small(const RoiProblem& problem, const Pooler& pooler, const PoolerNeeds& needs,
                Context& context) {
  const Maps& pooled = problem.pooled;
  const int lines = pooled.height + pooled.width;
  const auto bytes = static_cast<int>(sizeof(SmallPatch<T>) + ceil_div(needs.table_bytes, 16) * 16);
  const SmallPlan plan = {lesser(tuning::kSmallThreads / lines, kMostSharedBytes / bytes),
                          bytes,
                          Divisor(lines),
                          Divisor(pooled.width),
                          Divisor(pooled.height),
                          Divisor(pooled.channels)};
  for_each_batch(problem.rois, [&](const RoiBatch& batch) {
    launch(small_kernel<T, Pooler>, context,
           {ceil_div(batch.indices.size(), plan.rois), 1, tuning::kSmallThreads, plan.rois * bytes},
           batch, problem.features, pooler, plan, pooled);
  });
}

}  // namespace detection_ops::cuda
