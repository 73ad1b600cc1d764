// The gradient of the features, cut into squares of pixels.
#pragma once

#include "core/roi/roi.h"
#include "cuda/common/division.cuh"

namespace detection_ops::cuda {

constexpr int kTileSide = 8;
constexpr int kTilePixels = kTileSide * kTileSide;

struct Tile {
  const View4d& maps;
  int image;
  int plane;
  int first_channel;
  Span rows;
  Span columns;
};

// Numbers the tiles, row by row. Coarse levels come first, since their tiles overlap most ROIs.
class TileGrid {
 public:
  explicit TileGrid(const Pyramid& gradients) : gradients_(gradients) {
    for (int level = gradients.levels - 1; level >= 0; --level) {
      const View4d& maps = gradients.maps[level];
      const int across = ceil_div(maps.width, kTileSide);
      const int down = ceil_div(maps.height, kTileSide);
      // `launch` refuses a grid that an int cannot count.
      levels_[level] = {static_cast<int>(count_), FastDivmod(across), FastDivmod(down)};
      count_ += int64_t{maps.count} * across * down;
    }
  }

  OPS_INLINE int64_t count() const { return count_; }
  OPS_INLINE const Pyramid& gradients() const { return gradients_; }

  __device__ __forceinline__ Tile at(int number, int first_channel) const {
    int level = 0;
    while (number < levels_[level].first) ++level;
    const auto [line, x] = levels_[level].by_across.divmod(number - levels_[level].first);
    const auto [image, y] = levels_[level].by_down.divmod(line);
    const View4d& maps = gradients_.maps[level];
    return {maps,
            image,
            plane_index(level, image, maps.count),
            first_channel,
            {y * kTileSide, min((y + 1) * kTileSide, maps.height)},
            {x * kTileSide, min((x + 1) * kTileSide, maps.width)}};
  }

  __device__ __forceinline__ int across(int level) const {
    return levels_[level].by_across.value();
  }

  // Of the tile in row `y` and column 0 of a map.
  __device__ __forceinline__ int number_of(int level, int image, int y) const {
    const Level& own = levels_[level];
    return own.first + (image * own.by_down.value() + y) * own.by_across.value();
  }

 private:
  struct Level {
    int first;
    FastDivmod by_across;
    FastDivmod by_down;
  };

  Pyramid gradients_;
  Level levels_[kMaxLevels] = {};
  int64_t count_ = 0;
};

}  // namespace detection_ops::cuda
