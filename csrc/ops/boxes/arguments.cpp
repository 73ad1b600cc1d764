#include "ops/boxes/arguments.h"

namespace detection_ops {

BoxFormat xyxy_or_rotated(const Checks& check, int64_t code) {
  return code == 0 ? BoxFormat::kXyxy : check.rotated_format(code);
}

Metric metric_of(const Checks& check, int64_t code, BoxFormat format, bool for_box_iou) {
  check.that(code >= 0 && code <= static_cast<int>(for_box_iou ? Metric::kIof : Metric::kProbIou),
             "metric", for_box_iou ? "from 0 (iou) to 4 (iof)" : "from 0 (iou) to 3 (probiou)",
             code);
  const auto metric = static_cast<Metric>(code);
  if (is_rotated(format)) {
    check.that(metric != Metric::kDiou, "metric",
               for_box_iou ? "'iou', 'ios', 'iof' or 'probiou' in a rotated format"
                           : "'iou', 'ios' or 'probiou' in a rotated format",
               "'diou'");
  } else {
    check.that(metric != Metric::kProbIou, "metric",
               for_box_iou ? "'iou', 'ios', 'iof' or 'diou' in an upright format"
                           : "'iou', 'ios' or 'diou' in an upright format",
               "'probiou'");
  }
  return metric;
}

OverlapRule overlap_rule(const Checks& check, double threshold, int64_t offset, int64_t metric,
                         BoxFormat format) {
  check.that(threshold >= 0, "iou_threshold", "zero or more", threshold);
  check.that(offset == 0 || offset == 1, "offset", "0 or 1", offset);
  check.that(offset == 0 || !is_rotated(format), "offset", "0 for rotated boxes", offset);
  return {threshold, static_cast<int>(offset), metric_of(check, metric, format)};
}

Nms nms_arguments(const Checks& check, const Tensor& boxes, const Tensor& scores,
                  const std::optional<Tensor>& groups, const OverlapRule& rule, BoxFormat format,
                  std::optional<int64_t> max_output) {
  // `torch.tensor([])` is how much detection code spells "no boxes".
  if (!boxes.defined() || boxes.dim() != 1 || boxes.numel() != 0) {
    check.boxes(boxes, "boxes", "N", {Checks::kAny}, format);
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
          format,
          nullptr};
}

}  // namespace detection_ops
