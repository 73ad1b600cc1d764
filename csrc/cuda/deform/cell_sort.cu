// A stable LSD radix sort. Large maps share one across the device. That and the spans take ten
// launches, which outlast a decoder's kernels, so a small map gets one block that does it all:
//
//   warp       |   0   |   1   |  ...  |  31   |   each counts the digits of its run of samples
//   digit 0      count   count           count     a prefix sum along the rows gives each warp
//   digit 1      count   count           count     its places, which it fills in order
#include "cuda/common/block.cuh"
#include "cuda/common/division.cuh"
#include "cuda/deform/cell_sort.cuh"
#include "cuda/deform/tuning.h"
#include "cuda/deform/variants.h"

namespace detection_ops::cuda {
namespace {

constexpr int kDigitBits = 8;
constexpr int kDigits = 1 << kDigitBits;
constexpr int kKeysPerThread = 4;

// Notes where the key changes, at kKeysPerThread positions. One past the last is a position too.
__device__ __forceinline__ void mark_spans(const uint32_t* keys, Span positions, int first,
                                           Vec<int, 2>* spans) {
  constexpr uint32_t kNoCell = UINT32_MAX;
  uint32_t cells[kKeysPerThread + 1];
#pragma unroll
  for (int i = 0; i <= kKeysPerThread; ++i) {
    const int position = first + i - 1;
    cells[i] = position >= positions.begin && position < positions.end ? keys[position] : kNoCell;
  }
#pragma unroll
  for (int i = 0; i < kKeysPerThread; ++i) {
    if (cells[i] == cells[i + 1]) continue;
    if (cells[i] != kNoCell) spans[cells[i]].at[1] = first + i;
    if (cells[i + 1] != kNoCell) spans[cells[i + 1]].at[0] = first + i;
  }
}

__global__ void spans_kernel(const uint32_t* keys, int count, Vec<int, 2>* spans) {
  mark_spans(keys, {0, count}, (blockIdx.x * blockDim.x + threadIdx.x) * kKeysPerThread, spans);
}

// A row for each warp. The extra digit takes the idle lanes, and avoids bank conflicts in the scan.
using DigitTable = int[kWarpSize][kDigits + 1];

// Turns counts into an exclusive prefix sum, by digit and then by warp, that starts from `first`.
__device__ __forceinline__ void scan_counts(DigitTable& table, int first) {
  constexpr int kThreadsPerDigit = kFullBlock / kDigits;
  constexpr int kRows = kWarpSize / kThreadsPerDigit;
  __shared__ int warp_sums[kWarpSize];
  const int digit = threadIdx.x / kThreadsPerDigit;
  const int first_row = threadIdx.x % kThreadsPerDigit * kRows;
  int counts[kRows];
  int total = 0;
#pragma unroll
  for (int i = 0; i < kRows; ++i) total += counts[i] = table[first_row + i][digit];
  int place = first + block_inclusive_sum(total, warp_sums) - total;
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    table[first_row + i][digit] = place;
    place += counts[i];
  }
}

// Block-collective. A stable counting sort of `positions`, by `digit_of(key)`.
template <typename DigitOf>
__device__ __forceinline__ void sort_by_digit(KeyedItems<uint32_t> from, KeyedItems<uint32_t> to,
                                              Span positions, const DigitOf& digit_of) {
  __shared__ DigitTable table;
  int* places = table[warp_id()];
  const int share = ceil_div(positions.size(), kFullBlock) * kWarpSize;
  const int begin = positions.begin + warp_id() * share;
  const int end = min(begin + share, positions.end);

  for (int digit = lane_id(); digit <= kDigits; digit += kWarpSize) places[digit] = 0;
  __syncwarp();
#pragma unroll 4
  for (int at = begin + lane_id(); at < end; at += kWarpSize) {
    atomicAdd(&places[digit_of(from.keys[at])], 1);
  }
  __syncthreads();
  scan_counts(table, positions.begin);
  __syncthreads();

  for (int at = begin + lane_id(); warp_any(at < end); at += kWarpSize) {
    const uint32_t key = from.keys[min(at, end - 1)];
    const int item = from.items[min(at, end - 1)];
    const int digit = at < end ? digit_of(key) : kDigits;
    const unsigned peers = __match_any_sync(kFullMask, digit);
    const int leader = lowest_bit(peers);
    const int first = lane_id() == leader ? atomicAdd(&places[digit], __popc(peers)) : 0;
    const int place = shuffle(first, leader) + __popc(peers & lanemask_lt());
    if (at < end) {
      to.keys[place] = key;
      to.items[place] = item;
    }
  }
  __syncthreads();
}

// The passes go back and forth between `from` and `to`.
__global__ void __launch_bounds__(kFullBlock)
    block_sort_kernel(KeyedItems<uint32_t> from, KeyedItems<uint32_t> to, int samples, int cells,
                      int passes, Vec<int, 2>* spans) {
  const int map = blockIdx.x;
  const Span positions = {map * samples, (map + 1) * samples};
  const uint32_t first_cell = map * cells;
  block_zero(spans + first_cell, cells);
#pragma unroll 1
  for (int pass = 0; pass < passes; ++pass) {
    sort_by_digit(from, to, positions, [&](uint32_t key) {
      return static_cast<int>(((key - first_cell) >> (pass * kDigitBits)) % kDigits);
    });
    const KeyedItems<uint32_t> sorted = to;
    to = from;
    from = sorted;
  }
  for (int first = positions.begin + threadIdx.x * kKeysPerThread; first <= positions.end;
       first += kFullBlock * kKeysPerThread) {
    mark_spans(from.keys, positions, first, spans);
  }
}

int count_passes(int cells) {
  return ceil_div(ceil_log2(cells), kDigitBits);
}

}  // namespace

