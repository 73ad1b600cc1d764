// How a warp adds a list of bins to a quad of 2 x 2 pixels, in ROIAlign's backward pass.
//
// Each lane brings one bin. Lanes past the list's end bring one with no weight, so that the walk
// needs no tests.
#pragma once

#include "cuda/common/vector.cuh"
#include "cuda/roi/backward/roi_align.cuh"
#include "cuda/roi/tuning.h"

namespace detection_ops::cuda {

template <typename W, int kWidth>
struct WeightedBin {
  Offset<kWidth> offset;  // in the pooled gradient
  Vec<W, kQuadPixels> weights;
};

// In shared memory. Lanes take kWidth channels each, and all walk the list together. With
// kSubtotals, a list is summed by itself and then added, which keeps a sum of many terms precise.
template <typename T, int kWidth, bool kSubtotals = false>
class BinList {
 public:
  using W = Wide<T>;

  // `sum_at(pixel)` is this lane's sum.
  template <typename SumAt>
  __device__ __forceinline__ void add(const View4d& grad, int first_channel,
                                      const WeightedBin<W, kWidth>& own, int count,
                                      const SumAt& sum_at) {
    if (lane_id() < count) prefetch_bin(grad, first_channel, own.offset);
    __syncwarp();
    offsets_[lane_id()] = own.offset;
    weights_[lane_id()] = own.weights;
    __syncwarp();

    // Lanes past the last channel repeat it. Their sums are not written.
    const int channel = min(first_channel + lane_id() * kWidth, grad.channels - kWidth);
    const auto* bins = opaque(reinterpret_cast<const Vec<T, kWidth>*>(grad.at<T>(0, channel)));
    Sum sums[kQuadPixels];
#pragma unroll
    for (int i = 0; i < kQuadPixels; ++i) sums[i] = kSubtotals ? Sum{} : sum_at(i);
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
    if (!is_finite(checksum)) {
      return kSubtotals ? add_non_finite_subtotals(count, bins, sum_at)
                        : add_non_finite(count, bins, sum_at);
    }
#pragma unroll
    for (int i = 0; i < kQuadPixels; ++i) {
      if constexpr (kSubtotals) cuda::add(sums[i], sum_at(i));
      sum_at(i) = sums[i];
    }
  }

 private:
  using Sum = Vec<W, kWidth>;
  static constexpr int kLoads = tuning::kAlignBackwardLoads;
  static_assert(kWarpSize % kLoads == 0, "the list is read in whole batches");

  // Prefetches the lines that the warp will read from one bin, so that a list's misses overlap.
  __device__ __forceinline__ static void prefetch_bin(const View4d& grad, int first_channel,
                                                      Offset<kWidth> offset) {
    if (kWidth == 1 && grad.stride_c != 1) return;
    const T* first = grad.at<T>(0) + uint64_t{offset} * kWidth + first_channel;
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
      const Sum wide = widen_words(values[bin]);
#pragma unroll
      for (int i = 0; i < kQuadPixels; ++i) axpy(sums[i], weights.at[i], wide);
    }
  }

  // An infinite gradient, times a weight of zero, would spread to pixels that its bin never read.
  template <typename SumAt>
  __device__ __forceinline__ void add_non_finite(int count, const Vec<T, kWidth>* bins,
                                                 const SumAt& sum_at) const {
#pragma unroll 1
    for (int bin = 0; bin < count; ++bin) {
      const auto values = load_if<kWidth>(true, bins[offsets_[bin]].at);
#pragma unroll 1
      for (int i = 0; i < kQuadPixels; ++i) {
        const W weight = weights_[bin].at[i];
        if (weight != 0) axpy(sum_at(i), weight, values);
      }
    }
  }

  // Finite channels of the same vector must round as usual.
  template <typename SumAt>
  __device__ __forceinline__ void add_non_finite_subtotals(int count, const Vec<T, kWidth>* bins,
                                                           const SumAt& sum_at) const {
#pragma unroll 1
    for (int i = 0; i < kQuadPixels; ++i) {
      Sum subtotal = {};
#pragma unroll 1
      for (int bin = 0; bin < count; ++bin) {
        const W weight = weights_[bin].at[i];
        axpy(subtotal, weight, load_if<kWidth>(weight != 0, bins[offsets_[bin]].at));
      }
      cuda::add(sum_at(i), subtotal);
    }
  }

  alignas(16) Offset<kWidth> offsets_[kWarpSize];  // in vectors
  Vec<W, kQuadPixels> weights_[kWarpSize];
};

}  // namespace detection_ops::cuda
