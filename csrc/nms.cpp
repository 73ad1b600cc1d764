// NMS, with or without groups: schema, checks and allocation.
#include "checks.h"
#include "op.h"

namespace detection_ops {
namespace {

template <typename Twin>
Tensor nms(const Tensor& boxes, const Tensor& scores, const std::optional<Tensor>& groups,
           double threshold, std::optional<int64_t> max_output, int64_t offset) {
  const Checks check(groups ? "batched_nms" : "nms", boxes);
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
  check.that(threshold >= 0, "iou_threshold", "zero or more", threshold);
  check.that(limit >= 0, "max_output", "zero or more", limit);
  check.that(offset == 0 || offset == 1, "offset", "0 or 1", offset);

  const int64_t room = lesser(limit, count);
  Tensor kept = allocate_vector(boxes, ScalarType::Long, room);
  if (room == 0) return kept;
  const Nms problem{table_of(boxes),
                    table_of(scores),
                    groups ? table_of(*groups) : Table{},
                    threshold,
                    static_cast<int>(offset),
                    static_cast<int>(room),
                    static_cast<int64_t*>(kept.mutable_data_ptr())};
  return head_of(kept, Twin::solve(problem, boxes));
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
      "int offset) -> Tensor");
}

OPS_REGISTER_TWINS(implement)

}  // namespace detection_ops
