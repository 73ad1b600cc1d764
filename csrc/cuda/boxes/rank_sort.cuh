// Sorts some thousands of rows in one or two launches, where a radix sort would take a dozen.
#pragma once

#include "cuda/boxes/tuning.h"
#include "cuda/common/launch.cuh"
#include "cuda/common/vector.cuh"
#include "cuda/common/warp.cuh"

namespace detection_ops::cuda {

constexpr int kCountWarps = 16;
constexpr int kCountThreads = kCountWarps * kWarpSize;

// Rows that are in order within each tile.
template <typename Key>
struct SortedTiles {
  Key* keys;
  int* rows;

  __device__ __forceinline__ void operator()(int place, int row, Key key) const {
    keys[place] = key;
    rows[place] = row;
  }
};

// With the whole block. In its first warp, gives each lane's sum over the warps.
__device__ __forceinline__ int sum_over_warps(int value) {
  __shared__ int values[kCountWarps][kWarpSize];
  values[warp_index()][lane_index()] = value;
  __syncthreads();
  int sum = 0;
  if (warp_index() == 0) {
#pragma unroll
    for (const auto& of_warp : values) sum += of_warp[lane_index()];
  }
  return sum;
}

// Sorts each `tile` rows by counting: a row's place is the number before it. A block takes 32 rows,
// one per lane, and its warps share out the others. Quadratic, but one launch that fills the GPU.
template <typename Key, typename KeyOfRow, typename Emit>
__global__ void __launch_bounds__(kCountThreads)
    count_kernel(KeyOfRow key_of_row, int count, int tile, Emit emit) {
  __shared__ Vec<Key, kWarpSize> others[kCountWarps];
  const int own_first = blockIdx.x * kWarpSize;
  const int begin = own_first / tile * tile;
  const int end = lesser(begin + tile, count);
  const auto key_of = [&](int row) { return row < end ? key_of_row(row) : ~Key{0}; };
  const int row = own_first + lane_index();
  const Key key = key_of(row);

  int before = 0;
  Key next = key_of(begin + threadIdx.x);
  for (int first = begin + warp_index() * kWarpSize; first < end; first += kCountThreads) {
    others[warp_index()].at[lane_index()] = next;
    next = key_of(first + kCountThreads + lane_index());
    __syncwarp();
    // Ties count among earlier rows. Those within the block's own rows are added below.
    const Key bound = first < own_first ? key + 1 : key;
#pragma unroll
    for (const Key other : others[warp_index()].at) before += other < bound ? 1 : 0;
    __syncwarp();
  }
  before = sum_over_warps(before);
  if (warp_index() != 0) return;
  before += __popc(__match_any_sync(kWholeWarp, key) & lower_lanes());
  if (row < end) emit(begin + before, row, key);
}

// Counts the rows before each in all other tiles, by bisection. The mapping is count_kernel's.
template <typename Key, typename Emit>
__global__ void __launch_bounds__(kCountThreads)
    merge_kernel(SortedTiles<Key> tiles, int count, Emit emit) {
  const int place = blockIdx.x * kWarpSize + lane_index();
  const int own_begin = place / tuning::kRankTile * tuning::kRankTile;
  const Key key = tiles.keys[lesser(place, count - 1)];
  int before = 0;
  for (int begin = warp_index() * tuning::kRankTile; begin < count;
       begin += kCountWarps * tuning::kRankTile) {
    if (begin == own_begin) continue;
    const Key bound = begin < own_begin ? key + 1 : key;
    const auto comes_before = [&](int i) { return i < count && tiles.keys[i] < bound; };
    int first = begin;
#pragma unroll
    for (int step = tuning::kRankTile / 2; step > 0; step /= 2)
      first += comes_before(first + step) ? step : 0;
    before += first - begin + (comes_before(first) ? 1 : 0);
  }
  before = sum_over_warps(before) + place - own_begin;
  if (warp_index() == 0 && place < count) emit(before, tiles.rows[place], key);
}

// Calls `emit(place, row, key)` on the device for each row, by ascending key and then ascending
// row. No key may be the largest Key.
template <typename Key, typename KeyOfRow, typename Emit>
void sort_by_counting(const KeyOfRow& key_of, int count, const Emit& emit, Context& context) {
  const LaunchShape shape = {ceil_div(count, kWarpSize), 1, kCountThreads};
  if (count <= tuning::kRankByCountingUpTo) {
    return launch(count_kernel<Key, KeyOfRow, Emit>, context, shape, key_of, count, count, emit);
  }
  const SortedTiles<Key> tiles = {context.allocate<Key>(count), context.allocate<int>(count)};
  launch(count_kernel<Key, KeyOfRow, SortedTiles<Key>>, context, shape, key_of, count,
         tuning::kRankTile, tiles);
  launch(merge_kernel<Key, Emit>, context, shape, tiles, count, emit);
}

}  // namespace detection_ops::cuda
