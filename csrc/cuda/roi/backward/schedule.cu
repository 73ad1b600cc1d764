#include "cuda/common/block.cuh"
#include "cuda/common/launch.cuh"
#include "cuda/common/workspace.h"
#include "cuda/roi/backward/schedule.cuh"
#include "cuda/roi/backward/work_list.cuh"
#include "cuda/roi/roi_batch.cuh"
#include "cuda/roi/transpose.cuh"

namespace detection_ops::cuda {
namespace {

constexpr int kThreads = kTurnThreads;
// Their loads must fit in shared memory. With more, one tile is too small a share of the work to
// matter.
constexpr int kMostOrderedTiles = 10240;

// Where blocks pool their marks (see mark_load), if there is more than one. It starts at zero.
struct Tally {
  int* marks;
  int* rois;  // how many the marks stand for
};

// The whole warp calls this together.
__device__ __forceinline__ void widen_range(const DecodedRois& rois, int k, int plane) {
  const unsigned alike = __match_any_sync(kWholeWarp, plane);
  if (plane != kNoPlane && lane_index() == first_bit(alike)) {
    atomicMax(&rois.plane_ranges[plane].from_end, rois.count - k);
    atomicMax(&rois.plane_ranges[plane].end, k - lane_index() + last_bit(alike) + 1);
  }
}

// Adds this block's marks, for `own` of `all` the ROIs. The last block to do so gets true, and the
// marks of all.
__device__ __forceinline__ bool join_tally(const Tally& tally, int own, int all, int* marks,
                                           int tiles) {
  for (int tile = threadIdx.x; tile < tiles; tile += kThreads) {
    if (marks[tile] != 0) atomicAdd(&tally.marks[tile], marks[tile]);
  }
  if (!arrives_last(tally.rois, own, all)) return false;
  for (int tile = threadIdx.x; tile < tiles; tile += kThreads) {
    marks[tile] = __ldcg(&tally.marks[tile]);
  }
  __syncthreads();
  return true;
}

// A thread decodes an ROI. If there are to be turns, the last block then deals them. Bound by
// latency.
template <typename Grid>
__global__ void __launch_bounds__(kThreads, 1)
    schedule_kernel(const __grid_constant__ RoiBatch batch, Grid grid,
                    const __grid_constant__ Schedule schedule, DecodedRois rois, Tally tally) {
  __shared__ int marks[kMostOrderedTiles + 1];
  const int tiles = schedule.turns ? static_cast<int>(schedule.tiles.count()) : 0;
  const int first = batch.indices.begin + blockIdx.x * kThreads;
  const int own = lesser(batch.indices.end - first, kThreads);
  const bool alone = own == rois.count;
  clear_with_block(marks, tiles + 1);
  if (alone && rois.plane_ranges) clear_with_block(rois.plane_ranges, batch.decoder.planes());
  __syncthreads();

  const int k = first + threadIdx.x;
  int plane = kNoPlane;
  if (threadIdx.x < own) {
    const Roi roi = batch[k];
    const Reach reach = reach_of(grid, roi, schedule.tiles.gradients().maps[roi.level]);
    if (roi.status == RoiStatus::kValid) plane = batch.decoder.plane_of(roi);
    rois.rois[k] = roi;
    rois.reaches[k] = reach;
    rois.planes[k] = plane;
    if (schedule.turns) mark_load(schedule.tiles, roi, reach, grid.height * grid.width, marks);
  }
  if (rois.plane_ranges) widen_range(rois, k, plane);
  if (!schedule.turns) return;
  __syncthreads();
  if (alone || join_tally(tally, own, rois.count, marks, tiles)) {
    deal_turns(schedule, marks);
  }
}

// Scratch memory may be as large as the maps and the pooled tensor together, but a transposed copy
// may take the latter's part. An eighth is left for the other arrays.
int count_slots(const RoiProblem& problem) {
  const Maps& pooled = problem.pooled;
  int64_t pixels = may_transpose(pooled) ? 0 : pooled.count * pooled.area();
  for (int level = 0; level < problem.features.levels; ++level) {
    pixels += problem.features.maps[level].count * problem.features.maps[level].area();
  }
  const int64_t load =
      pooled.count * (pooled.area() + tuning::kUsualVisits * tuning::kBinsLikeAVisit);
  const int64_t wanted = lesser(load / tuning::kLeastTeamLoad, tuning::kMostSlots);
  return static_cast<int>(lesser((pixels - pixels / 8) / kTilePixels, wanted));
}

}  // namespace

template <typename Grid>
DecodedRois decode_and_order(const RoiProblem& problem, const Grid& grid, Schedule& schedule,
                             Context& context) {
  const RoiSource& source = problem.rois;
  const Maps& pooled = problem.pooled;
  const int64_t tiles = schedule.tiles.count();
  const bool ordered = worth_ordering(problem) && tiles > 0 && tiles <= kMostOrderedTiles &&
                       pooled.area() + tuning::kBinsLikeAVisit <= kHeaviestTile / source.count;

  DecodedRois rois = {source.count};
  Tally tally = {};
  Arrays arrays;
  if (ordered || source.count > kRoisPerScan) {
    arrays.add(rois.plane_ranges, source.decoder.planes());
  }
  // A block that works alone needs no tally, and clears the ranges itself.
  const bool several = source.count > kThreads || source.tables.size() > RoiBatch::kCapacity;
  if (ordered && several) {
    arrays.add(tally.marks, tiles);
    arrays.add(tally.rois, 1);
  }
  const int64_t zeroed_bytes = several ? arrays.bytes() : 0;
  arrays.add(rois.rois, source.count);
  arrays.add(rois.reaches, source.count);
  arrays.add(rois.planes, source.count);
  if (ordered) {
    schedule.slots.count = count_slots(problem);
    const int64_t slots = schedule.slots.count;
    const int sum_bytes = problem.dtype == DType::kFloat64 ? sizeof(double) : sizeof(float);
    arrays.add(schedule.slots.sums, slots * kTilePixels * pooled.channels * sum_bytes);
    arrays.add(schedule.slots.arrivals, slots * schedule.by_slabs.value());
    arrays.add(schedule.turns, schedule.most_turns());
  }
  fill_with_zeros(arrays.allocate(context), zeroed_bytes, context);

  for_each_batch(source, [&](const RoiBatch& batch) {
    launch(schedule_kernel<Grid>, context, {ceil_div(batch.indices.size(), kThreads), 1, kThreads},
           batch, grid, schedule, rois, tally);
  });
  return rois;
}

template DecodedRois decode_and_order(const RoiProblem&, const AlignGrid&, Schedule&, Context&);
template DecodedRois decode_and_order(const RoiProblem&, const PoolGrid&, Schedule&, Context&);

}  // namespace detection_ops::cuda
