// The arguments that the NMS ops share.
#pragma once

#include "core/boxes/nms.h"
#include "ops/checks.h"

namespace detection_ops {

// For ops that take upright boxes as xyxy alone.
BoxFormat xyxy_or_rotated(const Checks& check, int64_t code);

// One of NMS's metrics that suits the format, or with `for_box_iou`, kIof too.
Metric metric_of(const Checks& check, int64_t code, BoxFormat format, bool for_box_iou = false);

OverlapRule overlap_rule(const Checks& check, double threshold, int64_t offset, int64_t metric,
                         BoxFormat format);

// All but `kept`, which is null. Unlike a problem to solve, it may have a max_output of 0.
Nms nms_arguments(const Checks& check, const Tensor& boxes, const Tensor& scores,
                  const std::optional<Tensor>& groups, const OverlapRule& rule, BoxFormat format,
                  std::optional<int64_t> max_output);

}  // namespace detection_ops
