// NHWC copies of tensors, so that a warp's loads of adjacent channels coalesce.
#pragma once

#include "cuda/roi/solve.h"

namespace detection_ops::cuda {

// `from`, with a copy in place of each level that is not NHWC.
Pyramid transpose(const Pyramid& from, DType dtype, Context& context);

}  // namespace detection_ops::cuda
