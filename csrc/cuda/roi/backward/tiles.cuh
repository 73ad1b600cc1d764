// The gradient of the features, cut into tiles of pixels and slabs of channels.
#pragma once

#include "core/roi/roi.h"
#include "cuda/common/division.cuh"

namespace detection_ops::cuda {

// The fewer the channels, the more the pixels, so that a block always has about as much to write.
struct TileShape {
  int height_bits;
  int width_bits;
  int slab_channels;

  OPS_INLINE int height() const { return 1 << height_bits; }
  OPS_INLINE int width() const { return 1 << width_bits; }
  OPS_INLINE int pixels() const { return height() << width_bits; }
};

// A rectangle of tiles. Rows are numbered through all the maps, so it also says which map.
struct alignas(16) TileRange {
  Span rows;
  Span columns;

  __device__ __forceinline__ bool contains(int row, int column) const {
    return (rows.begin <= row) & (row < rows.end) & (columns.begin <= column) &
           (column < columns.end);
  }
};

struct Tile {
  View4d maps;
  int image;
  int plane;
  int row;  // as in TileRange
  int column;
  Span rows;  // of pixels
  Span columns;
};

// Numbers the tiles, row by row. Coarse levels come first, since their tiles overlap most ROIs.
class TileGrid {
 public:
  TileGrid(const Pyramid& gradients, const TileShape& shape)
      : gradients_(gradients), shape_(shape) {
    int64_t rows = 0;
    for (int level = gradients.levels - 1; level >= 0; --level) {
      const View4d& maps = gradients.maps[level];
      const int across = ceil_div(maps.width, shape.width());
      const int down = across > 0 ? ceil_div(maps.height, shape.height()) : 0;
      // `launch` refuses a grid that an int cannot count.
      levels_[level] = {static_cast<int>(count_), static_cast<int>(rows), FastDivmod(across),
                        FastDivmod(down)};
      rows += int64_t{maps.count} * down;
      count_ += int64_t{maps.count} * down * across;
    }
  }

  OPS_INLINE int64_t count() const { return count_; }
  OPS_INLINE const Pyramid& gradients() const { return gradients_; }
  OPS_INLINE const TileShape& shape() const { return shape_; }

  __device__ __forceinline__ Tile at(int number) const {
    int level = 0;
    while (number < levels_[level].first_tile) ++level;
    const Level& own = levels_[level];
    const auto [row, x] = own.by_across.divmod(number - own.first_tile);
    const auto [image, y] = own.by_down.divmod(row);
    const View4d& maps = gradients_.maps[level];
    return {maps,
            image,
            plane_index(level, image, maps.count),
            own.first_row + row,
            x,
            {y << shape_.height_bits, min((y + 1) << shape_.height_bits, maps.height)},
            {x << shape_.width_bits, min((x + 1) << shape_.width_bits, maps.width)}};
  }

  // The tiles that an ROI's footprint overlaps.
  template <typename RoiType>
  __device__ __forceinline__ TileRange range_of(const RoiType& roi,
                                                const Footprint& footprint) const {
    const Level& own = levels_[roi.level];
    const int top = own.first_row + roi.image * own.by_down.value();
    return {{top + (footprint.rows.begin >> shape_.height_bits),
             top + ((footprint.rows.end - 1) >> shape_.height_bits) + 1},
            {footprint.columns.begin >> shape_.width_bits,
             ((footprint.columns.end - 1) >> shape_.width_bits) + 1}};
  }

  // The number of the first tile in one of a level's rows.
  __device__ __forceinline__ int first_in_row(int level, int row) const {
    const Level& own = levels_[level];
    return own.first_tile + (row - own.first_row) * own.by_across.value();
  }

 private:
  struct Level {
    int first_tile;
    int first_row;
    FastDivmod by_across;
    FastDivmod by_down;
  };

  Pyramid gradients_;
  TileShape shape_;
  Level levels_[kMaxLevels] = {};
  int64_t count_ = 0;
};

}  // namespace detection_ops::cuda
