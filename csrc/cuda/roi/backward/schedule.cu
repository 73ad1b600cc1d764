#include "cuda/common/block.cuh"
#include "cuda/common/launch.cuh"
#include "cuda/common/workspace.h"
#include "cuda/roi/backward/schedule.cuh"
#include "cuda/roi/backward/work_list.cuh"
#include "cuda/roi/roi_batch.cuh"
#include "cuda/roi/transpose.cuh"
#include "cuda/roi/variants.h"

namespace detection_ops::cuda {
namespace {

constexpr int kThreads = kScheduleThreads;
// Their costs must fit in shared memory. With more, one tile is too small a share of the work to
// matter.
constexpr int kMaxScheduledTiles = 10240;

// Where several blocks merge their difference arrays (see add_cost_deltas). It starts at zero.
struct GlobalDeltas {
  int* deltas;
  int* rois;  // how many have been merged
};

// Warp-collective, with one pair of atomics for each distinct plane.
__device__ __forceinline__ void widen_range(const DecodedRois& rois, int k, int plane) {
  const unsigned alike = __match_any_sync(kFullMask, plane);
  if (plane != kNoPlane && lane_id() == lowest_bit(alike)) {
    atomicMax(&rois.plane_ranges[plane].from_end, rois.count - k);
    atomicMax(&rois.plane_ranges[plane].end, k - lane_id() + highest_bit(alike) + 1);
  }
}

// Adds this block's deltas, for `own` of `all` the ROIs. The last block to do so gets true, and the
// total.
__device__ __forceinline__ bool merge_deltas(const GlobalDeltas& global, int own, int all,
                                             int* deltas, int tiles) {
  for (int tile = threadIdx.x; tile < tiles; tile += kThreads) {
    if (deltas[tile] != 0) atomicAdd(&global.deltas[tile], deltas[tile]);
  }
  if (!is_last_block(global.rois, own, all)) return false;
  for (int tile = threadIdx.x; tile < tiles; tile += kThreads) {
    deltas[tile] = __ldcg(&global.deltas[tile]);
  }
  __syncthreads();
  return true;
}

// A thread decodes an ROI. If there is to be a work list, the last block then builds it. Bound by
// latency.
template <typename Grid>
__global__ void __launch_bounds__(kThreads, 1)
    schedule_kernel(const __grid_constant__ RoiBatch batch, Grid grid,
                    const __grid_constant__ Schedule schedule, DecodedRois rois,
                    GlobalDeltas global) {
  __shared__ int deltas[kMaxScheduledTiles + 1];
  const int tiles = schedule.work_list ? static_cast<int>(schedule.tiles.count()) : 0;
  const int first = batch.indices.begin + blockIdx.x * kThreads;
  const int own = min(batch.indices.end - first, kThreads);
  const bool alone = own == rois.count;
  block_zero(deltas, tiles + 1);
  if (alone && rois.plane_ranges) block_zero(rois.plane_ranges, batch.decoder.planes());
  __syncthreads();

  const int k = first + threadIdx.x;
  int plane = kNoPlane;
  if (threadIdx.x < own) {
    const Roi roi = batch[k];
    const Footprint footprint = footprint_of(grid, roi, schedule.tiles.gradients().maps[roi.level]);
    if (roi.status == RoiStatus::kValid) plane = batch.decoder.plane_of(roi);
    rois.rois[k] = roi;
    rois.footprints[k] = footprint;
    rois.planes[k] = plane;
    if (schedule.work_list)
      add_cost_deltas(schedule.tiles, roi, footprint, grid.height * grid.width, deltas);
  }
  if (rois.plane_ranges) widen_range(rois, k, plane);
  if (!schedule.work_list) return;
  __syncthreads();
  if (alone || merge_deltas(global, own, rois.count, deltas, tiles)) {
    build_work_list(schedule, deltas);
  }
}

// Scratch memory may be as large as the maps and the pooled tensor together, but a transposed copy
// may take the latter's part. An eighth is left for the other arrays.
int count_partials(const RoiProblem& problem) {
  const View4d& pooled = problem.pooled;
  int64_t pixels = may_transpose(pooled) ? 0 : pooled.count * pooled.area();
  for (int level = 0; level < problem.features.levels; ++level) {
    pixels += problem.features.maps[level].count * problem.features.maps[level].area();
  }
  const int64_t cost =
      pooled.count * (pooled.area() + tuning::kTypicalTilesPerRoi * tuning::kPerRoiOverheadBins);
  const int64_t wanted = min(cost / tuning::kMinSplitTileCost, tuning::kMaxPartials);
  return static_cast<int>(min((pixels - pixels / 8) / kTilePixels, wanted));
}

}  // namespace

template <typename Grid>
DecodedRois decode_and_schedule(const RoiProblem& problem, const Grid& grid, Schedule& schedule,
                                Context& context) {
  const RoiSource& source = problem.rois;
  const View4d& pooled = problem.pooled;
  const int64_t tiles = schedule.tiles.count();
  const bool scheduled = worth_scheduling(problem) && tiles > 0 && tiles <= kMaxScheduledTiles &&
                         pooled.area() + tuning::kPerRoiOverheadBins <= kMaxTileCost / source.count;

  DecodedRois rois = {source.count};
  GlobalDeltas global = {};
  Workspace workspace;
  if (scheduled || source.count > kRoisPerScan) {
    workspace.add(rois.plane_ranges, source.decoder.planes());
  }
  // A single block needs no global deltas, and clears the ranges itself.
  const bool several = source.count > kThreads || source.tables.size() > RoiBatch::kCapacity;
  if (scheduled && several) {
    workspace.add(global.deltas, tiles);
    workspace.add(global.rois, 1);
  }
  const int64_t zeroed_bytes = several ? workspace.bytes() : 0;
  workspace.add(rois.rois, source.count);
  workspace.add(rois.footprints, source.count);
  workspace.add(rois.planes, source.count);
  if (variants::work_list.record(scheduled)) {
    const int room = count_partials(problem);
    schedule.partials.count = room > 1 && variants::splits.choose(true) ? room : 0;
    const int64_t partials = schedule.partials.count;
    const int sum_bytes = problem.dtype == DType::kFloat64 ? sizeof(double) : sizeof(float);
    workspace.add(schedule.partials.sums, partials * kTilePixels * pooled.channels * sum_bytes);
    workspace.add(schedule.partials.arrivals, partials * schedule.by_slabs.value());
    workspace.add(schedule.work_list, schedule.max_work_items());
  }
  memset_zero(workspace.allocate(context), zeroed_bytes, context);

  for_each_batch(source, [&](const RoiBatch& batch) {
    launch(schedule_kernel<Grid>, context, {ceil_div(batch.indices.size(), kThreads), 1, kThreads},
           batch, grid, schedule, rois, global);
  });
  return rois;
}

template DecodedRois decode_and_schedule(const RoiProblem&, const AlignGrid&, Schedule&, Context&);
template DecodedRois decode_and_schedule(const RoiProblem&, const PoolGrid&, Schedule&, Context&);

}  // namespace detection_ops::cuda
