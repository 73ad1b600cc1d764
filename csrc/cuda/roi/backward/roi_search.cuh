// How a block of a backward pass finds the ROIs that overlap its tile.
#pragma once

#include "core/roi/rotated_grid.h"
#include "cuda/roi/backward/loose_grid.cuh"

namespace detection_ops::cuda {

// A block tests this many ROIs at a time: a bit for each, and a word for each lane.
constexpr int kRoisPerScan = kWarpSize * kWarpSize;

// An ROI's edges on one axis, in the pixels of its map.
struct alignas(16) Edges {
  double low;
  double high;
};

// The ROIs of one plane all have indices in [count - from_end, end). It is empty when zeroed.
struct PlaneRange {
  int from_end;
  int end;
};

// ROIs that an earlier launch has decoded.
struct DecodedRois {
  int count;
  union {
    Edges* edges;             // of each upright ROI's columns, then of its rows
    SampleLattice* lattices;  // of each rotated one
  };
  TileRange* tiles;
  // At most one of these narrows the search down.
  PlaneRange* plane_ranges;
  LooseGrid binned;

  // `Grid` is AlignGrid or PoolGrid.
  template <typename Grid>
  __device__ __forceinline__ auto axis(const Grid& grid, int k, bool vertical,
                                       const View4d& maps) const {
    const Edges own = edges[int64_t{2} * k + vertical];
    return grid.axis(vertical, own.low, own.high, vertical ? maps.height : maps.width);
  }
};

// Of `count` blocks that take a tile's candidates in turn.
struct Split {
  uint8_t index;
  uint8_t count;
};

// A split of the ROIs that may overlap a tile: `count` numbers from `first` on, `step` apart. They
// are indices of ROIs, or count through the loose grid's runs.
struct Candidates {
  int first;
  int step;
  int count;
  // For each run: the prefix sum of their lengths, and the offset from a number to its position.
  int ends[kWarpSize];
  int offsets[kWarpSize];

  // Warp-collective, in shared memory.
  __device__ __forceinline__ void find(const DecodedRois& rois, const Tile& tile, Split split) {
    Span all = {0, rois.count};
    if (rois.binned.is_built()) {
      const Span run = rois.binned.candidates(tile);
      const int end = warp_inclusive_sum(run.size());
      ends[lane_id()] = end;
      offsets[lane_id()] = run.end - end;
      all.end = shuffle(end, kWarpSize - 1);
    } else if (rois.plane_ranges) {
      const PlaneRange range = rois.plane_ranges[tile.plane];
      all = {rois.count - range.from_end, range.end};
    }
    if (lane_id() != 0) return;
    first = all.begin + split.index;
    step = split.count;
    count = first < all.end ? ceil_div(all.end - first, step) : 0;
  }

  __device__ __forceinline__ int roi_of(const DecodedRois& rois, int candidate) const {
    const int number = first + candidate * step;
    return rois.binned.is_built() ? binned_roi(rois, number) : number;
  }

  __device__ __forceinline__ int binned_roi(const DecodedRois& rois, int number) const {
    int run = 0;
#pragma unroll
    for (int half = kWarpSize / 2; half > 0; half /= 2) {
      if (ends[run + half - 1] <= number) run += half;
    }
    return rois.binned.roi_at(number + offsets[run]);
  }
};

// Yields the candidates that do overlap the tile, in order. Everything is block-collective.
template <int kWarps>
class RoiSearch {
 public:
  __device__ __forceinline__ RoiSearch(const DecodedRois& rois, const Tile& tile,
                                       const Candidates& candidates)
      : rois_(rois), tile_(tile), candidates_(candidates) {}

  __device__ __forceinline__ void rewind() { scanned_ = left_ = 0; }

  // Writes the next `room` ROIs, or as many as are left, to shared memory and returns their number.
  // A barrier comes before the writes, and the caller must add one after. An ROI is left out unless
  // `matters(k)`.
  template <typename Predicate>
  __device__ __forceinline__ int next(int room, int* found, const Predicate& matters) {
    int filled = 0;
    while (filled < room && (left_ > 0 || scanned_ < candidates_.count)) {
      if (left_ == 0) scan(matters);
      const int taken = min(room - filled, left_);
      if (taken > 0) take(taken, found + filled);
      filled += taken;
    }
    return filled;
  }

 private:
  __device__ __forceinline__ static unsigned* hits() {
    __shared__ unsigned words[kWarpSize];
    return words;
  }

  template <typename Predicate>
  __device__ __forceinline__ void scan(const Predicate& matters) {
    constexpr int kThreads = kWarps * kWarpSize;
    constexpr int kWords = kWarpSize / kWarps;
    __syncthreads();
    const int thread = unhoisted_thread_id();
    const int count = candidates_.count - scanned_;
    // Threads past the last candidate repeat it, so that all the loads are in flight together.
    int rois[kWords];
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      rois[i] =
          candidates_.first + (scanned_ + min(i * kThreads + thread, count - 1)) * candidates_.step;
    }
    if (rois_.binned.is_built()) {
#pragma unroll
      for (int& roi : rois) roi = candidates_.binned_roi(rois_, roi);
    }
    TileRange ranges[kWords];
#pragma unroll
    for (int i = 0; i < kWords; ++i) ranges[i] = rois_.tiles[rois[i]];
    const int row = tile_.row;
    const int column = tile_.column;
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      const bool overlaps = (i * kThreads + thread < count) & ranges[i].contains(row, column);
      const unsigned lanes = ballot(overlaps && matters(rois[i]));
      if (lane_id() == 0) hits()[i * kWarps + thread / kWarpSize] = lanes;
    }
    __syncthreads();
    scanned_ += kRoisPerScan;
    left_ = warp_sum(__popc(hits()[lane_id()]));
  }

  // A thread for each of `count` hits.
  __device__ __forceinline__ void take(int count, int* found) {
    __syncthreads();
    if (warp_id() * kWarpSize < count) {
      const unsigned own = hits()[lane_id()];
      const int inclusive = warp_inclusive_sum(__popc(own));
      const int hit = shuffle(inclusive, kWarpSize - 1) - left_ + threadIdx.x;
      const int word = warp_upper_bound(inclusive, hit);
      const int bit = nth_highest_bit(shuffle(own, word), shuffle(inclusive, word) - hit);
      const int candidate = scanned_ - kRoisPerScan + word * kWarpSize + bit;
      if (threadIdx.x < count) found[threadIdx.x] = candidates_.roi_of(rois_, candidate);
    }
    left_ -= count;
  }

  const DecodedRois& rois_;
  const Tile& tile_;
  const Candidates& candidates_;
  int scanned_ = 0;
  int left_ = 0;  // hits of the last scan
};

}  // namespace detection_ops::cuda
