// Channels-last copies of tensors, so that the lanes of a warp can read adjacent channels.
#pragma once

#include "cuda/roi/solve.h"
#include "cuda/roi/tuning.h"

namespace detection_ops::cuda {

// `from`, with a copy in place of each level that is not channels-last.
Pyramid transpose(const Pyramid& from, DType dtype, Context& context);

inline bool may_transpose(const Maps& pooled) {
  return pooled.channels >= tuning::kPackedFromChannels;
}

// The problem's pooled tensor, or a copy of it if it has `least` elements and channels enough.
inline Maps transpose_pooled(const RoiProblem& problem, int64_t least, Context& context) {
  const Maps& pooled = problem.pooled;
  const bool worth = may_transpose(pooled) && pooled.elements() >= least;
  return worth ? transpose({{pooled}, 1}, problem.dtype, context).maps[0] : pooled;
}

}  // namespace detection_ops::cuda
