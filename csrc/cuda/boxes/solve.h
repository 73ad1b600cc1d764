// The CUDA twins of the ops on boxes. Those that return a count synchronize once to learn it.
#pragma once

#include "core/boxes/box_iou.h"
#include "core/boxes/merge_boxes.h"
#include "core/boxes/multiclass_nms.h"
#include "core/boxes/nms.h"
#include "core/boxes/soft_nms.h"
#include "cuda/common/context.h"

namespace detection_ops::cuda {

int solve(const Nms& problem, Context& context);
int solve(const SoftNms& problem, Context& context);
int solve(const MergeBoxes& problem, Context& context);
void solve(const MulticlassNms& problem, Context& context);
void solve(const BoxIou& problem, Context& context);
void solve(const RotatedIouBackward& problem, Context& context);

}  // namespace detection_ops::cuda
