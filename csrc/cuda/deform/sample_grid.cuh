// How the kernels that go through the samples share them out. A lane group takes one head of a
// query. The samples of neighbouring queries overlap, so a block keeps to one head, or to as few as
// fill a cache line, and about half of its reads hit L1.
#pragma once

#include "cuda/common/launch.cuh"
#include "cuda/deform/image_runs.h"
#include "cuda/deform/lane_group.cuh"

namespace detection_ops::cuda {

// On a multiprocessor. That leaves registers for the loads of all four corners to be in flight.
constexpr int kSampleBlocks = 1024 / tuning::kSampleThreads;

class SampleGrid {
 public:
  // A lane takes `width` channels, of `bytes` each.
  SampleGrid(const Sampling& sampling, Span images, int width, int bytes, int min_lanes)
      : lanes_(sampling, width, min_lanes),
        first_image_(images.begin),
        places_(images.size() * sampling.heads * sampling.queries),
        by_queries_(sampling.queries) {
    while (sampling.heads % (2 << heads_log2_) == 0 &&
           (int64_t{sampling.channels} * bytes << heads_log2_) < kCacheLine) {
      ++heads_log2_;
    }
    by_head_runs_ = FastDivmod(sampling.heads >> heads_log2_);
  }

  LaunchConfig config(int slabs) const {
    return {ceil_div(places_, tuning::kSampleThreads / lanes_.size()), slabs,
            tuning::kSampleThreads};
  }

  OPS_INLINE LaneGroup lanes() const { return lanes_; }
  OPS_INLINE int first_image() const { return first_image_; }

  // A group past the end is given the last place, and must write nothing.
  __device__ __forceinline__ bool has_place() const { return number() < places_; }

  __device__ __forceinline__ Place place() const {
    const int own = min(number(), places_ - 1);
    const auto [run, query] = by_queries_.divmod(own >> heads_log2_);
    const auto [image, head_run] = by_head_runs_.divmod(run);
    const int head = head_run << heads_log2_ | (own & ((1 << heads_log2_) - 1));
    return {static_cast<unsigned>(first_image_ + image), static_cast<unsigned>(head),
            static_cast<unsigned>(query)};
  }

 private:
  __device__ __forceinline__ int number() const {
    return blockIdx.x * (tuning::kSampleThreads >> lanes_.size_log2) + lanes_.number();
  }

  LaneGroup lanes_;
  int first_image_;
  int places_;
  FastDivmod by_queries_;
  FastDivmod by_head_runs_;
  int heads_log2_ = 0;
};

// In shared memory: a slot for each lane's sample. They are padded so that groups which read the
// same rank's slot meet no bank conflict.
template <typename W>
struct Slots {
  static constexpr int kCount = tuning::kSampleThreads + tuning::kSampleThreads / 8;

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
