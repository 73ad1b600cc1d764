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
};

// In shared memory. If the shapes do not add up, every level is empty and it is not `valid`.
struct LevelTable {
  Level levels[kMaxAttentionLevels];
  bool valid;

  // Points only go up, so the search for one's level goes on `from` that of the last.
  static __device__ __forceinline__ Level advance(const Level*& from, int point) {
    while (point >= from->end_point) ++from;
    return *from;
  }

  // Only if valid.
  __device__ __forceinline__ Level of_pixel(int pixel) const {
    const Level* level = levels;
    while (pixel >= level->end_pixel()) ++level;
    return *level;
  }
};

// As a kernel's argument.
class Levels {
 public:
  Levels(const AttentionLevels& given, int pixels)
      : shapes_(given.shapes_on_device), count_(given.count), pixels_(pixels) {
    int first_pixel = 0;
    for (int i = 0; i < count_; ++i) {
      levels_[i].end_point = given.first_point[i + 1];
      if (shapes_.data != nullptr) continue;
      levels_[i] = {given.heights[i], given.widths[i], first_pixel, levels_[i].end_point};
      first_pixel += given.heights[i] * given.widths[i];
    }
  }

  // Every thread must make the call.
  __device__ __forceinline__ void load(LevelTable& table) const {
    if (warp_id() == 0) {
      Level level = levels_[min(lane_id(), count_ - 1)];
      const bool valid = shapes_.data == nullptr || read_shape(level);
      if (lane_id() < count_) table.levels[lane_id()] = level;
      if (lane_id() == 0) table.valid = valid;
    }
    __syncthreads();
  }

 private:
  // Each lane reads a level's, which it sets if they add up.
  __device__ __forceinline__ bool read_shape(Level& level) const {
    const int own = lane_id();
    const int64_t height = own < count_ ? shapes_.at<int64_t>(own, 0) : 0;
    const int64_t width = own < count_ ? shapes_.at<int64_t>(own, 1) : 0;
    const int64_t too_many = int64_t{pixels_} + 1;
    const bool fits = static_cast<uint64_t>(height | width) <= INT32_MAX;
    const int64_t area = fits ? min(height * width, too_many) : too_many;
    const int64_t end = warp_inclusive_sum(area);
    if (shuffle(end, kWarpSize - 1) != pixels_) return false;
    level = {static_cast<int>(height), static_cast<int>(width), static_cast<int>(end - area),
             level.end_point};
    return true;
  }

  Level levels_[kMaxAttentionLevels] = {};
  View2d shapes_;
  int count_;
  int pixels_;
};

}  // namespace detection_ops::cuda
