#include "cuda/launch.cuh"
#include "cuda/tiles.cuh"
#include "cuda/tuning.h"

namespace detection_ops::cuda {
namespace {

constexpr int kThreads = 1024;
// Their loads must fit in shared memory. With more, one tile is too small a share of the work to
// matter.
constexpr int kMostOrderedTiles = 10240;

// One block estimates each tile's load, and sorts by counting. Tiles of less than the mean load
// stay in about their own order, so that neighbours still share the cache.
__global__ void __launch_bounds__(kThreads)
    order_kernel(const __grid_constant__ TileGrid grid, int tiles, DecodedRois rois, int bins,
                 int* order) {
  __shared__ unsigned loads[kMostOrderedTiles];
  __shared__ unsigned warp_sums[kWarpSize];
  __shared__ int places[kWarpSize];
  for (int tile = threadIdx.x; tile < tiles; tile += kThreads) loads[tile] = 0;
  if (threadIdx.x < kWarpSize) places[threadIdx.x] = 0;
  __syncthreads();

  unsigned total = 0;
  for (int k = threadIdx.x; k < rois.count; k += kThreads) {
    const Reach reach = rois.reaches[k];
    const int level = rois.rois[k].level;
    const int image = rois.rois[k].image;
    const Span down = {reach.rows.begin / kTileSide, ceil_div(reach.rows.end, kTileSide)};
    const Span across = {reach.columns.begin / kTileSide, ceil_div(reach.columns.end, kTileSide)};
    const int reached = down.size() * across.size();
    const unsigned load = tuning::kBinsLikeAVisit + bins / greater(reached, 1);
    total += load * reached;
    for (int y = down.begin; y < down.end; ++y) {
      unsigned* row = loads + grid.number_of(level, image, y);
      for (int x = across.begin; x < across.end; ++x) atomicAdd(row + x, load);
    }
  }
  const unsigned mean =
      over_block(total, warp_sums, [](unsigned a, unsigned b) { return a + b; }) / tiles + 1;

  // A class for each doubling of the load, heaviest first.
  const auto class_of = [&](int tile) { return kWarpSize - 2 - last_bit(loads[tile] / mean); };
  for (int tile = threadIdx.x; tile < tiles; tile += kThreads)
    atomicAdd(&places[class_of(tile)], 1);
  __syncthreads();
  if (warp_index() == 0) {
    const int count = places[lane_index()];
    places[lane_index()] = sum_through_lane(count) - count;
  }
  __syncthreads();
  for (int tile = threadIdx.x; tile < tiles; tile += kThreads) {
    order[atomicAdd(&places[class_of(tile)], 1)] = loads[tile] > 0 ? tile : ~tile;
  }
}

}  // namespace

TileGrid::TileGrid(const Pyramid& gradients, int slab_channels)
    : gradients_(gradients),
      slab_channels_(slab_channels),
      slabs_(ceil_div(gradients.maps[0].channels, slab_channels)),
      by_slabs_(slabs_) {
  for (int level = gradients.levels - 1; level >= 0; --level) {
    const Maps& maps = gradients.maps[level];
    const int across = ceil_div(maps.width, kTileSide);
    const int down = ceil_div(maps.height, kTileSide);
    // `launch` refuses a grid that an int cannot count.
    levels_[level] = {static_cast<int>(tiles_), Divisor(across), Divisor(down)};
    tiles_ += int64_t{maps.count} * across * down;
  }
}

void TileGrid::start_with_crowds(const DecodedRois& rois, int64_t bins, Context& context) {
  const bool loads_fit = bins + tuning::kBinsLikeAVisit <= INT32_MAX / greater(rois.count, 1);
  const bool worth =
      blocks() >= tuning::kOrderTilesFromBlocks && rois.count >= tuning::kOrderTilesFromRois;
  if (!worth || tiles_ > kMostOrderedTiles || !loads_fit) return;
  int* order = context.allocate<int>(tiles_);
  launch(order_kernel, context, {1, 1, kThreads}, *this, static_cast<int>(tiles_), rois,
         static_cast<int>(bins), order);
  order_ = order;
}

}  // namespace detection_ops::cuda
