// How a block of a backward pass finds the ROIs that reach its tile.
#pragma once

#include "cuda/roi/backward/tiles.cuh"

namespace detection_ops::cuda {

constexpr int kNoRoi = -1;
constexpr int kNoPlane = -1;
// A block looks through this many ROIs at a time.
constexpr int kRoisPerScan = 1024;

__device__ __forceinline__ bool meet(const Reach& reach, const Tile& tile) {
  return reach.rows.meets(tile.rows) & reach.columns.meets(tile.columns);
}

// The ROIs of one plane all have indices in [count - from_end, end). It is empty when zeroed.
struct PlaneRange {
  int from_end;
  int end;
};

// ROIs that an earlier launch has decoded.
struct DecodedRois {
  static constexpr int kTestsInFlight = kWarpSize;

  int count;
  Roi* rois;
  Reach* reaches;
  int* planes;
  PlaneRange* plane_ranges;  // null if a search is not worth narrowing down

  __device__ __forceinline__ const Roi& operator[](int k) const { return rois[k]; }

  __device__ __forceinline__ Span candidates(const Tile& tile) const {
    const PlaneRange range = plane_ranges ? plane_ranges[tile.plane] : PlaneRange{count, count};
    return {count - range.from_end, range.end};
  }

  // Whether `k` is below `end`, and reaches the tile. With no branch, several tests' loads overlap.
  __device__ __forceinline__ bool hits(int k, int end, const Tile& tile) const {
    const int plane = planes[lesser(k, end - 1)];
    const Reach reach = reaches[lesser(k, end - 1)];
    return (k < end) & (plane == tile.plane) & meet(reach, tile);
  }
};

// The caller's boxes, which every block decodes for itself. That spares a small call a launch.
template <typename Grid>
struct RawRois {
  static constexpr int kTestsInFlight = 1;

  BoxTable boxes;
  RoiDecoder decoder;
  Grid grid;

  __device__ __forceinline__ Roi operator[](int k) const { return decoder(boxes, k); }

  __device__ __forceinline__ Span candidates(const Tile& /*tile*/) const {
    return {0, boxes.table.rows};
  }

  __device__ __forceinline__ bool hits(int k, int end, const Tile& tile) const {
    if (k >= end) return false;
    const Roi roi = (*this)[k];
    return decoder.plane_of(roi) == tile.plane && meet(reach_of(grid, roi, tile.maps), tile);
  }
};

// One of `size` consecutive parts of something that blocks divide among them.
struct Share {
  uint8_t member;
  uint8_t size;

  __device__ __forceinline__ Span of(Span all) const {
    if (size == 1) return all;
    const int length = ceil_div(all.size(), size);
    const int begin = all.begin + member * length;
    return {begin, lesser(begin + length, all.end)};
  }
};

// Deals a share of the ROIs that reach `tile` to `seats` seats at a time, in order. The whole block
// calls `visit(k)` together, each thread with the ROI of its own `seat`, or with kNoRoi.
template <int kWarps, typename Rois, typename Visit>
__device__ __forceinline__ void for_each_roi_reaching(const Tile& tile, const Rois& rois,
                                                      Share share, int seat, int seats,
                                                      const Visit& visit) {
  __shared__ unsigned hits[kWarpSize];
  static_assert(kRoisPerScan == kWarpSize * kWarpSize, "a bit for each, and a word for each lane");
  const auto [begin, end] = share.of(rois.candidates(tile));
  for (int first = begin; first < end; first += kRoisPerScan) {
#pragma unroll Rois::kTestsInFlight
    for (int i = 0; i < kWarpSize / kWarps; ++i) {
      const int word = i * kWarps + warp_index();
      const int k = first + word * kWarpSize + lane_index();
      const unsigned lanes = lanes_where(rois.hits(k, end, tile));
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

}  // namespace detection_ops::cuda
