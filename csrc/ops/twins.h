// How an op joins the dispatcher. Its checks and allocation are one function template, and the
// dispatcher picks the instance whose twin runs on the tensors' device.
//
// Include the family's two solve.h first: `cpu::solve` is looked up where it is written.
#pragma once

#include "ops/torch_api.h"

#ifdef DETECTION_OPS_WITH_CUDA
#include "ops/cuda_context.h"
#endif

namespace detection_ops {

struct CpuTwin {
  template <typename Problem>
  static auto solve(const Problem& problem, const Tensor& /*on_device*/) {
    return cpu::solve(problem);
  }
};

// NOLINTBEGIN(bugprone-macro-parentheses): the argument names a template
#ifdef DETECTION_OPS_WITH_CUDA
struct CudaTwin {
  template <typename Problem>
  static auto solve(const Problem& problem, const Tensor& on_device) {
    cuda::TorchContext context(on_device);
    return cuda::solve(problem, context);
  }
};

#define OPS_REGISTER_CUDA(implement)                        \
  STABLE_TORCH_LIBRARY_IMPL(detection_ops, CUDA, library) { \
    implement<CudaTwin>(library);                           \
  }
#else
#define OPS_REGISTER_CUDA(implement)
#endif

// Calls `implement<Twin>(library)` for each device in this build.
#define OPS_REGISTER_TWINS(implement)                      \
  STABLE_TORCH_LIBRARY_IMPL(detection_ops, CPU, library) { \
    implement<CpuTwin>(library);                           \
  }                                                        \
  OPS_REGISTER_CUDA(implement)
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace detection_ops
