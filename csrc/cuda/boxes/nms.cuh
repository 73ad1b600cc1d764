// The two ways to settle ranked boxes. Each queues its work, which ends by writing `length`, and
// does not wait. T is float or double.
#pragma once

#include "cuda/boxes/ranking.cuh"

namespace detection_ops::cuda {

template <typename T>
struct Suppression {
  RankedBoxes<T> ranked;
  Overlap<T> overlap;
  int count;
  int max_output;
  int64_t* kept_rows;
  int* length;

  __device__ __forceinline__ Candidate<T> box_at(int rank) const {
    return rank < count ? ranked[rank] : Candidate<T>::absent();
  }
};

// Few launches, but quadratic time. For up to tuning::kNmsPairsUpTo boxes.
template <typename T>
void settle_by_pairs(const Suppression<T>& nms, Context& context);

// Near-linear time, once the tree is built.
template <typename T>
void settle_by_tree(const Suppression<T>& nms, Context& context);

// Their last step, from a ledger that says which ranks are kept.
template <typename T>
void list_kept(const Suppression<T>& nms, Context& context);

}  // namespace detection_ops::cuda
