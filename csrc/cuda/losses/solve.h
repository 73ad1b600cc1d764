// The CUDA twins of the losses. A label past the background gives a row of NaN.
#pragma once

#include "core/losses/focal_loss.h"
#include "cuda/common/context.h"

namespace detection_ops::cuda {

void solve(const FocalLoss& problem, Context& context);

}  // namespace detection_ops::cuda
