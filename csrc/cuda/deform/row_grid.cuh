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
constexpr int kMaxRowThreads = 256;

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

  // For lanes that take `width` channels each.
  LaneGroup(const Sampling& sampling, int width, int min_size) {
    const int widest = max(sampling.rows.width() / width, tuning::kMinLanesAcrossGroups);
    const int most = min(widest, tuning::kFixedMaxLanes);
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

  // Calls `visit` with the size, as an integral_constant.
  template <int kSize = 1, typename Visit>
  __device__ __forceinline__ void visit_size(const Visit& visit) const {
    if constexpr (kSize < tuning::kFixedMaxLanes) {
      if (size() != kSize) return visit_size<2 * kSize>(visit);
    }
    visit(std::integral_constant<int, kSize>{});
  }
};

class RowGrid {
 public:
  // A lane takes `width` channels, of `bytes` each.
  RowGrid(const Sampling& sampling, Span images, int width, int bytes)
      : lanes_(sampling, width, 1),
        first_image_(images.begin),
        places_(images.size() * sampling.heads * sampling.queries),
        by_queries_(sampling.queries) {
    while (sampling.heads % (2 << heads_log2_) == 0 &&
           (int64_t{sampling.channels} * bytes << heads_log2_) < kCacheLine) {
      ++heads_log2_;
    }
    by_head_runs_ = FastDivmod(sampling.heads >> heads_log2_);
    strip_log2_ = sampling.queries == sampling.pixels ? tuning::kStripLog2 : 0;
  }

  LaunchConfig config(int slabs) const {
    return {ceil_div(places_, tuning::kFixedThreads / lanes_.size()), slabs, tuning::kFixedThreads};
  }

  OPS_INLINE LaneGroup lanes() const { return lanes_; }
  OPS_INLINE int first_image() const { return first_image_; }

  // A group past the end is given the last place, and must write nothing.
  __device__ __forceinline__ bool has_place() const { return number() < places_; }

  __device__ __forceinline__ Place place(const LevelTable& table) const {
    const int own = min(number(), places_ - 1);
    auto [run, query] = by_queries_.divmod(own >> heads_log2_);
    const auto [image, head_run] = by_head_runs_.divmod(run);
    if (strip_log2_ > 0 && table.valid) query = table.of_pixel(query).in_strips(query, strip_log2_);
    const int head = head_run << heads_log2_ | (own & ((1 << heads_log2_) - 1));
    return {static_cast<unsigned>(first_image_ + image), static_cast<unsigned>(head),
            static_cast<unsigned>(query)};
  }

 private:
  __device__ __forceinline__ int number() const {
    return blockIdx.x * (tuning::kFixedThreads >> lanes_.size_log2) + lanes_.number();
  }

  LaneGroup lanes_;
  int first_image_;
  int places_;
  FastDivmod by_queries_;
  FastDivmod by_head_runs_;
  int heads_log2_ = 0;
  int strip_log2_;
};

// In shared memory: a slot for each lane's sample. They are padded so that groups which read the
// same rank's slot meet no bank conflict.
template <typename W>
struct Slots {
  static constexpr int kCount = tuning::kFixedThreads + tuning::kFixedThreads / 8;

  Vec<int, 4> corners[kCount];
  Vec<W, 4> values[kCount];

  // A group's others follow it.
  static __device__ __forceinline__ int first_of(LaneGroup lanes) {
    const int first = threadIdx.x - lanes.rank();
    return first + (first >> max(lanes.size_log2, 3));
  }
};

// A lane's sample, of the `count` that its group takes at a time. Lanes past those repeat the last.
template <typename W>
struct Round {
  int first_point;
  int count;
  int point;
  Level level;
  Sample<W> sample;
  Vec<int, 4> corners;
  bool valid;
};

// Calls `visit(round)` until the group has been through `query`'s points. The next round's inputs
// are in flight meanwhile.
template <typename W, typename Op, typename Query, typename Visit>
__device__ __forceinline__ void for_each_round(const Op& op, const Query& query, int points,
                                               const LevelTable& table, LaneGroup lanes,
                                               const Visit& visit) {
  const Level* from = table.levels;
  int point = min(lanes.rank(), points - 1);
  RawSample<W> raw = op.template read<W>(query, point);
#pragma unroll 1
  for (int first = 0; first < points; first += lanes.size()) {
    Round<W> round = {first, min(lanes.size(), points - first), point,
                      LevelTable::advance(from, point)};
    round.sample = op.locate(raw, query, point, round.level);
    round.corners = round.level.corners_of(round.sample);
    round.valid = round.sample.is_valid() && table.valid;
    point = min(point + lanes.size(), points - 1);
    if (first + lanes.size() < points) raw = op.template read<W>(query, point);
    visit(round);
  }
}

}  // namespace detection_ops::cuda
