// The inner loops of the ops on boxes, as a table of functions (see cpu/simd/dispatch.h).
#pragma once

#include "core/boxes/overlap.h"
#include "cpu/simd/dispatch.h"

namespace detection_ops::cpu {

// A structure of arrays, for testing one box against several at once.
constexpr int kBlockSize = 16;

template <typename T>
struct alignas(64) BoxBlock {
  T x1[kBlockSize], y1[kBlockSize], x2[kBlockSize], y2[kBlockSize], area[kBlockSize];
};

// Likewise, the children of a BVH node.
template <typename T>
struct alignas(64) BoundsBlock {
  T x1[kBlockSize], y1[kBlockSize], x2[kBlockSize], y2[kBlockSize];
  T min_area[kBlockSize], max_area[kBlockSize];
};

// One level of a BVH traversal. Of the `count` blocks that `parents` names, writes each entry whose
// overlap with `box` may exceed the threshold to `children`, as `block * kBlockSize + lane`.
// Returns how many.
template <typename T, typename Block>
using TraverseLevel = int (*)(const Overlap<T>& overlap, const Box<T>& box, const Block* blocks,
                              const int* parents, int count, int* children);

template <typename T>
struct ScoreRange {
  T above;
  T up_to;
};

// T is float or double.
template <typename T>
struct BoxKernels {
  // The first block with a box whose overlap exceeds the threshold, or null.
  const BoxBlock<T>* (*find_overlap)(const Overlap<T>& overlap, const Box<T>& box,
                                     const BoxBlock<T>* first, const BoxBlock<T>* last);
  TraverseLevel<T, BoundsBlock<T>> intersect_nodes;
  TraverseLevel<T, BoxBlock<T>> intersect_boxes;  // exact
  void (*iou_row)(const Box<T>& box, const BoxBlock<T>* columns, int count, T* row);
  // Writes the indices of the values in `range`, in any order, and returns how many. `count`
  // is at most tuning::kScoreRun, and `places` has room for that many. It prefetches as many values
  // at `next`.
  int (*filter_scores)(const T* values, int count, ScoreRange<T> range, const T* next, int* places);
};

struct BoxSimd : BoxKernels<float>, BoxKernels<double> {};

}  // namespace detection_ops::cpu
