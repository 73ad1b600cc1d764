// Copies between maps in any layout and the dense NHWC ones that kernels compute on. No extent is
// zero.
#pragma once

#include "core/views.h"

namespace detection_ops {

struct PackMaps {
  View4d from;  // with any strides
  DType dtype;
  void* to;  // dense NHWC: of `dtype` on CUDA, and of Wide<dtype> on the CPU
};

struct UnpackMaps {
  const void* from;  // dense NHWC, of Wide<dtype>
  View4d to;         // dense NCHW or NHWC
  DType dtype;
};

}  // namespace detection_ops
