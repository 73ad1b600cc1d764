// Rotated ROIAlign's forward pass: decodes the ROIs, and picks the kernel that suits the maps.
#include "cuda/common/launch.cuh"
#include "cuda/roi/forward/rotated.cuh"
#include "cuda/roi/roi_batch.cuh"
#include "cuda/roi/transpose.cuh"
#include "cuda/roi/tuning.h"
#include "cuda/roi/variants.h"

namespace detection_ops::cuda {
namespace {

// A thread takes an ROI.
__global__ void lattice_kernel(const __grid_constant__ RoiBatch batch, RotatedGrid grid,
                               const __grid_constant__ Pyramid features, PlacedLattice* to) {
  const int k = batch.indices.begin + blockIdx.x * blockDim.x + threadIdx.x;
  if (k >= batch.indices.end) return;
  const auto roi = batch.at<RotatedRoi>(k);
  to[k] = {{grid, roi, features.maps[roi.level]}, roi.image, roi.level, roi.status};
}

const PlacedLattice* place_lattices(const RotatedAlignForward& problem, Context& context) {
  auto* rois = context.allocate<PlacedLattice>(problem.rois.count);
  for_each_batch(problem.rois, [&](const RoiBatch& batch) {
    launch(lattice_kernel, context, elementwise_config(batch.indices.size()), batch, problem.grid,
           problem.features, rois);
  });
  return rois;
}

}  // namespace

void solve(const RotatedAlignForward& problem, Context& context) {
  const PlacedLattice* rois = place_lattices(problem, context);
  const View4d& pooled = problem.pooled;
  const bool suits = pooled.channels >= tuning::kNhwcMinChannels &&
                     pooled.area() * pooled.channels >= tuning::kRotatedNhwcMinOutputs;
  const int64_t nchw_pixels = pixels_to_transpose(problem.features);
  if (nchw_pixels == 0 && variants::nhwc.choose(suits)) {
    return pool_rotated_nhwc(problem, problem.features, rois, context);
  }
  const bool reread =
      pooled.elements() >= tuning::kRotatedTransposeMinOutputs &&
      nchw_pixels / tuning::kRotatedTransposeMaxPixelsPerBin <= pooled.count * pooled.area();
  if (nchw_pixels > 0 && variants::transpose_features.choose(suits && reread)) {
    const Pyramid features = transpose(problem.features, problem.dtype, context);
    return pool_rotated_nhwc(problem, features, rois, context);
  }
  pool_rotated_directly(problem, rois, context);
}

}  // namespace detection_ops::cuda
