// IoU and the other overlaps. Paired boxes, and the backward pass, take a thread for each box.
#include "cuda/boxes/iou_rotated.cuh"
#include "cuda/boxes/iou_upright.cuh"
#include "cuda/boxes/solve.h"

namespace detection_ops::cuda {
namespace {

template <typename Geometry, typename Result>
__global__ void paired_kernel(const __grid_constant__ BoxIou problem) {
  for_own_item(problem.batch, problem.rows.count, [&](int64_t index, int set, int row) {
    const auto overlap = problem.geometry<Geometry>();
    const auto a = problem.rows.box(overlap, set, row), b = problem.columns.box(overlap, set, row);
    static_cast<Result*>(problem.iou)[index] =
        static_cast<Result>(overlap.measure(a, overlap.area(a), b, overlap.area(b)));
  });
}

__global__ void backward_kernel(const __grid_constant__ RotatedIouBackward problem) {
  for_own_item(problem.batch, problem.own.count,
               [&](int64_t /*index*/, int set, int row) { problem.write_gradient(set, row); });
}

}  // namespace

void solve(const BoxIou& problem, Context& context) {
  problem.visit_types([&](auto geometry, auto result) {
    using Result = decltype(result);
    if (!problem.paired) return fill_pairwise<Result>(geometry, problem, context);
    launch(paired_kernel<decltype(geometry), Result>, context,
           elementwise_config(int64_t{problem.batch} * problem.rows.count), problem);
  });
}

void solve(const RotatedIouBackward& problem, Context& context) {
  launch(backward_kernel, context, elementwise_config(int64_t{problem.batch} * problem.own.count),
         problem);
}

}  // namespace detection_ops::cuda
