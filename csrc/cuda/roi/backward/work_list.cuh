// How one block fills in a Schedule's turns, from an estimate of each tile's load.
#pragma once

#include "cuda/common/block.cuh"
#include "cuda/roi/backward/schedule.cuh"

namespace detection_ops::cuda {

constexpr int kTurnThreads = 1024;
// Leaves room in an int to work with a tile's load.
constexpr int kHeaviestTile = 1 << 29;

// Marks where each of an ROI's rows of tiles begins and ends, so that a tile's load is the sum of
// the marks up to it. There is a spare mark after the last tile.
__device__ __forceinline__ void mark_load(const TileGrid& grid, const Roi& roi, const Reach& reach,
                                          int bins, int* marks) {
  const Span down = {reach.rows.begin / kTileSide, ceil_div(reach.rows.end, kTileSide)};
  const Span across = {reach.columns.begin / kTileSide, ceil_div(reach.columns.end, kTileSide)};
  const int load = tuning::kBinsLikeAVisit + bins / greater(down.size() * across.size(), 1);
  int* row = marks + grid.number_of(roi.level, roi.image, down.begin);
  const int row_length = grid.across(roi.level);
#pragma unroll 1
  for (int y = down.begin; y < down.end; ++y, row += row_length) {
    atomicAdd(row + across.begin, load);
    atomicSub(row + across.end, load);
  }
}

// Turns marks into loads, and returns their sum. That may wrap round, which only costs time.
__device__ __forceinline__ unsigned sum_marks(int* loads, int tiles) {
  __shared__ int warp_marks[kWarpSize];
  __shared__ unsigned warp_totals[kWarpSize];
  const int length = ceil_div(tiles, kTurnThreads);
  const int begin = threadIdx.x * length;
  const int end = lesser(begin + length, tiles);
  int marks = 0;
  for (int tile = begin; tile < end; ++tile) marks += loads[tile];
  int load = sum_through_thread(marks, warp_marks) - marks;
  unsigned total = 0;
  for (int tile = begin; tile < end; ++tile) {
    load += loads[tile];
    loads[tile] = load;
    total += load;
  }
  return over_block(total, warp_totals, [](unsigned a, unsigned b) { return a + b; });
}

__device__ __forceinline__ int team_size(int load, int most_load) {
  return load > most_load ? lesser((load - 1) / most_load + 1, tuning::kLargestTeam) : 1;
}

// The load above which a tile gets a team. It rises until the teams have slots enough.
__device__ __forceinline__ int find_most_load(const int* loads, int tiles, unsigned total,
                                              int slots) {
  __shared__ int warp_sums[kWarpSize];
  int most_load = clamped(static_cast<int>(total / tuning::kTeamFromShare), tuning::kLeastTeamLoad,
                          tuning::kMostLoneLoad);
  for (;; most_load += most_load / 4) {
    int own = 0;
    for (int tile = threadIdx.x; tile < tiles; tile += kTurnThreads) {
      if (loads[tile] > most_load) own += team_size(loads[tile], most_load);
    }
    const auto plus = [](int a, int b) { return a + b; };
    if (!__syncthreads_or(own) || over_block(own, warp_sums, plus) <= slots) return most_load;
  }
}

// Where this lane's tile lies among adjacent bare ones. The lanes have consecutive tiles.
__device__ __forceinline__ Share run_of_bare(bool bare, bool starts_row) {
  const unsigned all = lanes_where(bare);
  const unsigned starts = ~(all & all << 1) | lanes_where(starts_row);
  const int first = last_bit(starts & (lower_lanes() << 1 | 1));
  const unsigned later = starts >> lane_index() >> 1;
  const int end = later != 0 ? lane_index() + 1 + first_bit(later) : kWarpSize;
  return {static_cast<uint8_t>(lane_index() - first), static_cast<uint8_t>(end - first)};
}

// Forms the teams, and sorts the turns by counting. Those of less than the mean load stay in about
// their own order, so that neighbours still share the cache. `loads` holds the marks at first.
__device__ __forceinline__ void deal_turns(const Schedule& schedule, int* loads) {
  __shared__ int places[kWarpSize];
  __shared__ int slots_taken;
  const auto tiles = static_cast<int>(schedule.tiles.count());
  const Slots& slots = schedule.slots;
  clear_with_block(places, kWarpSize);
  clear_with_block(&slots_taken, 1);
  clear_with_block(slots.arrivals, slots.count * schedule.by_slabs.value());
  clear_with_block(schedule.turns + tiles, slots.count);
  const unsigned total = sum_marks(loads, tiles);
  const int most_load = find_most_load(loads, tiles, total, slots.count);

  // A class for each doubling of a block's load, heaviest first.
  const unsigned mean = total / tiles + 1;
  const auto take_turns = [&](int tile, int size) {
    return atomicAdd(&places[kWarpSize - 2 - last_bit(loads[tile] / size / mean)], size);
  };
  for (int tile = threadIdx.x; tile < tiles; tile += kTurnThreads) {
    take_turns(tile, team_size(loads[tile], most_load));
  }
  __syncthreads();
  if (warp_index() == 0) {
    const int count = places[lane_index()];
    places[lane_index()] = sum_through_lane(count) - count;
  }
  __syncthreads();

  for (int tile = threadIdx.x; tile - lane_index() < tiles; tile += kTurnThreads) {
    const bool bare = tile < tiles && loads[tile] == 0;
    const Share run = run_of_bare(bare, bare && schedule.tiles.at(tile, 0).columns.begin == 0);
    if (tile >= tiles) break;
    const auto size = static_cast<uint8_t>(team_size(loads[tile], most_load));
    const auto first_slot = static_cast<uint16_t>(size > 1 ? atomicAdd(&slots_taken, size) : 0);
    Turn* turns = schedule.turns + take_turns(tile, size);
#pragma unroll 1
    for (uint8_t member = 0; member < size; ++member) {
      turns[member] = {static_cast<uint16_t>(tile), first_slot, bare ? run : Share{member, size},
                       bare ? Work::kZeros : Work::kSums};
    }
  }
}

}  // namespace detection_ops::cuda
