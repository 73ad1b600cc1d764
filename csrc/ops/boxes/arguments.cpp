#include "ops/boxes/arguments.h"

namespace detection_ops {

OverlapRule overlap_rule(const Checks& check, double threshold, int64_t offset, int64_t metric) {
  check.that(threshold >= 0, "iou_threshold", "zero or more", threshold);
  check.that(offset == 0 || offset == 1, "offset", "0 or 1", offset);
  check.that(metric >= 0 && metric <= static_cast<int>(Metric::kDiou), "metric",
             "0 (iou), 1 (ios) or 2 (diou)", metric);
  return {threshold, static_cast<int>(offset), static_cast<Metric>(metric)};
}

Nms nms_arguments(const Checks& check, const Tensor& boxes, const Tensor& scores,
                  const std::optional<Tensor>& groups, const OverlapRule& rule,
                  std::optional<int64_t> max_output) {
  // `torch.tensor([])` is how much detection code spells "no boxes".
  if (!boxes.defined() || boxes.dim() != 1 || boxes.numel() != 0) {
    check.tensor(boxes, "boxes", "[N, 4]", {Checks::kAny, 4});
  }
  check.real(boxes, "boxes");
  const int64_t count = boxes.size(0);
  check.tensor(scores, "scores", "[N]", {count});
  check.floating(scores, "scores");
  if (groups) {
    check.tensor(*groups, "idxs", "[N]", {count});
    check.real(*groups, "idxs");
  }
  const int64_t limit = max_output.value_or(count);
  check.that(limit >= 0, "max_output", "zero or more", limit);
  return {view_2d(boxes),
          view_2d(scores),
          groups ? view_2d(*groups) : View2d{},
          rule,
          static_cast<int>(min(limit, count)),
          nullptr};
}

}  // namespace detection_ops
