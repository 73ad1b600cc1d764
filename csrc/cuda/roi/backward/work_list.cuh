// How one block builds a Schedule's work list, from an estimate of each tile's cost.
#pragma once

#include "cuda/common/block.cuh"
#include "cuda/roi/backward/schedule.cuh"

namespace detection_ops::cuda {

constexpr int kScheduleThreads = 256;
// Leaves room in an int to work with a tile's cost.
constexpr int kMaxTileCost = 1 << 29;

// Adds an ROI's cost to a difference array, where each of its rows of tiles begins and ends. A
// tile's cost is then the prefix sum. There is a spare entry after the last tile.
__device__ __forceinline__ void add_cost_deltas(const TileGrid& tiles, int level,
                                                const TileRange& range, int bins, int* deltas) {
  const int covered = max(range.rows.size() * range.columns.size(), 1);
  const int cost = tuning::kPerRoiOverheadBins + bins / covered;
#pragma unroll 1
  for (int row = range.rows.begin; row < range.rows.end; ++row) {
    int* own = deltas + tiles.first_in_row(level, row);
    atomicAdd(own + range.columns.begin, cost);
    atomicSub(own + range.columns.end, cost);
  }
}

// Turns deltas into costs by a prefix sum, and returns their total. That may wrap round, which only
// costs time.
__device__ __forceinline__ unsigned integrate_costs(int* costs, int tiles) {
  __shared__ int warp_deltas[kWarpSize];
  __shared__ unsigned warp_totals[kWarpSize];
  const int length = ceil_div(tiles, kScheduleThreads);
  const int begin = threadIdx.x * length;
  const int end = min(begin + length, tiles);
  int deltas = 0;
  for (int tile = begin; tile < end; ++tile) deltas += costs[tile];
  int cost = block_inclusive_sum(deltas, warp_deltas) - deltas;
  unsigned total = 0;
  for (int tile = begin; tile < end; ++tile) {
    cost += costs[tile];
    costs[tile] = cost;
    total += cost;
  }
  return block_reduce(total, warp_totals, [](unsigned a, unsigned b) { return a + b; });
}

__device__ __forceinline__ int split_count(int cost, int max_cost) {
  return cost > max_cost ? min((cost - 1) / max_cost + 1, tuning::kMaxSplits) : 1;
}

// The cost above which a tile is split. It rises until the splits fit in the workspace.
__device__ __forceinline__ int find_split_threshold(const int* costs, int tiles, unsigned total,
                                                    int partials) {
  __shared__ int warp_sums[kWarpSize];
  int max_cost = clamp(static_cast<int>(total / tuning::kSplitCostDivisor),
                       tuning::kMinSplitTileCost, tuning::kMaxUnsplitTileCost);
  for (;; max_cost += max_cost / 4) {
    int own = 0;
    for (int tile = threadIdx.x; tile < tiles; tile += kScheduleThreads) {
      if (costs[tile] > max_cost) own += split_count(costs[tile], max_cost);
    }
    const auto plus = [](int a, int b) { return a + b; };
    if (!__syncthreads_or(own) || block_reduce(own, warp_sums, plus) <= partials) return max_cost;
  }
}

// Splits the costly tiles, and orders the work items by a counting sort. Those of less than the
// mean cost stay in about their own order, for L2 locality. `costs` holds the deltas at first.
__device__ __forceinline__ void build_work_list(const Schedule& schedule, int* costs) {
  __shared__ int places[kWarpSize];
  __shared__ int partials_used;
  const auto tiles = static_cast<int>(schedule.tiles.count());
  const Partials& partials = schedule.partials;
  block_zero(places, kWarpSize);
  block_zero(&partials_used, 1);
  block_zero(partials.arrivals, schedule.arrivals());
  block_zero(schedule.work_list + tiles, partials.count);
  const unsigned total = integrate_costs(costs, tiles);
  const int max_cost = find_split_threshold(costs, tiles, total, partials.count);

  // A bucket for each doubling of a block's cost, costliest first.
  const unsigned mean = total / tiles + 1;
  const auto reserve_items = [&](int tile, int size) {
    return atomicAdd(&places[kWarpSize - 2 - highest_bit(costs[tile] / size / mean)], size);
  };
  for (int tile = threadIdx.x; tile < tiles; tile += kScheduleThreads) {
    reserve_items(tile, split_count(costs[tile], max_cost));
  }
  __syncthreads();
  if (warp_id() == 0) {
    const int count = places[lane_id()];
    places[lane_id()] = warp_inclusive_sum(count) - count;
  }
  __syncthreads();

  for (int tile = threadIdx.x; tile < tiles; tile += kScheduleThreads) {
    const auto size = static_cast<uint8_t>(split_count(costs[tile], max_cost));
    const auto first_partial =
        static_cast<uint16_t>(size > 1 ? atomicAdd(&partials_used, size) : 0);
    WorkItem* items = schedule.work_list + reserve_items(tile, size);
#pragma unroll 1
    for (uint8_t index = 0; index < size; ++index) {
      items[index] = {static_cast<uint16_t>(tile), first_partial, {index, size}, costs[tile] > 0};
    }
  }
}

}  // namespace detection_ops::cuda
