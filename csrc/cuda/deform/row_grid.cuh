// How kernels share out places. A group of adjacent lanes takes one, and spans its channels:
//
//   warp     | place 0: 8 lanes x 16 B | place 1 | place 2 | place 3 |
//
// The samples of neighbouring places overlap, and the kernels live on those hits in L1. So a block
// keeps to one head, or to as few as fill a cache line, and walks along a strip of the map.
#pragma once

#include <stdexcept>

#include "cuda/common/launch.cuh"
#include "cuda/deform/levels.cuh"
#include "cuda/deform/sampling.cuh"
#include "cuda/deform/tuning.h"

namespace detection_ops::cuda {

// What one launch counts in an int, with room for a last block to run past it.
constexpr int64_t kMaxCount = INT32_MAX - (1 << 20);
constexpr int kMaxRowThreads = 1024;

// How many `images` a launch can take, if each has `count` of something.
inline int images_per_run(int images, int64_t count) {
  if (count > kMaxCount) {
    throw std::length_error(
        "detection_ops: on CUDA, an image must have under 2^31 samples and pixels over all heads");
  }
  return static_cast<int>(min(kMaxCount / count, images));
}

// Calls `visit(run)` for each Span of up to `most` of the `images`.
template <typename Visit>
void for_each_run(int images, int most, const Visit& visit) {
  for (Span run = {0, 0}; run.end < images;) {
    run = {run.end, run.end + min(most, images - run.end)};
    visit(run);
  }
}

struct LaneGroup {
  int size_log2;

  OPS_INLINE int size() const { return 1 << size_log2; }
  __device__ __forceinline__ int rank() const { return threadIdx.x & (size() - 1); }

  template <typename T>
  __device__ __forceinline__ T broadcast(const T& value, int from_rank) const {
    return shuffle(value, lane_id() - rank() + from_rank);
  }

  // Its first of the slots in shared memory, one for each lane. They are padded so that groups
  // which read the same rank's slot meet no bank conflict.
  __device__ __forceinline__ int first_slot() const {
    const int first = threadIdx.x - rank();
    return first + (first >> max(size_log2, 3));
  }

  static OPS_INLINE int slots(int threads) { return threads + threads / 8; }
};

class RowGrid {
 public:
  // For `count` places in each head of `images`. A lane takes `width` channels of `bytes` each.
  RowGrid(const Sampling& sampling, Span images, int count, int width, int bytes, int min_lanes,
          const tuning::RowBlocks& blocks)
      : first_image_(images.begin),
        places_(images.size() * sampling.heads * count),
        by_count_(count),
        threads_(blocks.threads) {
    const int vectors = sampling.channels / width;
    const int widest =
        max(sampling.by_group_channels.value() / width, tuning::kMinLanesAcrossGroups);
    lanes_ = {ceil_log2(max(min(min(vectors, widest), blocks.max_lanes), min_lanes))};
    slabs_ = ceil_div(vectors, lanes_.size());
    while (sampling.heads % (2 << heads_log2_) == 0 &&
           (int64_t{sampling.channels} * bytes << heads_log2_) < kCacheLine) {
      ++heads_log2_;
    }
    by_head_runs_ = FastDivmod(sampling.heads >> heads_log2_);
    passes_ =
        clamp(places_ / (threads_ >> lanes_.size_log2) / tuning::kMinBlocks, 1, blocks.max_passes);
    // As many queries as pixels are taken to lie on them, as an encoder's do.
    const bool strips = count == sampling.pixels && variants::deform_strips.choose(true);
    strip_log2_ = strips ? blocks.strip_log2 : 0;
  }

  // blockIdx.y picks the channels, if `splits_channels`. A slot is of `slot_bytes`.
  LaunchConfig config(bool splits_channels, int slot_bytes) const {
    return {ceil_div(places_, (threads_ >> lanes_.size_log2) * passes_),
            splits_channels ? slabs_ : 1, threads_, LaneGroup::slots(threads_) * slot_bytes};
  }

  OPS_INLINE LaneGroup lanes() const { return lanes_; }
  OPS_INLINE int first_image() const { return first_image_; }

  // Calls `visit(place, owned)` with whole warps. A group past the end is given the last place.
  template <typename Visit>
  __device__ __forceinline__ void for_each_place(const LevelTable& levels,
                                                 const Visit& visit) const {
    const int groups = threads_ >> lanes_.size_log2;
    int number = blockIdx.x * passes_ * groups + (threadIdx.x >> lanes_.size_log2);
#pragma unroll 1
    for (int pass = 0; pass < passes_ && warp_any(number < places_); ++pass, number += groups) {
      visit(place_of(min(number, places_ - 1), levels), number < places_);
    }
  }

 private:
  __device__ __forceinline__ Place place_of(int number, const LevelTable& levels) const {
    auto [run, index] = by_count_.divmod(number >> heads_log2_);
    const auto [image, head_run] = by_head_runs_.divmod(run);
    if (strip_log2_ > 0 && levels.is_valid()) {
      index = levels.of_pixel(index).in_strips(index, strip_log2_);
    }
    return {first_image_ + image, head_run << heads_log2_ | (number & ((1 << heads_log2_) - 1)),
            index};
  }

  int first_image_;
  int places_;
  FastDivmod by_count_;
  FastDivmod by_head_runs_;
  int threads_;
  LaneGroup lanes_;
  int slabs_;
  int passes_;
  int heads_log2_ = 0;
  int strip_log2_;
};

}  // namespace detection_ops::cuda
