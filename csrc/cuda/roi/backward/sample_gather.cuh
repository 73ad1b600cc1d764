// A deterministic transpose of bilinear sampling, for one tile of the gradient. The samples may lie
// anywhere, so nothing here knows of ROIs.
//
// Each thread of a block brings a sample. Ballots bin them, as a bitmask for each row and each
// column of cells, and the owner of a cell adds those in both masks, in the order of the threads:
//
//                     columns' masks
//                     0110  0011  0001
//   rows' masks 1100  0100    .     .       A cell is a quad of pixels that a warp owns, or a pixel
//               0111  0110  0011  0001      that a thread owns.
//
// A pixel may get thousands of terms, so up to 32 are summed by themselves and then added to it.
//
// Both gathers live in shared memory, and have:
//
//   Sums                     the TileSums that they add to
//   put(grad, first_channel, sample)
//   add_to(sums, grad)       after a barrier, and before another
#pragma once

#include "core/bilinear.h"
#include "cuda/roi/backward/bin_list.cuh"
#include "cuda/roi/backward/tile_sums.cuh"

namespace detection_ops::cuda {

constexpr int kGatherWarps = 8;
constexpr int kGatherThreads = kGatherWarps * kWarpSize;

template <typename W>
struct TileSample {
  BilinearTaps<W> taps;  // from the tile's corner
  // Its gradient's place in the [N, C, H, W] that was sampled into.
  int n;
  int y;
  int x;

  // It touches no tile.
  __device__ __forceinline__ static TileSample none() { return {{{-1}, {-1}}}; }
};

// The tile is kDown by kAcross cells, of kCell by kCell pixels.
template <typename W, int kCell, int kDown, int kAcross>
class BinnedSamples {
 public:
  // Warp-collective. Returns whether the sample touches the tile.
  __device__ __forceinline__ bool put(const BilinearTaps<W>& taps) {
    taps_[threadIdx.x] = taps;
    const bool in_rows = bin(taps.y, rows_);
    const bool in_columns = bin(taps.x, columns_);
    return in_rows && in_columns;
  }

  // The lanes of one warp whose samples touch a cell.
  __device__ __forceinline__ unsigned hits(int warp, int y, int x) const {
    return rows_[warp][y] & columns_[warp][x];
  }

  __device__ __forceinline__ BilinearTaps<W> operator[](int thread) const { return taps_[thread]; }

 private:
  template <int kCount>
  __device__ __forceinline__ static bool bin(const LinearTaps<W>& taps,
                                             unsigned (&masks)[kGatherWarps][kCount]) {
    static_assert(kCount <= kWarpSize, "a lane keeps each mask");
    const auto touches = [&](int first_cell, int end_cell) {
      return (taps.high() >= first_cell * kCell) & (taps.low < end_cell * kCell);
    };
    unsigned own = 0;
#pragma unroll
    for (int cell = 0; cell < kCount; ++cell) {
      const unsigned lanes = ballot(touches(cell, cell + 1));
      if (lane_id() == cell) own = lanes;
    }
    if (lane_id() < kCount) masks[warp_id()][lane_id()] = own;
    return touches(0, kCount);
  }

  BilinearTaps<W> taps_[kGatherThreads];
  unsigned rows_[kGatherWarps][kDown];
  unsigned columns_[kGatherWarps][kAcross];
};

// For many channels. A warp owns a column of quads, and its lanes take kWidth channels each.
template <typename T, int kWidth>
class QuadGather {
 public:
  using W = Wide<T>;
  static constexpr int kColumns = 2 * kGatherWarps;
  using Sums = TileSums<T, kWidth, kWarpSize, kColumns, kGatherThreads>;

  __device__ __forceinline__ void put(const View4d& grad, int /*first_channel*/,
                                      const TileSample<W>& sample) {
    samples_.put(sample.taps);
    offsets_[threadIdx.x] = offset_in_vectors<kWidth>(grad, sample.n, sample.y, sample.x);
  }

  __device__ __forceinline__ void add_to(const Sums& sums, const View4d& grad) {
#pragma unroll 1
    for (int y = 0; y < kDown; ++y) add_quad(sums, grad, y, warp_id());
  }

