// The gradient of the features, cut into squares of pixels, and dealt to blocks.
#pragma once

#include "cuda/device.cuh"
#include "cuda/rois.cuh"

namespace detection_ops::cuda {

constexpr int kTileSide = 8;
constexpr int kTilePixels = kTileSide * kTileSide;

struct Tile {
  const Maps& maps;
  int image;
  int plane;
  int first_channel;
  Span rows;
  Span columns;
  bool unreached;  // true only if no ROI reaches it
};

// Each tile has a block for each slab of channels. Coarse levels are numbered first, since their
// tiles meet most ROIs.
class TileGrid {
 public:
  TileGrid(const Pyramid& gradients, int slab_channels);

  int64_t blocks() const { return tiles_ * slabs_; }

  // A crowded tile that started late would finish alone. Where that would show, this has the blocks
  // take the tiles with most work first. `bins` is the number in an ROI.
  void start_with_crowds(const DecodedRois& rois, int64_t bins, Context& context);

  __device__ __forceinline__ Tile tile_of_block() const {
    const auto [turn, slab] = by_slabs_.divide(blockIdx.x);
    const int entry = order_ ? order_[turn] : turn;
    const int number = entry < 0 ? ~entry : entry;
    int level = 0;
    while (number < levels_[level].first) ++level;
    const auto [line, x] = levels_[level].by_across.divide(number - levels_[level].first);
    const auto [image, y] = levels_[level].by_down.divide(line);
    const Maps& maps = gradients_.maps[level];
    return {maps,
            image,
            level * maps.count + image,
            slab * slab_channels_,
            {y * kTileSide, lesser((y + 1) * kTileSide, maps.height)},
            {x * kTileSide, lesser((x + 1) * kTileSide, maps.width)},
            entry < 0};
  }

  // Of the tile in row `y` and column 0 of a map.
  __device__ __forceinline__ int number_of(int level, int image, int y) const {
    const Level& own = levels_[level];
    return own.first + (image * own.by_down.value() + y) * own.by_across.value();
  }

 private:
  struct Level {
    int first;
    Divisor by_across;
    Divisor by_down;
  };

  Pyramid gradients_;
  Level levels_[kMaxLevels] = {};
  int64_t tiles_ = 0;
  int slab_channels_;
  int slabs_;
  Divisor by_slabs_;
  const int* order_ = nullptr;  // tiles' numbers, complemented where no ROI reaches
};

}  // namespace detection_ops::cuda