void CellSort::reserve(Workspace& workspace, int maps, int samples_per_map, int cells_per_map) {
  samples_per_map_ = samples_per_map;
  cells_per_map_ = cells_per_map;
  by_block_ = variants::deform_block_sort.choose(samples_per_map <= tuning::kBlockSortMaxSamples &&
                                                 cells_per_map <= tuning::kBlockSortMaxCells &&
                                                 maps <= tuning::kBlockSortMaxMaps);
  const int count = maps * samples_per_map;
  for (KeyedItems<uint32_t>* pairs : {&unsorted_, &scratch_.spare}) {
    workspace.add(pairs->keys, count);
    workspace.add(pairs->items, count);
  }
  workspace.add(spans_, int64_t{maps} * cells_per_map);
  if (by_block_) return;
  scratch_.bytes = sort_scratch_bytes<uint32_t>(count, device_sort_bits(maps));
  workspace.add(scratch_.memory, scratch_.bytes);
}

// As the sort is stable, it need only tell one map's cells apart to bring each cell's samples
// together. The bits left in its last pass are free.
int CellSort::device_sort_bits(int maps) const {
  return min(count_passes(cells_per_map_) * kDigitBits, ceil_log2(maps * cells_per_map_));
}

KeyedItems<uint32_t> CellSort::run(int maps, const Context& context) const {
  if (by_block_) {
    const int passes = count_passes(cells_per_map_);
    launch(block_sort_kernel, context, {maps, 1, kFullBlock}, unsorted_, scratch_.spare,
           samples_per_map_, cells_per_map_, passes, spans_);
    return passes % 2 == 0 ? unsorted_ : scratch_.spare;
  }
  const int count = maps * samples_per_map_;
  const auto sorted = sort_pairs(unsorted_, count, device_sort_bits(maps), scratch_, context);
  memset_zero(spans_, int64_t{maps} * cells_per_map_, context);
  launch(spans_kernel, context, elementwise_config(count / kKeysPerThread + 1), sorted.keys, count,
         spans_);
  return sorted;
}

}  // namespace detection_ops::cuda
