#include "cuda/launch.cuh"
#include "cuda/rois.cuh"

namespace detection_ops::cuda {
namespace {

template <typename Grid>
__global__ void decode_kernel(const __grid_constant__ RoiBatch batch,
                              const __grid_constant__ Pyramid features, Grid grid,
                              DecodedRois out) {
  const int k = batch.indices.begin + blockIdx.x * blockDim.x + threadIdx.x;
  if (k >= batch.indices.end) return;
  const Roi roi = batch[k];
  const int plane = batch.decoder.plane_of(roi);
  out.rois[k] = roi;
  out.reaches[k] = reach_of(grid, roi, features.maps[roi.level]);
  out.planes[k] = plane;
  if (out.plane_ranges && roi.status == RoiStatus::kValid) {
    atomicMax(&out.plane_ranges[plane].from_end, out.count - k);
    atomicMax(&out.plane_ranges[plane].end, k + 1);
  }
}

}  // namespace

template <typename Grid>
DecodedRois decode_rois(const RoiProblem& problem, const Grid& grid, Context& context) {
  const RoiSource& source = problem.rois;
  const int count = source.count;
  const int planes = source.decoder.levels * source.decoder.images;
  const DecodedRois out = {
      count, context.allocate<Roi>(count), context.allocate<Reach>(count),
      context.allocate<int>(count),
      count > kRoisPerScan ? allocate_zeros<PlaneRange>(context, planes) : nullptr};
  for_each_batch(source, [&](const RoiBatch& batch) {
    launch(decode_kernel<Grid>, context, a_thread_each(batch.indices.size()), batch,
           problem.features, grid, out);
  });
  return out;
}

template DecodedRois decode_rois(const RoiProblem&, const AlignGrid&, Context&);
template DecodedRois decode_rois(const RoiProblem&, const PoolGrid&, Context&);

}  // namespace detection_ops::cuda
