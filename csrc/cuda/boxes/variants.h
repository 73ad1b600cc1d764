// The kernel variants of the ops on boxes on CUDA. tuning.h has the thresholds that choose them.
#pragma once

#include "core/variant.h"

namespace detection_ops::cuda::variants {

// Instead of CUB's radix sort.
inline Variant rank_sort("cuda.nms.rank_sort");
// It sorts tiles and merges them, instead of taking one launch.
inline Variant tiled_rank_sort("cuda.nms.tiled_rank_sort");
// Sorts by group before testing pairs.
inline Variant group_sort("cuda.nms.group_sort");
// Instead of testing pairs. Above tuning::kPairwiseMaxCount it cannot be turned off.
inline Variant bvh("cuda.nms.bvh");
// nms_bitmask.cuh, on several blocks for each image, instead of nms_block.cuh.
inline Variant bitmask("cuda.multiclass_nms.bitmask");
// Finds the owners through a BVH of the kept boxes, instead of by testing them in order.
inline Variant owner_bvh("cuda.merge_boxes.bvh");

}  // namespace detection_ops::cuda::variants
