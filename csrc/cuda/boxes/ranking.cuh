// Puts NMS's boxes in order.
#pragma once

#include "cuda/boxes/nms_status.cuh"
#include "cuda/boxes/nms_warp.cuh"
#include "cuda/boxes/solve.h"

namespace detection_ops::cuda {

// Rows by descending score, then ascending row.
const int* rows_by_score(const Table& scores, Context& context);

// Sanitised boxes in that order, with a ledger in which none is settled.
template <typename T>
struct RankedBoxes : BoxList<T> {
  int* rows;
  Ledger ledger;
};

// T is float or double.
template <typename T>
RankedBoxes<T> rank_by_score(const Nms& problem, Context& context);

__device__ __forceinline__ uint32_t regrouping_hash(uint64_t group) {
  return static_cast<uint32_t>(group_hash(group, 31));
}

// The same boxes by ascending regrouping_hash, and then by rank. Its `rows` are their ranks.
template <typename T>
RankedBoxes<T> regroup(const RankedBoxes<T>& ranked, int count, Context& context);

}  // namespace detection_ops::cuda
