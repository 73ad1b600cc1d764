// A detector's post-processing for a batch: schema, checks and allocation.
#include <cmath>
#include <tuple>
#include <utility>

#include "cpu/boxes/solve.h"
#include "cuda/boxes/solve.h"
#include "ops/boxes/arguments.h"
#include "ops/twins.h"

namespace detection_ops {
namespace {

template <typename Twin>
std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> multiclass_nms(
    const Tensor& boxes, const Tensor& scores, double score_threshold, double iou_threshold,
    int64_t max_detections, std::optional<int64_t> top_k, bool class_agnostic, bool multi_label,
    int64_t box_format, int64_t metric) {
  constexpr int64_t kAny = Checks::kAny;
  const Checks check("multiclass_nms", boxes);
  const BoxFormat format = check.box_format(box_format);
  const bool per_class = boxes.defined() && boxes.dim() == 4;
  if (per_class) {
    check.boxes(boxes, "boxes", "B, N, C", {kAny, kAny, kAny}, format);
  } else {
    check.boxes(boxes, "boxes", "B, N", {kAny, kAny}, format);
  }
  check.real(boxes, "boxes");
  const int64_t images = boxes.size(0);
  const int64_t rows = boxes.size(1);
  check.tensor(scores, "scores", "[B, N, C]", {images, rows, per_class ? boxes.size(2) : kAny});
  check.floating(scores, "scores");
  const int64_t classes = scores.size(2);
  check.that(rows * classes <= kMaxExtent, "scores", "at most 2^31 - 2^16 for each image",
             rows * classes);
  check.that(!std::isnan(score_threshold), "score_threshold", "a number", score_threshold);
  check.that(max_detections >= 0 && max_detections <= kMaxExtent, "max_detections",
             "from 0 to 2^31 - 2^16", max_detections);
  const int64_t max_candidates = top_k.value_or(kMaxExtent);
  check.that(max_candidates >= 0, "pre_nms_top_k", "zero or more", max_candidates);
  const OverlapRule rule = overlap_rule(check, iou_threshold, 0, metric, format);

  StridedView box_array = strided_view(boxes);
  if (!per_class) box_array.strides[3] = std::exchange(box_array.strides[2], 0);
  const auto box_type = is_floating(box_array.dtype) ? boxes.scalar_type() : ScalarType::Double;
  const Tensor found_boxes =
      allocate_dense(boxes, box_type, {images, max_detections, field_count(format)});
  const Tensor found_scores = allocate_dense(boxes, scores.scalar_type(), {images, max_detections});
  const Tensor labels = allocate_dense(boxes, ScalarType::Long, {images, max_detections});
  const Tensor indices = allocate_dense(boxes, ScalarType::Long, {images, max_detections});
  const Tensor counts = allocate_dense(boxes, ScalarType::Long, {images});
  if (images > 0) {
    const MulticlassNms problem{box_array,
                                strided_view(scores),
                                static_cast<int>(images),
                                static_cast<int>(rows),
                                static_cast<int>(classes),
                                format,
                                score_threshold,
                                rule,
                                class_agnostic,
                                multi_label,
                                static_cast<int>(min(max_candidates, kMaxExtent)),
                                static_cast<int>(max_detections),
                                {found_boxes.mutable_data_ptr(), found_scores.mutable_data_ptr(),
                                 int64_data(labels), int64_data(indices), int64_data(counts)}};
    Twin::solve(problem, boxes);
  }
  return {found_boxes, found_scores, labels, indices, counts};
}

template <typename Twin>
void implement(Library& library) {
  library.impl("multiclass_nms", TORCH_BOX(&multiclass_nms<Twin>));
}

}  // namespace

// Exported programs store this schema. It may gain arguments with defaults, and nothing else.
STABLE_TORCH_LIBRARY_FRAGMENT(detection_ops, library) {
  library.def(
      "multiclass_nms(Tensor boxes, Tensor scores, float score_threshold, float iou_threshold, "
      "SymInt max_detections, SymInt? pre_nms_top_k, bool class_agnostic, bool multi_label, "
      "int box_format, int metric) -> (Tensor, Tensor, Tensor, Tensor, Tensor)");
}

OPS_REGISTER_TWINS(implement)

}  // namespace detection_ops
