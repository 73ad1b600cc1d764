// ROIAlign's backward pass, by gathering (see schedule.cuh): picks the kernel.
#include "cuda/roi/backward/roi_align.cuh"
#include "cuda/roi/backward/schedule.cuh"
#include "cuda/roi/transpose.cuh"

namespace detection_ops::cuda {

void solve(const RoiAlignBackward& problem, Context& context) {
  if (problem.rois.count == 0) return clear_gradients(problem, context);
  View4d grad = problem.pooled;
  if (grad.stride_c != 1 && may_transpose(problem) &&
      variants::transpose_grad.choose(grad.elements() >= tuning::kTransposeGradMinElements)) {
    grad = transpose({{grad}, 1}, problem.dtype, context).maps[0];
  }
  const bool narrow =
      variants::narrow.choose(grad.channels <= tuning::kNarrowMaxChannels || is_sparse(problem));
  (narrow ? gather_narrow : gather_wide)(problem, grad, context);
}

}  // namespace detection_ops::cuda
