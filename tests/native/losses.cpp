// Focal loss, forward and backward.

#include "cpu/losses/solve.h"
#include "trial.h"

namespace detection_ops::native {

namespace {

OPS_CASE(focal_loss, trial) {
  const DType dtype = trial.each(kFloatingTypes);
  FocalLoss problem{};
  problem.classes = trial.each({1, 7, 1100});
  problem.gamma = trial.each({2.0, 1.5, 0.0});
  problem.positive_weight = 0.25;
  problem.negative_weight = 0.75;
  const int rows = problem.classes > 1000 ? 20 : 1200;
  const auto draw = [&](double limit) {
    std::vector<double> values(int64_t{rows} * problem.classes);
    for (double& value : values)
      value = trial.one_in(50) ? trial.hostile() : trial.between(-limit, limit);
    return trial.input_2d(dtype, values, problem.classes);
  };
  problem.logits = draw(20);
  if (trial.each({false, true})) problem.grad = draw(2);
  std::vector<double> labels(rows);
  for (double& label : labels) label = trial.below(problem.classes + 2) - 1;
  problem.labels = trial.input_2d(trial.any({DType::kInt16, DType::kInt64}), labels);

  const int64_t size = int64_t{rows} * problem.classes;
  problem.result = trial.output(dtype, size);
  cpu::solve(problem);
  trial.record(dtype, problem.result, size);
}

}  // namespace

}  // namespace detection_ops::native
