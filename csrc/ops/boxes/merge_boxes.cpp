// Merging overlapping boxes: schema, checks and allocation.
#include <tuple>

#include "cpu/boxes/solve.h"
#include "cuda/boxes/solve.h"
#include "ops/boxes/arguments.h"
#include "ops/twins.h"

namespace detection_ops {
namespace {

template <typename Twin>
std::tuple<Tensor, Tensor, Tensor, Tensor> merge_boxes(const Tensor& boxes, const Tensor& scores,
                                                       const std::optional<Tensor>& groups,
                                                       double threshold, int64_t metric,
                                                       int64_t method) {
  const Checks check("merge_boxes", boxes);
  const OverlapRule rule = overlap_rule(check, threshold, 0, metric, BoxFormat::kXyxy);
  Nms nms = nms_arguments(check, boxes, scores, groups, rule, BoxFormat::kXyxy, std::nullopt);
  check.that(method == 0 || method == 1, "method", "0 (union) or 1 (weighted)", method);

  const int count = nms.max_output;
  const auto box_type = is_floating(nms.boxes.dtype) ? boxes.scalar_type() : ScalarType::Double;
  const Tensor merged_boxes = allocate_dense(boxes, box_type, {count, 4});
  const Tensor merged_scores = allocate_dense(boxes, scores.scalar_type(), {count});
  const Tensor kept = allocate_dense(boxes, ScalarType::Long, {count});
  const Tensor owners = allocate_dense(boxes, ScalarType::Long, {count});
  if (count == 0) return {merged_boxes, merged_scores, kept, owners};
  nms.kept = int64_data(kept);
  const MergeBoxes problem{nms, method == 1, merged_boxes.mutable_data_ptr(),
                           merged_scores.mutable_data_ptr(), int64_data(owners)};
  const int clusters = Twin::solve(problem, boxes);
  return {prefix_of(merged_boxes, clusters), prefix_of(merged_scores, clusters),
          prefix_of(kept, clusters), owners};
}

template <typename Twin>
void implement(Library& library) {
  library.impl("merge_boxes", TORCH_BOX(&merge_boxes<Twin>));
}

}  // namespace

// Exported programs store this schema. It may gain arguments with defaults, and nothing else.
STABLE_TORCH_LIBRARY_FRAGMENT(detection_ops, library) {
  library.def(
      "merge_boxes(Tensor boxes, Tensor scores, Tensor? idxs, float iou_threshold, int metric, "
      "int method) -> (Tensor, Tensor, Tensor, Tensor)");
}

OPS_REGISTER_TWINS(implement)

}  // namespace detection_ops
