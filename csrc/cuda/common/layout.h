// The CUDA twins of the copies in core/layout.h.
#pragma once

#include "core/layout.h"
#include "cuda/common/context.h"

namespace detection_ops::cuda {

void solve(const PackMaps& problem, Context& context);
void solve(const UnpackMaps& problem, Context& context);

}  // namespace detection_ops::cuda
