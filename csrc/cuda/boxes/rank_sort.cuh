// Rank sort (enumeration sort). It sorts some thousands of rows in one or two launches, where a
// radix sort would take a dozen.
#pragma once

#include "cuda/boxes/tuning.h"
#include "cuda/boxes/variants.h"
#include "cuda/common/launch.cuh"
#include "cuda/common/vector.cuh"
#include "cuda/common/warp.cuh"

namespace detection_ops::cuda {

constexpr int kRankWarps = 16;
constexpr int kRankThreads = kRankWarps * kWarpSize;

// Rows that are sorted within each tile.
template <typename Key>
struct SortedTiles {
  Key* keys;
  int* rows;

  __device__ __forceinline__ void operator()(int place, int row, Key key) const {
    keys[place] = key;
    rows[place] = row;
  }
};

// Block-collective. In the first warp, gives each lane's sum over the warps.
__device__ __forceinline__ int sum_over_warps(int value) {
  __shared__ int values[kRankWarps][kWarpSize];
  values[warp_id()][lane_id()] = value;
  __syncthreads();
  int sum = 0;
  if (warp_id() == 0) {
#pragma unroll
    for (const auto& of_warp : values) sum += of_warp[lane_id()];
  }
  return sum;
}

// Sorts each `tile` rows: a row's rank is the number of smaller keys. A block takes 32 rows, one
// per lane, and its warps share out the others. Quadratic, but one launch that fills the GPU.
template <typename Key, typename KeyOfRow, typename Emit>
__global__ void __launch_bounds__(kRankThreads)
    rank_kernel(KeyOfRow key_of_row, int count, int tile, Emit emit) {
  __shared__ Vec<Key, kWarpSize> others[kRankWarps];
  const int own_first = blockIdx.x * kWarpSize;
  const int begin = own_first / tile * tile;
  const int end = min(begin + tile, count);
  const auto key_of = [&](int row) { return row < end ? key_of_row(row) : ~Key{0}; };
  const int row = own_first + lane_id();
  const Key key = key_of(row);

  int before = 0;
  Key next = key_of(begin + threadIdx.x);
  for (int first = begin + warp_id() * kWarpSize; first < end; first += kRankThreads) {
    others[warp_id()].at[lane_id()] = next;
    next = key_of(first + kRankThreads + lane_id());
    __syncwarp();
    // Ties count among earlier rows. Those within the block's own rows are added below.
    const Key bound = first < own_first ? key + 1 : key;
#pragma unroll
    for (const Key other : others[warp_id()].at) before += other < bound ? 1 : 0;
    __syncwarp();
  }
  before = sum_over_warps(before);
  if (warp_id() != 0) return;
  before += __popc(__match_any_sync(kFullMask, key) & lanemask_lt());
  if (row < end) emit(begin + before, row, key);
}

// A multiway merge: adds each row's rank in all other tiles, by binary search. The thread mapping
// is rank_kernel's.
template <typename Key, typename Emit>
__global__ void __launch_bounds__(kRankThreads)
    merge_kernel(SortedTiles<Key> tiles, int count, Emit emit) {
  const int place = blockIdx.x * kWarpSize + lane_id();
  const int own_begin = place / tuning::kRankSortTile * tuning::kRankSortTile;
  const Key key = tiles.keys[min(place, count - 1)];
  int before = 0;
  for (int begin = warp_id() * tuning::kRankSortTile; begin < count;
       begin += kRankWarps * tuning::kRankSortTile) {
    if (begin == own_begin) continue;
    const Key bound = begin < own_begin ? key + 1 : key;
    const auto comes_before = [&](int i) { return i < count && tiles.keys[i] < bound; };
    int first = begin;
#pragma unroll
    for (int step = tuning::kRankSortTile / 2; step > 0; step /= 2)
      first += comes_before(first + step) ? step : 0;
    before += first - begin + (comes_before(first) ? 1 : 0);
  }
  before = sum_over_warps(before) + place - own_begin;
  if (warp_id() == 0 && place < count) emit(before, tiles.rows[place], key);
}

// Calls `emit(place, row, key)` on the device for each row, by ascending key and then ascending
// row. No key may be the largest Key.
template <typename Key, typename KeyOfRow, typename Emit>
void rank_sort(const KeyOfRow& key_of, int count, const Emit& emit, Context& context) {
  const LaunchConfig shape = {ceil_div(count, kWarpSize), 1, kRankThreads};
  if (!variants::tiled_rank_sort.choose(count > tuning::kRankSortMaxCount)) {
    return launch(rank_kernel<Key, KeyOfRow, Emit>, context, shape, key_of, count, count, emit);
  }
  const SortedTiles<Key> tiles = {context.allocate<Key>(count), context.allocate<int>(count)};
  launch(rank_kernel<Key, KeyOfRow, SortedTiles<Key>>, context, shape, key_of, count,
         tuning::kRankSortTile, tiles);
  launch(merge_kernel<Key, Emit>, context, shape, tiles, count, emit);
}

}  // namespace detection_ops::cuda