 private:
  static constexpr int kDown = Sums::kPixels / kColumns / 2;

  // The lanes list the quad's samples, one each, and accumulate the list.
  __device__ __forceinline__ void add_quad(const Sums& sums, const View4d& grad, int y, int x) {
    const unsigned hits = lane_id() < kGatherWarps ? samples_.hits(lane_id(), y, x) : 0;
    const int inclusive = warp_inclusive_sum(__popc(hits));
    const int total = shuffle(inclusive, kWarpSize - 1);
    const auto sum_at = [&](int pixel) -> auto& {
      return sums.at((2 * y + pixel / 2) * kColumns + 2 * x + pixel % 2, lane_id());
    };
#pragma unroll 1
    for (int listed = 0; listed < total; listed += kWarpSize) {
      // Lanes past the end list the last sample again, with no weight.
      const int index = min(listed + lane_id(), total - 1);
      const int warp = warp_upper_bound(inclusive, index);
      const int lane = nth_highest_bit(shuffle(hits, warp), shuffle(inclusive, warp) - index);
      const int thread = warp * kWarpSize + lane;
      const BilinearTaps<W> taps = samples_[thread];
      WeightedBin<W, kWidth> bin = {offsets_[thread]};
#pragma unroll
      for (int pixel = 0; pixel < kQuadPixels; ++pixel) {
        const W weight = taps.weight_of(2 * y + pixel / 2, 2 * x + pixel % 2);
        bin.weights.at[pixel] = listed + lane_id() < total ? weight : 0;
      }
      lists_[warp_id()].add(grad, sums.first_channel(), bin, min(total - listed, kWarpSize),
                            sum_at);
    }
  }

  BinList<T, kWidth, true> lists_[kGatherWarps];
  Offset<kWidth> offsets_[kGatherThreads];
  BinnedSamples<W, 2, kDown, kGatherWarps> samples_;
};

// For channels too few to fill a warp. A thread owns a pixel, for all of a slab's.
template <typename T>
class PixelGather {
 public:
  using W = Wide<T>;
  static constexpr int kChannels = kTileVectors / kGatherThreads;
  static constexpr int kColumns = 16;
  using Sums = TileSums<T, 1, kChannels, kColumns, kGatherThreads>;

  // The sample's own thread loads its gradient, so all of a block's loads are in flight together.
  __device__ __forceinline__ void put(const View4d& grad, int first_channel,
                                      const TileSample<W>& sample) {
    if (!samples_.put(sample.taps)) return;
    const T* from = grad.at<T>(sample.n, first_channel, sample.y, sample.x);
    Vec<T, kChannels> values;
#pragma unroll
    for (int c = 0; c < kChannels; ++c, from += grad.stride_c) {
      values.at[c] = load_if<1>(c < grad.channels - first_channel, from).at[0];
    }
    store(gradients_[threadIdx.x].at, values);
  }

  __device__ __forceinline__ void add_to(const Sums& sums, const View4d& /*grad*/) const {
    const int y = threadIdx.x / kColumns;
    const int x = threadIdx.x % kColumns;
    Vec<W, kChannels> sum;
#pragma unroll
    for (int c = 0; c < kChannels; ++c) sum.at[c] = sums.at(threadIdx.x, c).at[0];
#pragma unroll 1
    for (int warp = 0; warp < kGatherWarps; ++warp) {
      unsigned hits = samples_.hits(warp, y, x);
      if (hits == 0) continue;
      Vec<W, kChannels> subtotal = {};
      for (; hits != 0; hits &= hits - 1) {
        const int thread = warp * kWarpSize + lowest_bit(hits);
        axpy(subtotal, samples_[thread].weight_of(y, x), gradients_[thread]);
      }
      add(sum, subtotal);
    }
#pragma unroll
    for (int c = 0; c < kChannels; ++c) sums.at(threadIdx.x, c).at[0] = sum.at[c];
  }

 private:
  Vec<T, kChannels> gradients_[kGatherThreads];
  BinnedSamples<W, 1, kGatherThreads / kColumns, kColumns> samples_;
};

}  // namespace detection_ops::cuda
