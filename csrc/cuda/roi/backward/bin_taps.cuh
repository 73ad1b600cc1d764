// Each bin's taps on one axis, worked out once for all the tiles and slabs that need them. That
// spares those the float64 geometry.
#pragma once

#include "cuda/common/launch.cuh"
#include "cuda/roi/roi_batch.cuh"

namespace detection_ops::cuda {

template <typename W>
struct alignas(16) BinTaps {
  static constexpr int kPixels = 7;
  static constexpr int kNotStored = -1;

  int first_pixel;     // or kNotStored, for a wider bin or a flipped ROI
  W weights[kPixels];  // zero where there is no tap
};

// A thread for each row and then each column of bins of each ROI.
template <typename W>
__global__ void bin_taps_kernel(const __grid_constant__ RoiBatch batch,
                                const __grid_constant__ Pyramid features, AlignGrid grid,
                                BinTaps<W>* all) {
  const int lines = grid.height + grid.width;
  const int64_t index =
      int64_t{batch.indices.begin} * lines + int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (index >= int64_t{batch.indices.end} * lines) return;
  const Roi roi = batch[static_cast<int>(index / lines)];
  const auto line = static_cast<int>(index % lines);
  const bool vertical = line < grid.height;
  const View4d& maps = features.maps[roi.level];
  BinTaps<W>& taps = all[index];
  taps = {};
  const AlignAxis axis = grid.axis(vertical, roi, vertical ? maps.height : maps.width);
  if (axis.is_flipped() || axis.max_bin_pixels() > BinTaps<W>::kPixels) {
    taps.first_pixel = BinTaps<W>::kNotStored;
    return;
  }
  int first = -1;
  axis.for_each_tap<W>(vertical ? line : line - grid.height, [&](int pixel, W weight) {
    if (first < 0) taps.first_pixel = first = pixel;
    taps.weights[pixel - first] = weight;
  });
}

template <typename W>
const BinTaps<W>* store_bin_taps(const RoiAlignBackward& problem, Context& context) {
  const int64_t lines = problem.grid.height + problem.grid.width;
  auto* taps = context.allocate<BinTaps<W>>(problem.rois.count * lines);
  for_each_batch(problem.rois, [&](const RoiBatch& batch) {
    launch(bin_taps_kernel<W>, context, elementwise_config(batch.indices.size() * lines), batch,
           problem.features, problem.grid, taps);
  });
  return taps;
}

}  // namespace detection_ops::cuda
