// A hierarchy of loose grids, in which a tile looks up the ROIs near it.
//
// Each grid's cells are twice as wide as the one before's. An ROI is binned once, by its top left
// corner, in the first grid whose cells are as large as it is. So it reaches at most one cell
// further, and a tile's candidates are in 2 x 2 cells of each grid. Memory is linear in the ROIs,
// however many tiles they cover.
#pragma once

#include "cuda/common/radix_sort.cuh"
#include "cuda/roi/backward/tiles.cuh"

namespace detection_ops::cuda {

class LooseGrid {
 public:
  LooseGrid() = default;
  LooseGrid(const TileGrid& tiles, int planes);

  // Of all grids and planes.
  OPS_INLINE int64_t cells() const { return cells_in_plane_ * planes_; }
  OPS_INLINE bool is_built() const { return order_ != nullptr; }

  // It is cells() for an ROI that covers nothing.
  __device__ __forceinline__ uint32_t cell_of(int plane, const Footprint& footprint) const {
    if (footprint.rows.empty()) return cells();
    const int side = max(footprint.rows.size(), footprint.columns.size());
    const int grid = max(ceil_log2(side) - cell_bits_, 0);
    return cell_at(plane, grid, footprint.rows.begin >> (cell_bits_ + grid),
                   footprint.columns.begin >> (cell_bits_ + grid));
  }

  // From each ROI's cell and index. The sort is stable, so that the sums' order repeats.
  void build(KeyedItems<uint32_t> rois, int count, Context& context);

  // Each lane of a warp gets the positions of one row of cells.
  __device__ __forceinline__ Span candidates(const Tile& tile) const {
    const int grid = lane_id() / 2;
    if (grid >= grids_) return {};
    const int y = (tile.rows.begin >> (cell_bits_ + grid)) - 1 + lane_id() % 2;
    const int x = tile.columns.begin >> (cell_bits_ + grid);
    if (y < 0) return {};
    const int cell = cell_at(tile.plane, grid, y, x);
    return {starts_[cell - min(x, 1)], starts_[cell + 1]};
  }

  __device__ __forceinline__ int roi_at(int position) const { return order_[position]; }

 private:
  static constexpr int kMaxGrids = kWarpSize / 2;

  __device__ __forceinline__ int cell_at(int plane, int grid, int y, int x) const {
    const int across = ((width_ - 1) >> (cell_bits_ + grid)) + 1;
    return plane * static_cast<int>(cells_in_plane_) + first_cells_[grid] + y * across + x;
  }

  int planes_;
  int width_;      // of the widest map
  int cell_bits_;  // of the first grid, whose cells hold whole tiles
  int grids_;
  int first_cells_[kMaxGrids];
  int64_t cells_in_plane_;
  const int* starts_ = nullptr;  // each cell's first position in `order_`, and then the end
  const int* order_ = nullptr;
};

}  // namespace detection_ops::cuda
