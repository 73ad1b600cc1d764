// NMS, with or without groups: schema, checks and allocation.
#include "cpu/boxes/solve.h"
#include "cuda/boxes/solve.h"
#include "ops/boxes/arguments.h"
#include "ops/twins.h"

namespace detection_ops {
namespace {

template <typename Twin>
Tensor nms(const Tensor& boxes, const Tensor& scores, const std::optional<Tensor>& groups,
           double threshold, std::optional<int64_t> max_output, int64_t offset, int64_t metric,
           int64_t box_format) {
  const Checks check(groups ? "batched_nms" : "nms", boxes);
  const BoxFormat format = xyxy_or_rotated(check, box_format);
  const OverlapRule rule = overlap_rule(check, threshold, offset, metric, format);
  Nms problem = nms_arguments(check, boxes, scores, groups, rule, format, max_output);
  Tensor kept = allocate_dense(boxes, ScalarType::Long, {problem.max_output});
  if (problem.max_output == 0) return kept;
  problem.kept = int64_data(kept);
  return prefix_of(kept, Twin::solve(problem, boxes));
}

template <typename Twin>
void implement(Library& library) {
  library.impl("nms", TORCH_BOX(&nms<Twin>));
}

}  // namespace

// Exported programs store this schema. It may gain arguments with defaults, and nothing else.
STABLE_TORCH_LIBRARY_FRAGMENT(detection_ops, library) {
  library.def(
      "nms(Tensor boxes, Tensor scores, Tensor? idxs, float iou_threshold, SymInt? max_output, "
      "int offset, int metric=0, int box_format=0) -> Tensor");
}

OPS_REGISTER_TWINS(implement)

}  // namespace detection_ops
