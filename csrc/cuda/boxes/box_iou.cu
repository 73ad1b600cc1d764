// Pairwise IoU. A block holds some rows' boxes in shared memory. A thread holds one column's box
// and goes down those rows, so a warp's stores are coalesced. Bound by store bandwidth.
#include "cuda/boxes/aligned_box.cuh"
#include "cuda/boxes/solve.h"
#include "cuda/boxes/tuning.h"
#include "cuda/common/division.cuh"
#include "cuda/common/launch.cuh"

namespace detection_ops::cuda {
namespace {

constexpr int kThreads = 256;

// A tile is `height` rows by 2^width_bits columns. Narrow tiles put several rows in a warp.
struct Tiling {
  int width_bits;
  int height;
  FastDivmod across;
  FastDivmod down;
};

template <typename T, typename Result>
__global__ void __launch_bounds__(kThreads) iou_kernel(BoxIou problem, Tiling tiling) {
  __shared__ AlignedBox<T> row_boxes[kThreads];
  const auto [strip, tile_x] = tiling.across.divmod(blockIdx.x);
  const auto [set, tile_y] = tiling.down.divmod(strip);
  const int first_row = tile_y * tiling.height;
  const int rows = min(tiling.height, problem.rows.count - first_row);
  if (threadIdx.x < rows)
    row_boxes[threadIdx.x] = {problem.rows.box<T>(set, first_row + threadIdx.x)};
  __syncthreads();

  const int column = (tile_x << tiling.width_bits) + threadIdx.x % (1 << tiling.width_bits);
  if (column >= problem.columns.count) return;
  const Overlap<T> overlap = OverlapRule{}.in<T>();
  const Box<T> box = problem.columns.box<T>(set, column);
  const T area = overlap.area(box);
  Result* to = static_cast<Result*>(problem.iou) + problem.offset(set, first_row, column);
#pragma unroll 4
  for (int row = threadIdx.x >> tiling.width_bits; row < rows;
       row += kThreads >> tiling.width_bits) {
    const AlignedBox<T> other = row_boxes[row];
    // Most pairs are apart, and skip the division.
    T iou = 0;
    if (overlap.intersect(other.box, box)) {
      iou = overlap.iou(box, area, other.box, overlap.area(other.box));
    }
    to[int64_t{row} * problem.columns.count] = static_cast<Result>(iou);
  }
}

}  // namespace

void solve(const BoxIou& problem, Context& context) {
  int width_bits = 0;
  while ((1 << width_bits) < min(problem.columns.count, kThreads)) ++width_bits;
  const int height = min(tuning::kIouRowsPerThread * (kThreads >> width_bits), kThreads);
  const int across = ceil_div(problem.columns.count, 1 << width_bits);
  const int down = ceil_div(problem.rows.count, height);
  problem.visit_types([&](auto wide, auto result) {
    launch(iou_kernel<decltype(wide), decltype(result)>, context,
           {int64_t{problem.batch} * down * across, 1, kThreads}, problem,
           Tiling{width_bits, height, FastDivmod(across), FastDivmod(down)});
  });
}

}  // namespace detection_ops::cuda
