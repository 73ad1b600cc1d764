// The CUDA twins of the deformable ops.
#pragma once

#include "core/deform/problems.h"
#include "cuda/common/context.h"

namespace detection_ops::cuda {

void solve(const AttentionForward& problem, Context& context);
void solve(const AttentionBackward& problem, Context& context);
void solve(const DeformIm2Col& problem, Context& context);
void solve(const DeformCol2Im& problem, Context& context);

}  // namespace detection_ops::cuda
