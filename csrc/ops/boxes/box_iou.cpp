// IoU, pairwise or paired: schemas, checks and allocation.
#include <utility>

#include "cpu/boxes/solve.h"
#include "cuda/boxes/solve.h"
#include "ops/boxes/arguments.h"
#include "ops/twins.h"

namespace detection_ops {
namespace {

// With a batch axis, if the tensor has none.
StridedView batched_view(const Tensor& tensor, bool batched) {
  const StridedView view = strided_view(tensor);
  return batched ? view : StridedView{view.data, {0, view.strides[0], view.strides[1]}, view.dtype};
}

// All but the result, whose pointer is null.
BoxIou iou_arguments(const Checks& check, const Tensor& boxes1, const Tensor& boxes2,
                     int64_t metric, bool paired, BoxFormat format) {
  constexpr int64_t kAny = Checks::kAny;
  const bool batched = boxes1.defined() && boxes1.dim() == 3;
  if (batched) {
    check.boxes(boxes1, "boxes1", "B, N", {kAny, kAny}, format);
    check.boxes(boxes2, "boxes2", paired ? "B, N" : "B, M",
                {boxes1.size(0), paired ? boxes1.size(1) : kAny}, format);
  } else {
    check.boxes(boxes1, "boxes1", "N", {kAny}, format);
    check.boxes(boxes2, "boxes2", paired ? "N" : "M", {paired ? boxes1.size(0) : kAny}, format);
  }
  check.real(boxes1, "boxes1");
  check.real(boxes2, "boxes2");
  const auto sets_of = [&](const Tensor& boxes) {
    return BoxSets{batched_view(boxes, batched), static_cast<int>(boxes.size(batched ? 1 : 0)),
                   format};
  };
  const BoxSets rows = sets_of(boxes1), columns = sets_of(boxes2);
  const bool wide = rows.boxes.dtype == DType::kFloat64 || columns.boxes.dtype == DType::kFloat64;
  return {rows,
          columns,
          batched ? static_cast<int>(boxes1.size(0)) : 1,
          wide ? DType::kFloat64 : DType::kFloat32,
          nullptr,
          metric_of(check, metric, format, /*for_box_iou=*/true),
          paired};
}

// Calls `use` with the result's shape.
template <typename Use>
auto with_result_shape(const BoxIou& problem, bool batched, const Use& use) {
  const int64_t batch = problem.batch, rows = problem.rows.count, columns = problem.columns.count;
  if (problem.paired) return batched ? use({batch, rows}) : use({rows});
  return batched ? use({batch, rows, columns}) : use({rows, columns});
}

using Shape = std::initializer_list<int64_t>;

template <typename Twin>
Tensor measure(const Checks& check, const Tensor& boxes1, const Tensor& boxes2, int64_t metric,
               bool paired, BoxFormat format) {
  BoxIou problem = iou_arguments(check, boxes1, boxes2, metric, paired, format);
  const ScalarType type = problem.dtype == DType::kFloat64 ? ScalarType::Double : ScalarType::Float;
  Tensor iou = with_result_shape(problem, boxes1.dim() == 3,
                                 [&](Shape shape) { return allocate_dense(boxes1, type, shape); });
  if (iou.numel() == 0) return iou;
  problem.iou = iou.mutable_data_ptr();
  Twin::solve(problem, boxes1);
  return iou;
}

template <typename Twin>
Tensor box_iou(const Tensor& boxes1, const Tensor& boxes2, int64_t metric, bool paired) {
  return measure<Twin>({"box_iou", boxes1}, boxes1, boxes2, metric, paired, BoxFormat::kXyxy);
}

template <typename Twin>
Tensor box_iou_rotated(const Tensor& boxes1, const Tensor& boxes2, int64_t metric, bool paired,
                       int64_t box_format) {
  const Checks check("box_iou", boxes1);
  return measure<Twin>(check, boxes1, boxes2, metric, paired, check.rotated_format(box_format));
}

template <typename Twin>
Tensor box_iou_rotated_backward(const Tensor& grad, const Tensor& boxes1, const Tensor& boxes2,
                                int64_t metric, bool paired, int64_t box_format, bool by_second) {
  const Checks check("box_iou_rotated_backward", grad);
  const BoxFormat format = check.rotated_format(box_format);
  const BoxIou forward = iou_arguments(check, boxes1, boxes2, metric, paired, format);
  const bool batched = boxes1.dim() == 3;
  with_result_shape(forward, batched,
                    [&](Shape shape) { check.tensor(grad, "grad", "box_iou's result", shape); });
  check.floating(grad, "grad");

  RotatedIouBackward problem{forward.rows,   forward.columns, forward.batch,
                             forward.metric, paired,          batched_view(grad, batched),
                             nullptr};
  if (paired) problem.grad.strides[2] = 0;
  if (by_second) {
    std::swap(problem.own, problem.others);
    problem.metric = transposed(problem.metric);
    if (!paired) std::swap(problem.grad.strides[1], problem.grad.strides[2]);
  }
  const Tensor& own = by_second ? boxes2 : boxes1;
  const auto type = is_floating(problem.own.boxes.dtype) ? own.scalar_type() : ScalarType::Double;
  const int64_t count = problem.own.count, fields = field_count(format);
  Tensor gradient = batched ? allocate_dense(grad, type, {problem.batch, count, fields})
                            : allocate_dense(grad, type, {count, fields});
  if (gradient.numel() == 0) return gradient;
  problem.result = gradient.mutable_data_ptr();
  Twin::solve(problem, grad);
  return gradient;
}

template <typename Twin>
void implement(Library& library) {
  library.impl("box_iou", TORCH_BOX(&box_iou<Twin>));
  library.impl("box_iou_rotated", TORCH_BOX(&box_iou_rotated<Twin>));
  library.impl("box_iou_rotated_backward", TORCH_BOX(&box_iou_rotated_backward<Twin>));
}

}  // namespace

// Exported programs store these schemas. They may gain arguments with defaults, and nothing else.
STABLE_TORCH_LIBRARY_FRAGMENT(detection_ops, library) {
  library.def("box_iou(Tensor boxes1, Tensor boxes2, int metric=0, bool paired=False) -> Tensor");
  library.def(
      "box_iou_rotated(Tensor boxes1, Tensor boxes2, int metric, bool paired, int box_format) "
      "-> Tensor");
  library.def(
      "box_iou_rotated_backward(Tensor grad, Tensor boxes1, Tensor boxes2, int metric, "
      "bool paired, int box_format, bool by_second) -> Tensor");
}

OPS_REGISTER_TWINS(implement)

}  // namespace detection_ops
