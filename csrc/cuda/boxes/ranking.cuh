// Sorts NMS's boxes by score.
#pragma once

#include "cuda/boxes/nms_status.cuh"
#include "cuda/boxes/nms_warp.cuh"
#include "cuda/boxes/solve.h"

namespace detection_ops::cuda {

// The caller's boxes, by row.
template <typename T>
struct InputBoxes {
  Nms problem;

  __device__ __forceinline__ Candidate<T> operator[](int row) const {
    return {problem.box<T>(row), problem.grouped() ? group_key(problem.groups, row) : 0};
  }
};

// Rows by descending score, then ascending row.
const int* rows_by_score(const View2d& scores, Context& context);

// Sanitised boxes in that order, with a status array in which none is decided.
template <typename T>
struct RankedBoxes : BoxList<T> {
  int* rows;
  StatusArray statuses;
};

// T is float or double.
template <typename T>
RankedBoxes<T> rank_by_score(const Nms& problem, Context& context);

__device__ __forceinline__ uint32_t group_sort_key(uint64_t group) {
  return static_cast<uint32_t>(group_hash(group, 31));
}

// The same boxes by ascending group_sort_key, and then by rank. Its `rows` are their ranks.
template <typename T>
RankedBoxes<T> sort_by_group(const RankedBoxes<T>& ranked, int count, Context& context);

}  // namespace detection_ops::cuda
