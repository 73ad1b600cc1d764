// The overlap of all pairs of rotated boxes.
//
// The first launch does each box's trigonometry. In the second, a warp takes a tile of 32 x 32
// pairs. It writes zeros while it tests their hulls, then compacts the pairs whose hulls meet, and
// clips those with no idle lanes. Bound by that arithmetic, or by the stores if few pairs meet.
#pragma once

#include "core/boxes/box_iou.h"
#include "cuda/boxes/aligned_box.cuh"
#include "cuda/boxes/tuning.h"
#include "cuda/common/division.cuh"
#include "cuda/common/launch.cuh"
#include "cuda/common/set_bits.cuh"
#include "cuda/common/workspace.h"

namespace detection_ops::cuda {

constexpr int kRotatedIouThreads = tuning::kRotatedIouWarps * kWarpSize;

template <typename T>
struct PreparedSets {
  AlignedShape<RotatedShape<T>>*rows, *columns;  // dense [batch, count]
};

template <typename T>
__global__ void prepare_kernel(const __grid_constant__ BoxIou problem, PreparedSets<T> prepared) {
  const BoxSets& sets = blockIdx.y == 0 ? problem.rows : problem.columns;
  auto* to = blockIdx.y == 0 ? prepared.rows : prepared.columns;
  for_own_item(problem.batch, sets.count, [&](int64_t index, int set, int row) {
    to[index] = {sets.box(problem.geometry<RotatedOverlap<T>>(), set, row)};
  });
}

// A block's tiles are side by side.
template <typename T, typename Result>
__global__ void __launch_bounds__(kRotatedIouThreads)
    rotated_iou_kernel(const __grid_constant__ BoxIou problem, PreparedSets<T> prepared,
                       FastDivmod across, FastDivmod down) {
  const auto [strip, block_x] = across.divmod(blockIdx.x);
  const auto [set, block_y] = down.divmod(strip);
  const int first_row = block_y * kWarpSize;
  const int first_column = block_x * kRotatedIouThreads + warp_id() * kWarpSize;
  const int height = min(kWarpSize, problem.rows.count - first_row);
  const int width = min(kWarpSize, problem.columns.count - first_column);
  if (width <= 0) return;
  const auto* rows = prepared.rows + int64_t{set} * problem.rows.count + first_row;
  const auto* columns = prepared.columns + int64_t{set} * problem.columns.count + first_column;
  Result* tile = static_cast<Result*>(problem.iou) + problem.offset(set, first_row, first_column);
  const int64_t pitch = problem.columns.count;
  const auto overlap = problem.geometry<RotatedOverlap<T>>();

  // A lane tests a column, but keeps a row's mask, so that the compacted pairs are in row order.
  const bool inside = lane_id() < width;
  const Box<T> hull = load_hull(columns[inside ? lane_id() : 0]);
  unsigned nearby = 0;
#pragma unroll 4
  for (int row = 0; row < height; ++row) {
    const unsigned meet = ballot(inside & Overlap<T>::overlaps_inner(load_hull(rows[row]), hull));
    if (lane_id() == row) nearby = meet;
    if (inside) tile[row * pitch + lane_id()] = 0;
  }
  __syncwarp();  // orders the zeros before the values

  for_each_set_bit(nearby, [&](int row, int column, bool valid) {
    if (!valid) return;
    const AlignedShape<RotatedShape<T>> a = rows[row], b = columns[column];
    tile[row * pitch + column] = static_cast<Result>(
        overlap.measure(a.box, overlap.area(a.box), b.box, overlap.area(b.box)));
  });
}

template <typename Result, typename T>
void fill_pairwise(RotatedOverlap<T> /*geometry*/, const BoxIou& problem, Context& context) {
  const int64_t batch = problem.batch;
  PreparedSets<T> prepared = {};
  Workspace workspace;
  workspace.add(prepared.rows, batch * problem.rows.count);
  workspace.add(prepared.columns, batch * problem.columns.count);
  workspace.allocate(context);
  LaunchConfig both_sides =
      elementwise_config(batch * max(problem.rows.count, problem.columns.count));
  both_sides.blocks_y = 2;
  launch(prepare_kernel<T>, context, both_sides, problem, prepared);

  const int across = ceil_div(problem.columns.count, kRotatedIouThreads);
  const int down = ceil_div(problem.rows.count, kWarpSize);
  launch(rotated_iou_kernel<T, Result>, context, {batch * down * across, 1, kRotatedIouThreads},
         problem, prepared, FastDivmod(across), FastDivmod(down));
}

}  // namespace detection_ops::cuda
