// Pairwise IoU: schema, checks and allocation.
#include "cpu/boxes/solve.h"
#include "cuda/boxes/solve.h"
#include "ops/checks.h"
#include "ops/twins.h"

namespace detection_ops {
namespace {

BoxSets sets_of(const Tensor& boxes) {
  StridedView array = strided_view(boxes);
  if (boxes.dim() == 2) array = {array.data, {0, array.strides[0], array.strides[1]}, array.dtype};
  return {array, static_cast<int>(boxes.size(boxes.dim() - 2))};
}

template <typename Twin>
Tensor box_iou(const Tensor& boxes1, const Tensor& boxes2) {
  constexpr int64_t kAny = Checks::kAny;
  const Checks check("box_iou", boxes1);
  const bool batched = boxes1.defined() && boxes1.dim() == 3;
  if (batched) {
    check.tensor(boxes1, "boxes1", "[B, N, 4]", {kAny, kAny, 4});
    check.tensor(boxes2, "boxes2", "[B, M, 4]", {boxes1.size(0), kAny, 4});
  } else {
    check.tensor(boxes1, "boxes1", "[N, 4]", {kAny, 4});
    check.tensor(boxes2, "boxes2", "[M, 4]", {kAny, 4});
  }
  check.real(boxes1, "boxes1");
  check.real(boxes2, "boxes2");

  const BoxSets rows = sets_of(boxes1);
  const BoxSets columns = sets_of(boxes2);
  const int batch = batched ? static_cast<int>(boxes1.size(0)) : 1;
  const bool wide = rows.boxes.dtype == DType::kFloat64 || columns.boxes.dtype == DType::kFloat64;
  const ScalarType type = wide ? ScalarType::Double : ScalarType::Float;
  Tensor iou = batched ? allocate_dense(boxes1, type, {batch, rows.count, columns.count})
                       : allocate_dense(boxes1, type, {rows.count, columns.count});
  if (iou.numel() > 0) {
    const DType dtype = wide ? DType::kFloat64 : DType::kFloat32;
    Twin::solve(BoxIou{rows, columns, batch, dtype, iou.mutable_data_ptr()}, boxes1);
  }
  return iou;
}

template <typename Twin>
void implement(Library& library) {
  library.impl("box_iou", TORCH_BOX(&box_iou<Twin>));
}

}  // namespace

// Exported programs store this schema. It may gain arguments with defaults, and nothing else.
STABLE_TORCH_LIBRARY_FRAGMENT(detection_ops, library) {
  library.def("box_iou(Tensor boxes1, Tensor boxes2) -> Tensor");
}

OPS_REGISTER_TWINS(implement)

}  // namespace detection_ops
