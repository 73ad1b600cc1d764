#include "cuda/launch.cuh"
#include "cuda/rois.cuh"

namespace detection_ops::cuda {
namespace {

constexpr int kThreads = 128;

// Box tensors travel as kernel arguments, so a list needs neither joining nor a copy to the device.
struct BoxTables {
  static constexpr int kCapacity = 32;

  BoxTable at[kCapacity];
};

// A thread per box, and a row of blocks per tensor.
template <typename Grid>
__global__ void decode_kernel(const __grid_constant__ BoxTables tables,
                              const __grid_constant__ RoiDecoder decoder,
                              const __grid_constant__ Pyramid features, Grid grid, DeviceRois out) {
  const BoxTable& boxes = tables.at[blockIdx.y];
  const int row = blockIdx.x * kThreads + threadIdx.x;
  if (row >= boxes.table.rows) return;
  const int k = boxes.first_roi + row;
  const Roi roi = decoder(boxes, row);
  out.rois[k] = roi;
  if (out.reaches) out.reaches[k] = reach_of(grid, roi, features.maps[roi.level]);
  if (!out.planes) return;
  const int plane = decoder.plane_of(roi);
  out.planes[k] = plane;
  if (out.plane_ranges && roi.status == RoiStatus::kValid) {
    atomicMax(&out.plane_ranges[plane].from_end, out.count - k);
    atomicMax(&out.plane_ranges[plane].end, k + 1);
  }
}

}  // namespace

template <typename Grid>
DeviceRois decode_rois(const RoiProblem& problem, const Grid& grid, RoiDetail detail,
                       Context& context) {
  const RoiSource& source = problem.rois;
  const RoiDecoder& decoder = source.decoder;
  DeviceRois out = {source.count, context.allocate<Roi>(source.count)};
  if (detail >= RoiDetail::kReaches) out.reaches = context.allocate<Reach>(source.count);
  if (detail >= RoiDetail::kPlanes) {
    out.planes = context.allocate<int>(source.count);
    if (source.count > kRoisPerScan) {
      out.plane_ranges = allocate_zeros<PlaneRange>(context, decoder.levels * decoder.images);
    }
  }
  for (size_t first = 0; first < source.tables.size(); first += BoxTables::kCapacity) {
    const auto count = static_cast<int>(lesser(source.tables.size() - first, BoxTables::kCapacity));
    BoxTables tables = {};
    int longest = 0;
    for (int i = 0; i < count; ++i) {
      tables.at[i] = source.tables[first + i];
      longest = greater(longest, tables.at[i].table.rows);
    }
    launch(decode_kernel<Grid>, context, {ceil_div(longest, kThreads), count, kThreads}, tables,
           decoder, problem.features, grid, out);
  }
  return out;
}

template DeviceRois decode_rois(const RoiProblem&, const AlignGrid&, RoiDetail, Context&);
template DeviceRois decode_rois(const RoiProblem&, const PoolGrid&, RoiDetail, Context&);

}  // namespace detection_ops::cuda
