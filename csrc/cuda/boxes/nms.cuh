// The two algorithms for NMS of ranked boxes. Each queues its work, which ends by writing `length`,
// and does not synchronize.
#pragma once

#include "cuda/boxes/ranking.cuh"

namespace detection_ops::cuda {

template <typename Geometry>
struct RankedNms {
  RankedBoxes<Geometry> ranked;
  Geometry overlap;
  int count;
  int max_output;
  int64_t* kept_rows;
  int* length;

  __device__ __forceinline__ Candidate<Geometry> box_at(int rank) const {
    return rank < count ? ranked[rank] : Candidate<Geometry>::absent();
  }
};

// Few launches, but quadratic time. For up to tuning::kPairwiseMaxCount boxes.
template <typename Geometry>
void nms_pairwise(const RankedNms<Geometry>& nms, Context& context);

// Near-linear time, once the BVH is built.
template <typename Geometry>
void nms_bvh(const RankedNms<Geometry>& nms, Context& context);

// Their last step: a stream compaction of the ranks that the status array marks as kept.
template <typename Geometry>
void compact_kept(const RankedNms<Geometry>& nms, Context& context);

// The whole of NMS, which synchronizes. `op` is for error messages.
int run_nms(const char* op, const Nms& problem, Context& context);

}  // namespace detection_ops::cuda
