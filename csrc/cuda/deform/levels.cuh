// The levels of a map, as a block sees them. A convolution's input has one.
#pragma once

#include "core/deform/sampler.h"
#include "cuda/common/vector.cuh"
#include "cuda/common/warp.cuh"

namespace detection_ops::cuda {

// Pixels are counted through all levels. This is for a corner outside the map.
constexpr int kNoPixel = -1;

struct alignas(16) Level {
  int height;
  int width;
  int first_pixel;
  int end_point;

  __device__ __forceinline__ int end_pixel() const { return first_pixel + height * width; }

  template <typename W>
  __device__ __forceinline__ Vec<int, 4> corners_of(const Sample<W>& sample) const {
    Vec<int, 4> pixels;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      pixels.at[i] = sample.has_corner(i, height, width)
                         ? first_pixel + (sample.y.low + i / 2) * width + sample.x.low + i % 2
                         : kNoPixel;
    }
    return pixels;
  }

  // A permutation of the level's pixels that goes down each column of a strip of rows in turn. So
  // a run of them is a compact tile, and no tile is ragged.
  __device__ __forceinline__ int in_strips(int pixel, int strip_log2) const {
    const unsigned strip = static_cast<unsigned>(pixel - first_pixel) / width >> strip_log2;
    const auto top = static_cast<int>(strip << strip_log2);
    const int start = first_pixel + top * width;
    const int rows = min(1 << strip_log2, height - top);
    const int within = pixel - start;
    int x = within >> strip_log2;
    if (rows < 1 << strip_log2) x = within / rows;
    return start + (within - x * rows) * width + x;
  }
};

// For shared memory.
class LevelTable {
 public:
  // Every thread must make the call.
  __device__ __forceinline__ void load(const AttentionLevels& levels, int pixels) {
    if (warp_id() == 0) {
      const int own = lane_id();
      int64_t height = 0;
      int64_t width = 0;
      if (own < levels.count) {
        const View2d& shapes = levels.shapes_on_device;
        height = shapes.data != nullptr ? shapes.at<int64_t>(own, 0) : levels.heights[own];
        width = shapes.data != nullptr ? shapes.at<int64_t>(own, 1) : levels.widths[own];
      }
      const bool fits = static_cast<uint64_t>(height | width) <= INT32_MAX;
      const int64_t area = fits ? min(height * width, int64_t{pixels} + 1) : int64_t{pixels} + 1;
      const int64_t end = warp_inclusive_sum(area);
      const bool valid = shuffle(end, kWarpSize - 1) == pixels;
      if (own == 0) valid_ = valid;
      if (own < levels.count) {
        const int end_point = levels.first_point[own + 1];
        levels_[own] = valid ? Level{static_cast<int>(height), static_cast<int>(width),
                                     static_cast<int>(end - area), end_point}
                             : Level{0, 0, 0, end_point};
      }
    }
    __syncthreads();
  }

  // If not, the shapes do not add up, and every level is empty.
  __device__ __forceinline__ bool is_valid() const { return valid_; }

  __device__ __forceinline__ Level of_point(int point) const {
    const Level* level = levels_;
    while (point >= level->end_point) ++level;
    return *level;
  }

  // Only if valid.
  __device__ __forceinline__ Level of_pixel(int pixel) const {
    const Level* level = levels_;
    while (pixel >= level->end_pixel()) ++level;
    return *level;
  }

 private:
  Level levels_[kMaxAttentionLevels];
  bool valid_;
};

}  // namespace detection_ops::cuda
