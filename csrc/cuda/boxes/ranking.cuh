// Sorts NMS's boxes by score.
#pragma once

#include "cuda/boxes/nms_status.cuh"
#include "cuda/boxes/nms_warp.cuh"
#include "cuda/boxes/solve.h"

namespace detection_ops::cuda {

// The caller's boxes, by row.
template <typename Geometry>
struct InputBoxes {
  Nms problem;

  __device__ __forceinline__ GroupedBox<Geometry> whole(int row) const {
    return {problem.box(Geometry::from(problem.rule), row),
            problem.grouped() ? group_key(problem.groups, row) : 0};
  }
};

// Rows by descending score, then ascending row.
const int* rows_by_score(const View2d& scores, Context& context);

// Sanitised boxes in that order, with a status array in which none is decided.
template <typename Geometry>
struct RankedBoxes : BoxList<Geometry> {
  int* rows;
  StatusArray statuses;
};

template <typename Geometry>
RankedBoxes<Geometry> rank_by_score(const Nms& problem, Context& context);

__device__ __forceinline__ uint32_t group_sort_key(uint64_t group) {
  return static_cast<uint32_t>(group_hash(group, 31));
}

// The same boxes by ascending group_sort_key, and then by rank. Its `rows` are their ranks.
template <typename Geometry>
RankedBoxes<Geometry> sort_by_group(const RankedBoxes<Geometry>& ranked, int count,
                                    Context& context);

}  // namespace detection_ops::cuda
