// How a warp adds a list of bins to a quad of 2 x 2 pixels, in ROIAlign's backward pass.
//
// Each lane brings one bin. Lanes past the list's end bring one with no weight, so that the walk
// needs no tests. Both kinds of list live in shared memory, and add in the same order.
#pragma once

#include "cuda/common/vector.cuh"
#include "cuda/roi/backward/gather.cuh"

namespace detection_ops::cuda {

constexpr int kQuadPixels = 4;

template <typename W>
struct WeightedBin {
  int64_t offset;  // in the pooled gradient
  Vec<W, kQuadPixels> weights;
};

template <typename W, int kWidth>
struct QuadSums {
  TileSums<W, kWidth>& sums;
  int corner;

  __device__ __forceinline__ Vec<W, kWidth>& at(int pixel, int lane) const {
    return sums.at(corner + pixel / 2 * kTileSide + pixel % 2, lane);
  }
};

// Lanes take kLaneChannels each, and all walk the list together.
template <typename T, int kLaneChannels>
class WideList {
 public:
  using W = Wide<T>;
  static constexpr int kWidth = kLaneChannels;
  static constexpr int kMinBlocksPerSm = tuning::kAlignBackwardMinBlocksPerSm;

  __device__ __forceinline__ void add(const View4d& grad, int first_channel,
                                      const WeightedBin<W>& own, int count,
                                      const QuadSums<W, kWidth>& quad) {
    prefetch_bin(grad, first_channel, own.offset);
    __syncwarp();
    offsets_[lane_id()] = static_cast<uint64_t>(own.offset) / kWidth;
    weights_[lane_id()] = own.weights;
    __syncwarp();

    // Lanes past the last channel repeat it. Their sums are not written.
    const int channel = min(first_channel + lane_id() * kWidth, grad.channels - kWidth);
    const auto* bins = opaque(reinterpret_cast<const Vec<T, kWidth>*>(grad.at<T>(0, channel)));
    Sum sums[kQuadPixels];
#pragma unroll
    for (int i = 0; i < kQuadPixels; ++i) sums[i] = quad.at(i, lane_id());
    int done = 0;
#pragma unroll 1
    for (; count - done > kLoads / 2; done += kLoads) add_bins<kLoads>(done, bins, sums);
    if (done < count) add_bins<kLoads / 2>(done, bins, sums);

    W checksum = 0;
#pragma unroll
    for (const Sum& sum : sums) {
#pragma unroll
      for (const W value : sum.at) checksum += value;
    }
    if (!is_finite(checksum)) return add_non_finite(count, bins, quad);
#pragma unroll
    for (int i = 0; i < kQuadPixels; ++i) quad.at(i, lane_id()) = sums[i];
  }

 private:
  using Sum = Vec<W, kWidth>;
  static constexpr int kLoads = tuning::kAlignBackwardLoads;
  static_assert(kWarpSize % kLoads == 0, "the list is read in whole batches");

  // Prefetches the lines that the warp will read from one bin, so that a list's misses overlap.
  __device__ __forceinline__ static void prefetch_bin(const View4d& grad, int first_channel,
                                                      int64_t offset) {
    if (kWidth == 1 && grad.stride_c != 1) return;
    const T* first = grad.at<T>(0) + offset + first_channel;
#pragma unroll
    for (int c = 0; c < kWarpSize * kWidth; c += kCacheLine / sizeof(T)) {
      if (c < grad.channels - first_channel) prefetch(first + c);
    }
  }

  template <int kCount>
  __device__ __forceinline__ void add_bins(int first, const Vec<T, kWidth>* bins,
                                           Sum (&sums)[kQuadPixels]) const {
    const auto offsets = *reinterpret_cast<const Vec<Offset<kWidth>, kCount>*>(&offsets_[first]);
    Vec<T, kWidth> values[kCount];
#pragma unroll
    for (int bin = 0; bin < kCount; ++bin) {
      values[bin] = load_if<kWidth>(true, bins[offsets.at[bin]].at);
    }
#pragma unroll
    for (int bin = 0; bin < kCount; ++bin) {
      const Vec<W, kQuadPixels> weights = weights_[first + bin];
#pragma unroll
      for (int i = 0; i < kQuadPixels; ++i) axpy(sums[i], weights.at[i], values[bin]);
    }
  }

  // An infinite gradient, times a weight of zero, would spread to pixels that its bin never read.
  __device__ __forceinline__ void add_non_finite(int count, const Vec<T, kWidth>* bins,
                                                 const QuadSums<W, kWidth>& quad) const {
#pragma unroll 1
    for (int bin = 0; bin < count; ++bin) {
      const auto values = load_if<kWidth>(true, bins[offsets_[bin]].at);
#pragma unroll 1
      for (int i = 0; i < kQuadPixels; ++i) {
        const W weight = weights_[bin].at[i];
        if (weight != 0) axpy(quad.at(i, lane_id()), weight, values);
      }
    }
  }

  alignas(16) Offset<kWidth> offsets_[kWarpSize];  // in vectors
  Vec<W, kQuadPixels> weights_[kWarpSize];
};

// For maps of a few channels, which would leave most lanes idle. Each lane loads its own bin, so
// the list waits for memory once. Then a lane sums one channel of one pixel.
template <typename T>
class NarrowList {
 public:
  using W = Wide<T>;
  static constexpr int kWidth = 1;
  static constexpr int kMinBlocksPerSm = tuning::kAlignNarrowMinBlocksPerSm;
  static constexpr int kMaxChannels = 16 / sizeof(W);

  __device__ __forceinline__ void add(const View4d& grad, int /*first_channel*/,
                                      const WeightedBin<W>& own, int count,
                                      const QuadSums<W, 1>& quad) {
    Vec<W, kMaxChannels> values;
#pragma unroll
    for (int c = 0; c < kMaxChannels; ++c) {
      values.at[c] = widen(load_if<1>(c < grad.channels, grad.at<T>(0, c) + own.offset).at[0]);
    }
    __syncwarp();
    values_[lane_id()] = values;
    weights_[lane_id()] = own.weights;
    __syncwarp();

    const int pixel = lane_id() / kMaxChannels;
    const int channel = lane_id() % kMaxChannels;
    if (pixel >= kQuadPixels) return;
    W sum = quad.at(pixel, channel).at[0];
#pragma unroll 1
    for (int first = 0; first < count; first += kBatch) {
#pragma unroll
      for (int bin = first; bin < first + kBatch; ++bin) {
        const W weight = weights_[bin].at[pixel];
        const W value = values_[bin].at[channel];
        if (weight != 0) sum = fma(weight, value, sum);
      }
    }
    quad.at(pixel, channel) = {sum};
  }

 private:
  static constexpr int kBatch = kWarpSize / 4;

  Vec<W, kMaxChannels> values_[kWarpSize];
  Vec<W, kQuadPixels> weights_[kWarpSize];
};

}  // namespace detection_ops::cuda
