// Soft-NMS: schema, checks and allocation.
#include <tuple>

#include "cpu/boxes/solve.h"
#include "cuda/boxes/solve.h"
#include "ops/boxes/arguments.h"
#include "ops/twins.h"

namespace detection_ops {
namespace {

template <typename Twin>
std::tuple<Tensor, Tensor> soft_nms(const Tensor& boxes, const Tensor& scores,
                                    const std::optional<Tensor>& groups, int64_t method,
                                    double sigma, double iou_threshold, double score_threshold,
                                    std::optional<int64_t> max_output, int64_t offset,
                                    int64_t box_format) {
  const Checks check("soft_nms", boxes);
  const BoxFormat format = xyxy_or_rotated(check, box_format);
  const OverlapRule rule = overlap_rule(check, iou_threshold, offset, 0, format);
  Nms nms = nms_arguments(check, boxes, scores, groups, rule, format, max_output);
  check.that(method == 0 || method == 1, "method", "0 (linear) or 1 (gaussian)", method);
  check.that(sigma > 0, "sigma", "more than zero", sigma);
  check.that(score_threshold >= 0, "score_threshold", "zero or more", score_threshold);

  const Tensor kept = allocate_dense(boxes, ScalarType::Long, {nms.max_output});
  const Tensor kept_scores = allocate_dense(boxes, scores.scalar_type(), {nms.max_output});
  if (nms.max_output == 0) return {kept, kept_scores};
  nms.kept = int64_data(kept);
  const SoftNms problem{nms, method == 1, sigma, score_threshold, kept_scores.mutable_data_ptr()};
  const int count = Twin::solve(problem, boxes);
  return {prefix_of(kept, count), prefix_of(kept_scores, count)};
}

template <typename Twin>
void implement(Library& library) {
  library.impl("soft_nms", TORCH_BOX(&soft_nms<Twin>));
}

}  // namespace

// Exported programs store this schema. It may gain arguments with defaults, and nothing else.
STABLE_TORCH_LIBRARY_FRAGMENT(detection_ops, library) {
  library.def(
      "soft_nms(Tensor boxes, Tensor scores, Tensor? idxs, int method, float sigma, "
      "float iou_threshold, float score_threshold, SymInt? max_output, int offset, "
      "int box_format=0) -> (Tensor, Tensor)");
}

OPS_REGISTER_TWINS(implement)

}  // namespace detection_ops
