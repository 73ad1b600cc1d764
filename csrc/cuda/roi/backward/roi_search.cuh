// How a block of a backward pass finds the ROIs that overlap its tile.
#pragma once

#include "cuda/roi/backward/tiles.cuh"

namespace detection_ops::cuda {

constexpr int kNoRoi = -1;
constexpr int kNoPlane = -1;
// A block looks through this many ROIs at a time.
constexpr int kRoisPerScan = 1024;

__device__ __forceinline__ bool overlaps(const Footprint& footprint, const Tile& tile) {
  return footprint.rows.overlaps(tile.rows) & footprint.columns.overlaps(tile.columns);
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
  Footprint* footprints;
  int* planes;
  PlaneRange* plane_ranges;  // null if a search is not worth narrowing down

  __device__ __forceinline__ const Roi& operator[](int k) const { return rois[k]; }

  __device__ __forceinline__ Span candidates(const Tile& tile) const {
    const PlaneRange range = plane_ranges ? plane_ranges[tile.plane] : PlaneRange{count, count};
    return {count - range.from_end, range.end};
  }

  // Whether `k` is below `end`, and overlaps the tile. With no branch, several tests' loads are in
  // flight.
  __device__ __forceinline__ bool hits(int k, int end, const Tile& tile) const {
    const int plane = planes[min(k, end - 1)];
    const Footprint footprint = footprints[min(k, end - 1)];
    return (k < end) & (plane == tile.plane) & overlaps(footprint, tile);
  }
};

// The caller's boxes, which every block decodes for itself. That spares a small call a launch.
template <typename Grid>
struct InlineRois {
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
    return decoder.plane_of(roi) == tile.plane &&
           overlaps(footprint_of(grid, roi, tile.maps), tile);
  }
};

// One of `count` consecutive parts of a range that blocks divide among them.
struct Split {
  uint8_t index;
  uint8_t count;

  __device__ __forceinline__ Span of(Span all) const {
    if (count == 1) return all;
    const int length = ceil_div(all.size(), count);
    const int begin = all.begin + index * length;
    return {begin, min(begin + length, all.end)};
  }
};

// Assigns a split of the ROIs that overlap `tile` to `slots` slots at a time, in order. The whole
// block calls `visit(k)` together, each thread with the ROI of its own `slot`, or with kNoRoi.
template <int kWarps, typename Rois, typename Visit>
__device__ __forceinline__ void for_each_overlapping_roi(const Tile& tile, const Rois& rois,
                                                         Split split, int slot, int slots,
                                                         const Visit& visit) {
  __shared__ unsigned hits[kWarpSize];
  static_assert(kRoisPerScan == kWarpSize * kWarpSize, "a bit for each, and a word for each lane");
  const auto [begin, end] = split.of(rois.candidates(tile));
  for (int first = begin; first < end; first += kRoisPerScan) {
#pragma unroll Rois::kTestsInFlight
    for (int i = 0; i < kWarpSize / kWarps; ++i) {
      const int word = i * kWarps + warp_id();
      const int k = first + word * kWarpSize + lane_id();
      const unsigned lanes = ballot(rois.hits(k, end, tile));
      if (lane_id() == 0) hits[word] = lanes;
    }
    __syncthreads();
    const unsigned own = hits[lane_id()];
    __syncthreads();

    const int inclusive = warp_inclusive_sum(__popc(own));
    const int total = shuffle(inclusive, kWarpSize - 1);
    for (int done = 0; done < total; done += slots) {
      const int wanted = done + slot;
      const int word = warp_upper_bound(inclusive, wanted);
      const int bit = nth_highest_bit(shuffle(own, word), shuffle(inclusive, word) - wanted);
      visit(wanted < total ? first + word * kWarpSize + bit : kNoRoi);
    }
  }
}

}  // namespace detection_ops::cuda
