// What the backward passes of both ROI ops share.
//
// They gather instead of scattering. A block owns a square of pixels for some channels, finds the
// ROIs that reach it, adds them up in a fixed order and writes each element once. So there are no
// atomics on the gradient and no zero-fill, and the bits repeat from run to run.
#pragma once

#include "cuda/device.cuh"
#include "cuda/launch.cuh"
#include "cuda/rois.cuh"

namespace detection_ops::cuda {

constexpr int kTileSide = 8;

struct Tile {
  const Maps& maps;
  int image;
  int plane;
  int first_channel;
  Span rows;
  Span columns;
};

// Deals the gradient's tiles to blocks. Coarse levels go first, since their tiles meet most ROIs.
class TileGrid {
 public:
  TileGrid(const Pyramid& gradients, int channels_per_block)
      : gradients_(gradients),
        channels_per_block_(channels_per_block),
        slabs_(ceil_div(gradients.maps[0].channels, channels_per_block)) {
    for (int level = gradients.levels - 1; level >= 0; --level) {
      const Maps& maps = gradients.maps[level];
      first_block_[level] = blocks_;
      blocks_ += int64_t{maps.count} * slabs_ * ceil_div(maps.height, kTileSide) *
                 ceil_div(maps.width, kTileSide);
    }
  }

  int64_t blocks() const { return blocks_; }

  __device__ __forceinline__ Tile tile_of_block() const {
    int level = 0;
    while (blockIdx.x < first_block_[level]) ++level;
    const Maps& maps = gradients_.maps[level];
    auto index = static_cast<unsigned>(blockIdx.x - first_block_[level]);
    const auto take = [&](unsigned count) {
      const auto digit = static_cast<int>(index % count);
      index /= count;
      return digit;
    };
    const int channel = take(slabs_) * channels_per_block_;
    const int x = take(ceil_div(maps.width, kTileSide)) * kTileSide;
    const int y = take(ceil_div(maps.height, kTileSide)) * kTileSide;
    const auto image = static_cast<int>(index);
    return {maps,
            image,
            level * maps.count + image,
            channel,
            {y, lesser(y + kTileSide, maps.height)},
            {x, lesser(x + kTileSide, maps.width)}};
  }

 private:
  Pyramid gradients_;
  int64_t first_block_[kMaxLevels] = {};
  int64_t blocks_ = 0;
  int channels_per_block_;
  int slabs_;
};

constexpr int kNoRoi = -1;

// Deals the ROIs that reach `tile` to the block's warps, in order. The whole block calls
// `visit(k)` together, each warp with its own ROI or with kNoRoi.
template <int kWarps, typename Visit>
__device__ __forceinline__ void for_each_roi_reaching(const Tile& tile, const DeviceRois& rois,
                                                      const Visit& visit) {
  __shared__ unsigned hits[kWarpSize];
  static_assert(kRoisPerScan == kWarpSize * kWarpSize, "a bit for each, and a word for each lane");
  const PlaneRange range =
      rois.plane_ranges ? rois.plane_ranges[tile.plane] : PlaneRange{rois.count, rois.count};
  for (int first = rois.count - range.from_end; first < range.end; first += kRoisPerScan) {
#pragma unroll
    for (int i = 0; i < kWarpSize / kWarps; ++i) {
      const int word = i * kWarps + warp_index();
      const int k = first + word * kWarpSize + lane_index();
      const int plane = rois.planes[lesser(k, range.end - 1)];
      const Reach reach = rois.reaches[lesser(k, range.end - 1)];
      const unsigned lanes =
          lanes_where((k < range.end) & (plane == tile.plane) & reach.rows.meets(tile.rows) &
                      reach.columns.meets(tile.columns));
      if (lane_index() == 0) hits[word] = lanes;
    }
    __syncthreads();
    const unsigned own = hits[lane_index()];
    __syncthreads();

    const int through_own = sum_through_lane(__popc(own));
    const int total = __shfl_sync(kWholeWarp, through_own, kWarpSize - 1);
    for (int dealt = 0; dealt < total; dealt += kWarps) {
      const int wanted = dealt + warp_index();
      const int word = first_bit(lanes_where(through_own > wanted));
      const unsigned bits = __shfl_sync(kWholeWarp, own, word);
      const int before = __shfl_sync(kWholeWarp, through_own, word) - __popc(bits);
      const int bit = first_bit(lanes_where(before + __popc(bits << (31 - lane_index())) > wanted));
      visit(wanted < total ? first + word * kWarpSize + bit : kNoRoi);
    }
  }
}

// Writes row `y` of the tile, for which each lane holds kWidth channels of every pixel.
template <typename T, int kWarps, int kWidth>
__device__ __forceinline__ void store_row(const Tile& tile, int y,
                                          const Vec<Wide<T>, kWidth> (&sums)[kTileSide]) {
  const Maps& maps = tile.maps;
  const int depth = maps.channels - tile.first_channel;
  T* row = maps.at<T>(tile.image, tile.first_channel, y, tile.columns.begin);
  if (maps.stride_c == 1) {
    const int c = lane_index() * kWidth;
#pragma unroll
    for (int x = 0; x < kTileSide; ++x) {
      if (c < depth && x < tile.columns.size()) {
        store(row + x * maps.stride_x + c, narrow_each<T>(sums[x]));
      }
    }
    return;
  }

  // NCHW: turn the row round, so that lanes write adjacent pixels and fill whole sectors.
  __shared__ Wide<T> buffers[kWarps][kWarpSize][kTileSide + 1];
  auto& buffer = buffers[warp_index()];
  const int x = lane_index() % kTileSide;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) {
#pragma unroll
    for (int pixel = 0; pixel < kTileSide; ++pixel) buffer[lane_index()][pixel] = sums[pixel].at[i];
    __syncwarp();
#pragma unroll
    for (int first = 0; first < kWarpSize; first += kWarpSize / kTileSide) {
      const int owner = first + lane_index() / kTileSide;
      const int c = owner * kWidth + i;
      if (c < depth && x < tile.columns.size()) {
        row[c * maps.stride_c + x] = narrow<T>(buffer[owner][x]);
      }
    }
    __syncwarp();
  }
}

}  // namespace detection_ops::cuda
