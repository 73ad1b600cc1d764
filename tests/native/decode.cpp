// Decoding an R-CNN's candidates. Not in float64, where the last place of `exp` is the C library's.
#include "cpu/decode/solve.h"
#include "trial.h"

namespace detection_ops::native {
namespace {

constexpr int kImages = 2;
constexpr int kRows = 12;
constexpr int kColumns = 2;

View2d draw_table(Trial& trial, DType dtype, int rows, int columns, double low, double high) {
  std::vector<double> values(static_cast<size_t>(rows) * columns);
  for (double& value : values) {
    value = trial.one_in(30) ? trial.hostile() : trial.between(low, high);
  }
  return trial.input_2d(dtype, values, columns);
}

DType draw_decoder(Trial& trial, DecodeProblem& problem) {
  const DType dtype = trial.each({DType::kFloat16, DType::kBFloat16, DType::kFloat32});
  const DType box_type = trial.each({dtype, DType::kFloat32});
  problem.decoder = {{2, 2, 1, 1}, {0.5, 0.5, 1, 1}, 4, 1, dtype, box_type};
  return dtype;
}

template <typename Problem>
void solve_and_record(Trial& trial, Problem& problem) {
  problem.rows = kRows;
  problem.columns = kColumns;
  problem.images = kImages;
  problem.sizes[0] = {40, 60};
  problem.sizes[1] = {33, 21};
  const int64_t corners = problem.boxes_per_image() * kImages * 4;
  const int64_t scores = int64_t{kImages} * kRows * kColumns;
  problem.result_boxes = trial.output(problem.decoder.box_type, corners);
  problem.result_scores = trial.output(problem.scores.dtype, scores);
  cpu::solve(problem);
  trial.record(problem.decoder.box_type, problem.result_boxes, corners);
  trial.record(problem.scores.dtype, problem.result_scores, scores);
}

OPS_CASE(decode_proposals, trial) {
  DecodeProposals problem{};
  const DType dtype = draw_decoder(trial, problem);
  problem.scores = draw_table(trial, dtype, kImages, kRows, -1, 1);
  for (int i = 0; i < kColumns; ++i) {
    const View4d maps = trial.input_4d(dtype, {kImages, 12, 2, 3}, Layout::kGapped,
                                       [&] { return trial.between(-2, 2); });
    // Some of the chosen anchors are not among the level's 18.
    problem.levels[i] = {
        {maps.data, {maps.stride_n, maps.stride_c, maps.stride_y, maps.stride_x}, dtype},
        draw_table(trial, dtype, 3, 4, -20, 20),
        draw_table(trial, DType::kInt64, kImages, kRows / kColumns, -2, 20),
        maps.height,
        maps.width,
        16,
        16,
        i * kRows / kColumns};
  }
  solve_and_record(trial, problem);
}

OPS_CASE(decode_detections, trial) {
  constexpr int kFewer = 5;
  DecodeDetections problem{};
  const DType dtype = draw_decoder(trial, problem);
  problem.scores = draw_table(trial, dtype, kRows + kFewer, kColumns, 0, 1);
  problem.deltas = draw_table(trial, dtype, kRows + kFewer, 4 * kColumns, -2, 2);
  problem.proposals[0] = draw_table(trial, DType::kFloat32, kRows, 4, 0, 50);
  problem.proposals[1] = draw_table(trial, DType::kFloat32, kFewer, 4, 0, 50);
  problem.first_rows[1] = kRows;
  solve_and_record(trial, problem);
}

}  // namespace
}  // namespace detection_ops::native
