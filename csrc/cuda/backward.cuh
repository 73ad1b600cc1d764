// What the backward passes of both ROI ops share.
//
// They gather instead of scattering. A block owns a tile of pixels for some channels, finds the
// ROIs that reach it, adds them up in a fixed order and writes each element once. So there are no
// atomics on the gradient and no zero-fill, and the bits repeat from run to run.
#pragma once

#include "cuda/channels.cuh"
#include "cuda/launch.cuh"
#include "cuda/tiles.cuh"
#include "cuda/transpose.cuh"

namespace detection_ops::cuda {

constexpr int kNoRoi = -1;

// Deals the ROIs that reach `tile` to `seats` seats at a time, in order. The whole block calls
// `visit(k)` together, each thread with the ROI of its own `seat`, or with kNoRoi.
template <int kWarps, typename Visit>
__device__ __forceinline__ void for_each_roi_reaching(const Tile& tile, const DecodedRois& rois,
                                                      int seat, int seats, const Visit& visit) {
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
    const int total = from_lane(through_own, kWarpSize - 1);
    for (int dealt = 0; dealt < total; dealt += seats) {
      const int wanted = dealt + seat;
      const int word = lane_passing(through_own, wanted);
      const int bit = bit_from_top(from_lane(own, word), from_lane(through_own, word) - wanted);
      visit(wanted < total ? first + word * kWarpSize + bit : kNoRoi);
    }
  }
}

// A tile's sums in shared memory, with kWidth channels for each lane.
template <typename W, int kWidth>
struct TileSums {
  Vec<W, kWidth> memory[kTilePixels][kWarpSize];

  // Both a pixel's channels and a channel's pixels are spread over the banks.
  __device__ __forceinline__ Vec<W, kWidth>& at(int pixel, int lane) {
    return memory[pixel][lane ^ (pixel & (kWarpSize - 1))];
  }
};

// Writes `sum_at(pixel, lane)` with the whole block. Adjacent threads take what is adjacent in the
// gradient.
template <typename T, int kWarps, typename SumAt>
__device__ __forceinline__ void write_tile(const Tile& tile, const SumAt& sum_at) {
  constexpr int kWidth = sizeof(sum_at(0, 0)) / sizeof(Wide<T>);
  const Maps& maps = tile.maps;
  const int lanes = (maps.channels - tile.first_channel) / kWidth;
  T* corner = maps.at<T>(tile.image, tile.first_channel, tile.rows.begin, tile.columns.begin);
  if (maps.stride_c == 1) {
    if (lane_index() >= lanes) return;
    for (int y = warp_index(); y < tile.rows.size(); y += kWarps) {
      T* to = corner + y * maps.stride_y + lane_index() * kWidth;
#pragma unroll
      for (int x = 0; x < kTileSide; ++x, to += maps.stride_x) {
        const auto sum = sum_at(y * kTileSide + x, lane_index());
        if (x < tile.columns.size()) stream_out(to, narrow_each<T>(sum));
      }
    }
    return;
  }

  constexpr int kLanesAtOnce = kWarps * kWarpSize / kTilePixels;
  const int pixel = threadIdx.x % kTilePixels;
  if (pixel / kTileSide >= tile.rows.size() || pixel % kTileSide >= tile.columns.size()) return;
  const int first = threadIdx.x / kTilePixels;
  T* to = corner + maps.offset(0, first * kWidth, pixel / kTileSide, 0) + pixel % kTileSide;
#pragma unroll 4
  for (int lane = first; lane < lesser(lanes, kWarpSize); lane += kLanesAtOnce) {
    const Vec<T, kWidth> values = narrow_each<T>(sum_at(pixel, lane));
#pragma unroll
    for (int i = 0; i < kWidth; ++i) stream_out(to + i * maps.stride_c, values.at[i]);
    to += kLanesAtOnce * kWidth * maps.stride_c;
  }
}

template <typename T, int kWarps, int kWidth>
__device__ __forceinline__ void write_zeros(const Tile& tile) {
  write_tile<T, kWarps>(tile, [](int /*pixel*/, int /*lane*/) { return Vec<Wide<T>, kWidth>{}; });
}

}  // namespace detection_ops::cuda
