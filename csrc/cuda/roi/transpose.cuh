// NHWC copies of tensors, so that a warp's loads of adjacent channels coalesce.
#pragma once

#include "cuda/roi/solve.h"
#include "cuda/roi/tuning.h"
#include "cuda/roi/variants.h"

namespace detection_ops::cuda {

// `from`, with a copy in place of each level that is not NHWC.
Pyramid transpose(const Pyramid& from, DType dtype, Context& context);

inline bool may_transpose(const View4d& pooled) {
  return pooled.channels >= tuning::kNhwcMinChannels;
}

// The problem's pooled tensor, or a copy of it if it has `min_elements` elements and channels
// enough.
inline View4d transpose_pooled(const RoiProblem& problem, int64_t min_elements, Context& context) {
  const View4d& pooled = problem.pooled;
  const bool worth = pooled.stride_c != 1 && may_transpose(pooled) &&
                     variants::transpose_grad.choose(pooled.elements() >= min_elements);
  return worth ? transpose({{pooled}, 1}, problem.dtype, context).maps[0] : pooled;
}

}  // namespace detection_ops::cuda
