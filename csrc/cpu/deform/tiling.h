// How both deformable ops are cut up.
//
// A *slice* is the channels of one image that share their samples: a head, or an offset group. Its
// samples form a matrix, of queries by points or of output pixels by taps, which is cut into tiles.
#pragma once

#include "core/base.h"
#include "cpu/deform/tuning.h"

namespace detection_ops::cpu {

// Whole rows or part of one, and so contiguous in the order of the samples.
struct SampleTile {
  int64_t slice;
  Span rows;
  Span points;

  int size() const { return rows.size() * points.size(); }
};

// The slices in [first, first + count).
struct Slices {
  int64_t first;
  int64_t count;
};

class Tiling {
 public:
  // If `sums_points`, a row has one output. Otherwise each sample has its own.
  Tiling(int rows, int points, int channels, bool sums_points)
      : rows_(rows), points_(points), channels_(channels), sums_points_(sums_points) {
    const int outputs = clamp(tuning::kTileOutputValues / channels, 1, tuning::kTileSamples);
    const int samples = sums_points ? tuning::kTileSamples : outputs;
    width_ = min(points, samples);
    height_ = min(samples / width_, outputs);
  }

  int channels() const { return channels_; }
  bool sums_points() const { return sums_points_; }
  int outputs(const SampleTile& tile) const {
    return sums_points_ ? tile.rows.size() : tile.size();
  }

  // Tiles of a slice, along a row and in all.
  int across() const { return (points_ - 1) / width_ + 1; }
  int64_t tiles() const { return ceil_div(int64_t{rows_}, height_) * across(); }

  // A whole number of rows.
  int64_t tiles_per_task() const {
    const int64_t work = (int64_t{channels_} + tuning::kSampleOverheadChannels) * height_ * points_;
    return ceil_div(tuning::kSampleWorkPerTask, work) * across();
  }

  SampleTile tile(int64_t slice, int64_t index) const {
    const int row = static_cast<int>(index / across()) * height_;
    const int point = static_cast<int>(index % across()) * width_;
    return {slice,
            {row, row + min(height_, rows_ - row)},
            {point, point + min(width_, points_ - point)}};
  }

 private:
  int rows_, points_, channels_;
  bool sums_points_;
  int height_, width_;  // of a tile
};

}  // namespace detection_ops::cpu
