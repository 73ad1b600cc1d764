// The arguments that the NMS ops share.
#pragma once

#include "core/boxes/nms.h"
#include "ops/checks.h"

namespace detection_ops {

OverlapRule overlap_rule(const Checks& check, double threshold, int64_t offset, int64_t metric);

// All but `kept`, which is null. Unlike a problem to solve, it may have a max_output of 0.
Nms nms_arguments(const Checks& check, const Tensor& boxes, const Tensor& scores,
                  const std::optional<Tensor>& groups, const OverlapRule& rule,
                  std::optional<int64_t> max_output);

}  // namespace detection_ops
