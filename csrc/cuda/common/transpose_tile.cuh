// A block transposes a tile of maps through shared memory, so that both loads and stores are
// coalesced. Bound by memory bandwidth.
#pragma once

#include "core/views.h"
#include "cuda/common/vector.cuh"
#include "cuda/common/warp.cuh"

namespace detection_ops::cuda {

constexpr int kTransposeThreads = 256;

// A run is a warp's worth of pixels, which are numbered through all images.
inline int64_t count_pixel_runs(const View4d& maps) {
  return ceil_div(maps.area() * maps.count, kWarpSize);
}

// A slab of kDepth channels, of one run. Each visit is `visit(item, channel, pixel, offset)`, for a
// thread's items that lie in the maps. The channel and the pixel are the tile's.
template <int kDepth>
class TransposeTile {
 public:
  static constexpr int kWarps = kTransposeThreads / kWarpSize;
  static constexpr int kItems = kDepth / kWarps;

  // The padding makes a row an odd number of words long, which avoids bank conflicts.
  template <typename T>
  using Staged = T[kDepth][kWarpSize + (sizeof(T) == 2 ? 2 : 1)];

  __device__ __forceinline__ TransposeTile(const View4d& maps, int64_t run, int slab)
      : maps_(maps),
        first_pixel_(run * kWarpSize),
        first_channel_(slab * kDepth),
        length_(static_cast<int>(min(maps.area() * maps.count - first_pixel_, kWarpSize))),
        depth_(min(maps.channels - first_channel_, kDepth)) {}

  // Block-collective. Copies it into dense NHWC maps, with all of a thread's loads in flight.
  template <typename Bits>
  __device__ __forceinline__ void pack(Bits* to) const {
    __shared__ Staged<Bits> staged;
    const auto* from = static_cast<const Bits*>(maps_.data);
    Bits items[kItems] = {};
    for_each_strided([&](int i, int, int, int64_t offset) { items[i] = __ldg(from + offset); });
#pragma unroll
    for (int i = 0; i < kItems; ++i) staged[i * kWarps + warp_id()][lane_id()] = items[i];
    __syncthreads();
    for_each_packed([&](int, int c, int p, int64_t offset) { to[offset] = staged[c][p]; });
  }

  // Lanes span pixels. Offsets are by the maps' strides.
  template <typename Visit>
  __device__ __forceinline__ void for_each_strided(const Visit& visit) const {
    if (lane_id() >= length_) return;
    const int64_t pixel = first_pixel_ + lane_id();
    const int64_t row = pixel / maps_.width;
    const int64_t image = row / maps_.height;
    int64_t offset = maps_.offset(image, first_channel_ + warp_id(),
                                  static_cast<int>(row - image * maps_.height),
                                  static_cast<int>(pixel - row * maps_.width));
#pragma unroll
    for (int i = 0; i < kItems; ++i, offset += kWarps * maps_.stride_c) {
      const int channel = i * kWarps + warp_id();
      if (channel < depth_) visit(i, channel, lane_id(), offset);
    }
  }

  // Lanes span channels. Offsets are those of dense NHWC maps.
  template <typename Visit>
  __device__ __forceinline__ void for_each_packed(const Visit& visit) const {
    constexpr int kPerPixel = kDepth / kWarpSize;
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      const int pixel = i / kPerPixel * kWarps + warp_id();
      const int channel = i % kPerPixel * kWarpSize + lane_id();
      if (pixel >= length_ || channel >= depth_) continue;
      visit(i, channel, pixel, (first_pixel_ + pixel) * maps_.channels + first_channel_ + channel);
    }
  }

 private:
  const View4d& maps_;
  int64_t first_pixel_;
  int first_channel_;
  int length_;
  int depth_;
};

}  // namespace detection_ops::cuda
