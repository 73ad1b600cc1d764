// A group of adjacent lanes takes a query, a piece or a pixel, and spans its channels:
//
//   warp   | query 0: 8 lanes x 16 B | query 1 | query 2 | query 3 |
#pragma once

#include "cuda/deform/sampling.cuh"
#include "cuda/deform/tuning.h"

namespace detection_ops::cuda {

// The smallest group of the backward pass, which has a lane for each corner or sample in flight.
constexpr int kQuad = 4;

struct LaneGroup {
  int size_log2;

  // For lanes that take `width` channels each.
  LaneGroup(const Sampling& sampling, int width, int min_size) {
    const int widest = max(sampling.rows.width() / width, tuning::kMinLanesAcrossGroups);
    const int most = min(widest, tuning::kMaxLanes);
    size_log2 = ceil_log2(max(min(sampling.channels / width, most), min_size));
  }

  OPS_INLINE int size() const { return 1 << size_log2; }
  __device__ __forceinline__ int rank() const { return threadIdx.x & (size() - 1); }
  __device__ __forceinline__ int number() const { return threadIdx.x >> size_log2; }

  // blockIdx.y picks a slab of as many channels as a group spans.
  int slabs(const Sampling& sampling, int width) const {
    return ceil_div(sampling.channels / width, size());
  }

  template <int kWidth>
  __device__ __forceinline__ int channel() const {
    return (blockIdx.y * size() + rank()) * kWidth;
  }

  // Calls `visit` with the size, of a quad or more, as an integral_constant.
  template <int kSize = kQuad, typename Visit>
  __device__ __forceinline__ void visit_size(const Visit& visit) const {
    if constexpr (kSize < tuning::kMaxLanes) {
      if (size() != kSize) return visit_size<2 * kSize>(visit);
    }
    visit(std::integral_constant<int, kSize>{});
  }
};

}  // namespace detection_ops::cuda
