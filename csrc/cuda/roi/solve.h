// The CUDA twins of ROIAlign and ROIPool.
#pragma once

#include "core/roi/problems.h"
#include "cuda/common/context.h"

namespace detection_ops::cuda {

void solve(const RoiAlignForward& problem, Context& context);
void solve(const RoiAlignBackward& problem, Context& context);
void solve(const RoiPoolForward& problem, Context& context);
void solve(const RoiPoolBackward& problem, Context& context);

}  // namespace detection_ops::cuda
