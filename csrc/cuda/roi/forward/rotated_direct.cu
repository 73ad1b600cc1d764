// Rotated ROIAlign's forward kernel for any strides. A thread takes a bin for a few channels, and
// works out its samples for itself. Adjacent threads take adjacent bins, so their loads share cache
// lines and their stores to NCHW are coalesced. Bound by L1's rate of scattered loads.
#include "cuda/common/launch.cuh"
#include "cuda/roi/forward/rotated.cuh"

namespace detection_ops::cuda {
namespace {

template <typename T, int kDepth>
__global__ void rotated_direct_kernel(const PlacedLattice* rois,
                                      const __grid_constant__ Pyramid features,
                                      const __grid_constant__ View4d pooled) {
  const int area = pooled.height * pooled.width;
  const int slabs = ceil_div(pooled.channels, kDepth);
  const int64_t index = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  const int64_t k = index / area / slabs;
  if (k >= pooled.count) return;
  const int first_channel = static_cast<int>(index / area % slabs) * kDepth;
  const int depth = pooled.channels - first_channel;
  const int row = static_cast<int>(index % area) / pooled.width;
  const int column = static_cast<int>(index % area) % pooled.width;

  const PlacedLattice roi = rois[k];
  const View4d maps = features.maps[roi.level];
  const T* map = maps.at<T>(roi.image, first_channel);
  const auto bin = pool_clipped<Wide<T>, kDepth>(roi, row, column, [&](bool wanted, int y, int x) {
    const T* pixel = map + maps.offset(0, 0, y, x);
    Vec<T, kDepth> values;
#pragma unroll
    for (int c = 0; c < kDepth; ++c, pixel += maps.stride_c) {
      values.at[c] = load_if<1>(wanted && c < depth, pixel).at[0];
    }
    return values;
  });
  T* to = pooled.at<T>(k, first_channel, row, column);
#pragma unroll
  for (int c = 0; c < kDepth; ++c, to += pooled.stride_c) {
    if (c < depth) *to = narrow<T>(bin.at[c]);
  }
}

template <typename T, int kDepth>
void launch_direct(const RoiProblem& problem, const PlacedLattice* rois, Context& context) {
  const View4d& pooled = problem.pooled;
  const int64_t threads = pooled.count * pooled.area() * ceil_div(pooled.channels, kDepth);
  launch(rotated_direct_kernel<T, kDepth>, context, elementwise_config(threads), rois,
         problem.features, pooled);
}

}  // namespace

void pool_rotated_directly(const RoiProblem& problem, const PlacedLattice* rois, Context& context) {
  visit_floating(problem.dtype, [&](auto value) {
    using T = decltype(value);
    // Channels share the float64 geometry. Masks have only one.
    const auto run = problem.pooled.channels == 1 ? launch_direct<T, 1> : launch_direct<T, 4>;
    run(problem, rois, context);
  });
}

}  // namespace detection_ops::cuda
