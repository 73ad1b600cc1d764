// The CUDA twins of box decoding.
#pragma once

#include "core/decode/problems.h"
#include "cuda/common/context.h"

namespace detection_ops::cuda {

void solve(const DecodeProposals& problem, Context& context);
void solve(const DecodeDetections& problem, Context& context);

}  // namespace detection_ops::cuda
