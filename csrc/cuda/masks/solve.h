// The CUDA twins of the ops on masks.
#pragma once

#include "core/masks/paste_masks.h"
#include "cuda/common/context.h"

namespace detection_ops::cuda {

void solve(const PasteMasks& problem, Context& context);
void solve(const PasteMasksBackward& problem, Context& context);

}  // namespace detection_ops::cuda
