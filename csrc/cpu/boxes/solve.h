// The CPU twins of the ops on boxes.
#pragma once

#include "core/boxes/box_iou.h"
#include "core/boxes/merge_boxes.h"
#include "core/boxes/multiclass_nms.h"
#include "core/boxes/nms.h"
#include "core/boxes/soft_nms.h"

namespace detection_ops::cpu {

int solve(const Nms& problem);
int solve(const SoftNms& problem);
int solve(const MergeBoxes& problem);
void solve(const MulticlassNms& problem);
void solve(const BoxIou& problem);
void solve(const RotatedIouBackward& problem);

}  // namespace detection_ops::cpu
