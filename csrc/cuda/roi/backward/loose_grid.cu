#include "cuda/roi/backward/loose_grid.cuh"

namespace detection_ops::cuda {
namespace {

// A thread finds its cell's lower bound in the sorted keys.
__global__ void cell_starts_kernel(const uint32_t* keys, int count, int cells, int* starts) {
  const unsigned cell = blockIdx.x * blockDim.x + threadIdx.x;
  if (cell > cells) return;
  Span range = {0, count};
  while (!range.empty()) {
    const int middle = range.begin + range.size() / 2;
    range = keys[middle] < cell ? Span{middle + 1, range.end} : Span{range.begin, middle};
  }
  starts[cell] = range.begin;
}

}  // namespace

LooseGrid::LooseGrid(const TileGrid& tiles, int planes)
    : planes_(planes), width_(1), first_cells_(), cells_in_plane_(0) {
  int height = 1;
  for (int level = 0; level < tiles.gradients().levels; ++level) {
    height = max(height, tiles.gradients().maps[level].height);
    width_ = max(width_, tiles.gradients().maps[level].width);
  }
  // The last grid is one cell.
  const int map_bits = ceil_log2(max(height, width_));
  cell_bits_ =
      max(max(tiles.shape().height_bits, tiles.shape().width_bits), map_bits + 1 - kMaxGrids);
  grids_ = max(map_bits - cell_bits_, 0) + 1;
  for (int grid = 0; grid < grids_; ++grid) {
    const int64_t side = int64_t{1} << (cell_bits_ + grid);
    first_cells_[grid] = static_cast<int>(cells_in_plane_);
    cells_in_plane_ += ceil_div(int64_t{height}, side) * ceil_div(int64_t{width_}, side);
  }
}

void LooseGrid::build(KeyedItems<uint32_t> rois, int count, Context& context) {
  const auto last = static_cast<int>(cells());
  const KeyedItems<uint32_t> sorted = sort_pairs(rois, count, ceil_log2(last + 1), context);
  int* starts = context.allocate<int>(last + 1);
  launch(cell_starts_kernel, context, elementwise_config(last + 1), sorted.keys, count, last,
         starts);
  starts_ = starts;
  order_ = sorted.items;
}

}  // namespace detection_ops::cuda
