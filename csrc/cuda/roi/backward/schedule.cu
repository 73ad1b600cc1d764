#include "cuda/common/launch.cuh"
#include "cuda/common/vector.cuh"
#include "cuda/common/workspace.h"
#include "cuda/roi/backward/schedule.cuh"
#include "cuda/roi/backward/work_list.cuh"
#include "cuda/roi/roi_batch.cuh"
#include "cuda/roi/variants.h"

namespace detection_ops::cuda {
namespace {

constexpr int kThreads = kScheduleThreads;
constexpr int kNoPlane = -1;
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

__device__ __forceinline__ void mark_covered(const Schedule& schedule, int level,
                                             const TileRange& range) {
  for (int row = range.rows.begin; row < range.rows.end; ++row) {
    const int first = schedule.tiles.first_in_row(level, row);
    const int end = first + range.columns.end;
    for (int tile = first + range.columns.begin; tile < end; tile = (tile | 31) + 1) {
      atomicOr(&schedule.covered[tile / 32], run_from(tile, end));
    }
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
  block_for_each_load<int>(
      {0, tiles}, [&](int tile) { return __ldcg(&global.deltas[tile]); },
      [&](int tile, int delta) { deltas[tile] = delta; });
  __syncthreads();
  return true;
}

template <typename Grid>
constexpr bool kIsRotated = std::is_same_v<Grid, RotatedGrid>;

// A thread decodes an ROI. If there is to be a work list, the last block then builds it. Bound by
// latency.
template <typename Grid>
__global__ void __launch_bounds__(kThreads)
    schedule_kernel(const __grid_constant__ RoiBatch batch, Grid grid,
                    const __grid_constant__ Schedule schedule, KeyedItems<uint32_t> cells,
                    GlobalDeltas global) {
  extern __shared__ int deltas[];
  const DecodedRois& rois = schedule.rois;
  const auto tiles = static_cast<int>(schedule.tiles.count());
  const int first = batch.indices.begin + blockIdx.x * kThreads;
  const int own = min(batch.indices.end - first, kThreads);
  const bool alone = own == rois.count;
  if (schedule.work_list) block_zero(deltas, tiles + 1);
  __syncthreads();

  const int k = first + threadIdx.x;
  int plane = kNoPlane;
  if (threadIdx.x < own) {
    const auto roi = batch.at<typename Grid::RoiType>(k);
    const View4d& maps = schedule.tiles.gradients().maps[roi.level];
    const Footprint footprint = footprint_of(grid, roi, maps);
    const TileRange range = schedule.tiles.range_of(roi, footprint);
    if (roi.status == RoiStatus::kValid) plane = batch.decoder.plane_of(roi);
    if constexpr (kIsRotated<Grid>) {
      rois.lattices[k] = {grid, roi, maps};
    } else {
      rois.edges[int64_t{2} * k] = {roi.x1, roi.x2};
      rois.edges[int64_t{2} * k + 1] = {roi.y1, roi.y2};
    }
    rois.tiles[k] = range;
    if (schedule.covered) mark_covered(schedule, roi.level, range);
    if (cells.keys) {
      cells.keys[k] = rois.binned.cell_of(plane, footprint);
      cells.items[k] = k;
    }
    if (schedule.work_list) {
      add_cost_deltas(schedule.tiles, roi.level, range, grid.height * grid.width, deltas);
    }
  }
  if (rois.plane_ranges) widen_range(rois, k, plane);
  if (!schedule.work_list) return;
  __syncthreads();
  if (alone || merge_deltas(global, own, rois.count, deltas, tiles)) {
    build_work_list(schedule, deltas);
  }
}

// Scratch memory may be as large as the maps and the pooled tensor together, but a transposed copy
// may take the latter's part. The other arrays get an eighth, and without a copy a bin for each
// ROI. ROIs that are not binned also give up their room for that.
int count_partials(const RoiProblem& problem, const TileShape& shape, bool may_transpose,
                   bool binned) {
  constexpr int64_t kBinningBytes = 16;
  const View4d& pooled = problem.pooled;
  const int64_t pixels =
      count_pixels(problem.features) + (may_transpose ? 0 : pooled.count * (pooled.area() - 1));
  const int64_t spare =
      binned ? 0 : kBinningBytes * pooled.count / wide_size(problem.dtype) / pooled.channels;
  const int64_t cost =
      pooled.count * (pooled.area() + tuning::kTypicalTilesPerRoi * tuning::kPerRoiOverheadBins);
  const int64_t wanted = min(cost / tuning::kMinSplitTileCost, tuning::kMaxPartials);
  return static_cast<int>(min((pixels - pixels / 8 + spare) / shape.pixels(), wanted));
}

bool worth_clearing(const RoiProblem& problem, int64_t tiles) {
  const View4d& maps = problem.features.maps[0];
  if (count_pixels(problem.features) * maps.channels < tuning::kSparseMinElements) return false;
  const bool unaligned =
      maps.stride_c != 1 && int64_t{maps.width} * floating_size(problem.dtype) % kSectorBytes != 0;
  const int64_t rois = problem.rois.count;
  return is_sparse(problem) ||
         tiles > max(rois * tuning::kTypicalTilesPerRoi, kMaxScheduledTiles) ||
         (unaligned && tiles > rois * tuning::kUnalignedSparseTilesPerRoi);
}

bool worth_a_work_list(const View4d& pooled, int64_t tiles) {
  return tiles <= kMaxScheduledTiles &&
         pooled.area() + tuning::kPerRoiOverheadBins <= kMaxTileCost / pooled.count &&
         variants::work_list.choose(pooled.count > tuning::kUnscheduledMaxRois ||
                                    pooled.count * pooled.area() > tuning::kUnscheduledMaxBins);
}

// Otherwise a tile tests the range of indices that holds its plane's ROIs. That is one image's
// share if they come by image, as is usual, and all of them if not.
bool worth_binning(const RoiProblem& problem, const Schedule& schedule) {
  const RoiSource& source = problem.rois;
  const int slabs = ceil_div(problem.pooled.channels, tuning::kTypicalSlabChannels);
  const int candidates = source.count / min(source.decoder.images, tuning::kBinningMaxImages);
  // Every plane has the cells of the tallest map by the widest, which levels of unlike shapes
  // inflate.
  const int64_t cells = schedule.rois.binned.cells();
  const bool fits = cells <= count_pixels(problem.features) / 16 + source.count;
  return cells < INT32_MAX && variants::binning.choose(fits && candidates > kRoisPerScan &&
                                                       schedule.tiles.count() * slabs >=
                                                           tuning::kBinningMinTests / candidates);
}

}  // namespace

void clear_gradients(const RoiProblem& problem, const Context& context) {
  visit_floating(problem.dtype, [&](auto value) {
    for (int level = 0; level < problem.features.levels; ++level) {
      const View4d& maps = problem.features.maps[level];
      memset_zero(static_cast<decltype(value)*>(maps.data), maps.elements(), context);
    }
  });
}

template <typename Grid>
Schedule make_schedule(const RoiProblem& problem, const Grid& grid, const TileShape& shape,
                       bool may_transpose, Context& context) {
  const RoiSource& source = problem.rois;
  const View4d& pooled = problem.pooled;
  Schedule schedule = {TileGrid(problem.features, shape),
                       FastDivmod(ceil_div(pooled.channels, shape.slab_channels))};
  const int64_t tiles = schedule.tiles.count();
  if (tiles == 0) return schedule;
  DecodedRois& rois = schedule.rois;
  rois.count = source.count;
  rois.binned = LooseGrid(schedule.tiles, source.decoder.planes());

  // First, as the host then queues the rest while the GPU fills.
  schedule.cleared = variants::clear_first.choose(worth_clearing(problem, tiles));
  if (schedule.cleared) clear_gradients(problem, context);
  const bool listed = worth_a_work_list(pooled, tiles);
  const bool binned = worth_binning(problem, schedule);

  GlobalDeltas global = {};
  KeyedItems<uint32_t> cells = {};
  Workspace workspace;
  if (!binned && source.count > kRoisPerScan)
    workspace.add(rois.plane_ranges, source.decoder.planes());
  if (schedule.cleared && !listed) workspace.add(schedule.covered, ceil_div(tiles, 32));
  // A single block needs no global deltas.
  const bool several = source.count > kThreads || source.tables.size() > RoiBatch::kCapacity;
  if (listed && several) {
    workspace.add(global.deltas, tiles);
    workspace.add(global.rois, 1);
  }
  const int64_t zeroed_bytes = workspace.bytes();
  if constexpr (kIsRotated<Grid>) {
    workspace.add(rois.lattices, source.count);
  } else {
    workspace.add(rois.edges, int64_t{2} * source.count);
  }
  workspace.add(rois.tiles, source.count);
  if (binned) {
    workspace.add(cells.keys, source.count);
    workspace.add(cells.items, source.count);
  }
  if (listed) {
    const int room = count_partials(problem, shape, may_transpose, binned);
    schedule.partials.count = room > 1 && variants::splits.choose(true) ? room : 0;
    const int64_t partials = schedule.partials.count;
    workspace.add(schedule.partials.sums,
                  partials * shape.pixels() * pooled.channels * wide_size(problem.dtype));
    workspace.add(schedule.partials.arrivals, schedule.arrivals());
    workspace.add(schedule.work_list, schedule.work_items());
  }
  memset_zero(workspace.allocate(context), zeroed_bytes, context);

  const auto delta_bytes = static_cast<int>(listed ? (tiles + 1) * sizeof(int) : 0);
  for_each_batch(source, [&](const RoiBatch& batch) {
    launch(schedule_kernel<Grid>, context,
           {ceil_div(batch.indices.size(), kThreads), 1, kThreads, delta_bytes}, batch, grid,
           schedule, cells, global);
  });
  if (binned) rois.binned.build(cells, source.count, context);
  return schedule;
}

template Schedule make_schedule(const RoiProblem&, const AlignGrid&, const TileShape&, bool,
                                Context&);
template Schedule make_schedule(const RoiProblem&, const RotatedGrid&, const TileShape&, bool,
                                Context&);
template Schedule make_schedule(const RoiProblem&, const PoolGrid&, const TileShape&, bool,
                                Context&);

}  // namespace detection_ops::cuda
