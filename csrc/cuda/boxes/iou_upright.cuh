// The overlap of all pairs of upright boxes. A block holds some rows' boxes in shared memory. A
// thread holds one column's box and goes down those rows, so a warp's stores are coalesced. Bound
// by store bandwidth.
#pragma once

#include "core/boxes/box_iou.h"
#include "cuda/boxes/aligned_box.cuh"
#include "cuda/boxes/tuning.h"
#include "cuda/common/division.cuh"
#include "cuda/common/launch.cuh"

namespace detection_ops::cuda {

constexpr int kIouThreads = 256;

// A tile is `height` rows by 2^width_bits columns. Narrow tiles put several rows in a warp.
struct IouTiling {
  int width_bits;
  int height;
  FastDivmod across;
  FastDivmod down;
};

// Without kAnyMetric it is for IoU, and the other metrics take up no registers.
template <typename T, typename Result, bool kAnyMetric>
__global__ void __launch_bounds__(kIouThreads) iou_kernel(BoxIou problem, IouTiling tiling) {
  __shared__ AlignedBox<T> row_boxes[kIouThreads];
  const auto [strip, tile_x] = tiling.across.divmod(blockIdx.x);
  const auto [set, tile_y] = tiling.down.divmod(strip);
  const int first_row = tile_y * tiling.height;
  const int rows = min(tiling.height, problem.rows.count - first_row);
  const auto overlap = kAnyMetric ? problem.geometry<Overlap<T>>() : Overlap<T>{};
  if (threadIdx.x < rows) {
    row_boxes[threadIdx.x] = {problem.rows.box(overlap, set, first_row + threadIdx.x)};
  }
  __syncthreads();

  const int column = (tile_x << tiling.width_bits) + threadIdx.x % (1 << tiling.width_bits);
  if (column >= problem.columns.count) return;
  const Box<T> box = problem.columns.box(overlap, set, column);
  const T area = overlap.area(box);
  Result* to = static_cast<Result*>(problem.iou) + problem.offset(set, first_row, column);
#pragma unroll 4
  for (int row = threadIdx.x >> tiling.width_bits; row < rows;
       row += kIouThreads >> tiling.width_bits) {
    const AlignedBox<T> other = row_boxes[row];
    // Most pairs are apart, and skip the division.
    T iou = 0;
    if (overlap.metric == Metric::kDiou || overlap.intersect(other.box, box)) {
      iou = overlap.measure(other.box, overlap.area(other.box), box, area);
    }
    to[int64_t{row} * problem.columns.count] = static_cast<Result>(iou);
  }
}

template <typename Result, typename T>
void fill_pairwise(Overlap<T> /*geometry*/, const BoxIou& problem, Context& context) {
  int width_bits = 0;
  while ((1 << width_bits) < min(problem.columns.count, kIouThreads)) ++width_bits;
  const int height = min(tuning::kIouRowsPerThread * (kIouThreads >> width_bits), kIouThreads);
  const int across = ceil_div(problem.columns.count, 1 << width_bits);
  const int down = ceil_div(problem.rows.count, height);
  auto* kernel = iou_kernel<T, Result, true>;
  if (problem.metric == Metric::kIou) kernel = iou_kernel<T, Result, false>;
  launch(kernel, context, {int64_t{problem.batch} * down * across, 1, kIouThreads}, problem,
         IouTiling{width_bits, height, FastDivmod(across), FastDivmod(down)});
}

}  // namespace detection_ops::cuda
