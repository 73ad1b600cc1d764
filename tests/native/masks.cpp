// Pasting masks.
#include <utility>

#include "cpu/masks/solve.h"
#include "trial.h"

namespace detection_ops::native {
namespace {

PasteMasks draw_problem(Trial& trial) {
  constexpr int kCount = 9;
  PasteMasks problem{};
  problem.dtype = trial.each(kFloatingTypes);
  problem.thresholded = trial.each({false, true});
  problem.threshold = trial.any({0.0, 0.5});
  const Shape image = trial.each({Shape{kCount, 1, 3, 2}, Shape{kCount, 1, 37, 53}});
  const Shape texels = {kCount, 1, 1 + trial.below(9), 1 + trial.below(9)};
  const Layout layout = trial.any({Layout::kContiguous, Layout::kGapped, Layout::kExpanded});
  problem.masks =
      trial.input_4d(problem.dtype, texels, layout, [&] { return trial.between(0, 1); });
  problem.box_scale = PasteMasks::box_scale_for(problem.masks);

  std::vector<double> corners;
  for (int row = 0; row < kCount; ++row) {
    const double x = trial.between(-0.5, 1) * image.width;
    const double y = trial.between(-0.5, 1) * image.height;
    for (const double corner : {x, y, x + trial.between(-3, 40), y + trial.between(-3, 40)}) {
      corners.push_back(trial.one_in(12) ? trial.hostile() : corner);
    }
  }
  const DType box_type = trial.each({DType::kFloat32, DType::kFloat64, DType::kInt64});
  problem.boxes = trial.input_2d(box_type, corners, 4);

  const DType pixel_type = problem.thresholded ? DType::kUInt8 : problem.dtype;
  problem.images = trial.output_4d(pixel_type, image, Layout::kContiguous);
  return problem;
}

void solve_forward(Trial& trial, const PasteMasks& problem) {
  cpu::solve(problem);
  trial.record(problem.thresholded ? DType::kUInt8 : problem.dtype, problem.images);
}

OPS_CASE(paste_masks, trial) {
  solve_forward(trial, draw_problem(trial));
}

OPS_CASE(paste_masks_aligned, trial) {
  PasteMasks problem = draw_problem(trial);
  problem.aligned = true;
  solve_forward(trial, problem);
}

OPS_CASE(paste_masks_backward, trial) {
  PasteMasksBackward problem{draw_problem(trial)};
  problem.aligned = std::exchange(problem.thresholded, false);
  const auto shape_of = [](const View4d& view) {
    return Shape{view.count, 1, view.height, view.width};
  };
  const Layout layout = trial.any({Layout::kContiguous, Layout::kGapped, Layout::kExpanded});
  problem.images = trial.input_4d(problem.dtype, shape_of(problem.images), layout,
                                  [&] { return trial.between(-1, 1); });
  problem.masks = trial.output_4d(problem.dtype, shape_of(problem.masks), Layout::kContiguous);
  cpu::solve(problem);
  trial.record(problem.dtype, problem.masks);
}

}  // namespace
}  // namespace detection_ops::native
