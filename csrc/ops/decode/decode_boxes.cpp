// The private ops that decode an accelerated R-CNN's candidates: schemas, checks and allocation.
#include <tuple>
#include <vector>

#include "cpu/decode/solve.h"
#include "cuda/decode/solve.h"
#include "ops/checks.h"
#include "ops/twins.h"

namespace detection_ops {
namespace {

constexpr int64_t kAny = Checks::kAny;

using Integers = std::vector<int64_t>;
using Tensors = std::vector<Tensor>;

// Checks a flat list of `count` (y, x) pairs.
void check_pairs(const Checks& check, const Integers& pairs, const char* name, size_t count) {
  check.that(pairs.size() == 2 * count, name, "two numbers for each image or level", pairs.size());
  for (const int64_t value : pairs) {
    check.that(value >= 0 && value <= kMaxExtent, name, "from 0 to 2^31 - 2^16", value);
  }
}

BoxDecoder box_decoder(const Checks& check, const Tensor& deltas,
                       const std::vector<double>& weights, double max_log_scale, double min_side,
                       bool widen_exp) {
  check.that(weights.size() == 4, "weights", "4 numbers", weights.size());
  const DType dtype = check.floating(deltas, "deltas");
  const DType box_type = widen_exp && dtype != DType::kFloat64 ? DType::kFloat32 : dtype;
  BoxDecoder decoder{{}, {}, max_log_scale, min_side, dtype, box_type};
  for (size_t i = 0; i < 4; ++i) {
    decoder.weights[i] = weights[i];
    decoder.reciprocals[i] = 1 / weights[i];
  }
  return decoder;
}

ScalarType box_type_of(const BoxDecoder& decoder, const Tensor& deltas) {
  return decoder.box_type == decoder.delta_type ? deltas.scalar_type() : ScalarType::Float;
}

// Allocates the scores, and calls `solve` with `problem` set to each run of images in turn.
template <typename Solve>
std::tuple<Tensor, Tensor> solve_in_runs(DecodeProblem& problem, const Tensor& boxes,
                                         const Tensor& scores, const Integers& image_sizes,
                                         const Solve& solve) {
  const int64_t images = boxes.size(0);
  const Tensor table =
      allocate_dense(scores, scores.scalar_type(), {images, problem.rows, problem.columns});
  problem.scores = view_2d(scores);
  problem.result_boxes = boxes.mutable_data_ptr();
  problem.result_scores = table.mutable_data_ptr();
  for (int64_t first = 0; first < images; first += DecodeProblem::kMaxImages) {
    problem.first_image = static_cast<int>(first);
    problem.images = static_cast<int>(min(images - first, DecodeProblem::kMaxImages));
    for (int i = 0; i < problem.images; ++i) {
      const int64_t* size = &image_sizes[2 * (first + i)];
      problem.sizes[i] = {static_cast<int>(size[0]), static_cast<int>(size[1])};
    }
    solve();
  }
  return {boxes, table};
}

template <typename Twin>
std::tuple<Tensor, Tensor> decode_proposals(const Tensor& scores, const Tensors& chosen,
                                            const Tensors& deltas, const Tensors& cell_anchors,
                                            const Integers& strides, double min_score,
                                            const Integers& image_sizes,
                                            const std::vector<double>& weights,
                                            double max_log_scale, double min_side, bool widen_exp) {
  const Checks check("_decode_proposals", scores);
  check.tensor(scores, "scores", "[B, N]", {kAny, kAny});
  check.floating(scores, "scores");
  const int64_t images = scores.size(0);
  const size_t levels = deltas.size();
  check.that(levels >= 1 && levels <= DecodeProposals::kMaxLevels, "deltas", "1 to 8 levels",
             levels);
  check.that(chosen.size() == levels, "chosen", "one tensor a level", chosen.size());
  check.that(cell_anchors.size() == levels, "cell_anchors", "one tensor a level",
             cell_anchors.size());
  check_pairs(check, strides, "strides", levels);
  check_pairs(check, image_sizes, "image_sizes", images);

  DecodeProposals problem{};
  int64_t rows = 0;
  for (size_t i = 0; i < levels; ++i) {
    check.tensor(cell_anchors[i], "cell_anchors", "[A, 4]", {kAny, 4});
    check.floating(cell_anchors[i], "cell_anchors");
    check.tensor(deltas[i], "deltas", "[B, 4A, H, W]",
                 {images, 4 * cell_anchors[i].size(0), kAny, kAny});
    check.floating(deltas[i], "deltas");
    check.has_type(deltas[i], "deltas", deltas[0].scalar_type());
    check.tensor(chosen[i], "chosen", "[B, K]", {images, kAny});
    check.has_type(chosen[i], "chosen", ScalarType::Long);
    problem.levels[i] = {strided_view(deltas[i]),
                         view_2d(cell_anchors[i]),
                         view_2d(chosen[i]),
                         static_cast<int>(deltas[i].size(2)),
                         static_cast<int>(deltas[i].size(3)),
                         static_cast<int>(strides[2 * i]),
                         static_cast<int>(strides[2 * i + 1]),
                         static_cast<int>(rows)};
    rows += chosen[i].size(1);
  }
  check.tensor(scores, "scores", "[B, N]", {images, rows});
  problem.decoder = box_decoder(check, deltas[0], weights, max_log_scale, min_side, widen_exp);
  problem.min_score = min_score;
  problem.rows = static_cast<int>(rows);
  problem.columns = static_cast<int>(levels);

  const Tensor boxes =
      allocate_dense(scores, box_type_of(problem.decoder, deltas[0]), {images, rows, 4});
  return solve_in_runs(problem, boxes, scores, image_sizes, [&] { Twin::solve(problem, scores); });
}

template <typename Twin>
std::tuple<Tensor, Tensor> decode_detections(const Tensor& scores, const Tensor& deltas,
                                             const Tensors& proposals, const Integers& image_sizes,
                                             const std::vector<double>& weights,
                                             double max_log_scale, double min_side,
                                             bool widen_exp) {
  const Checks check("_decode_detections", scores);
  check.tensor(scores, "scores", "[R, C]", {kAny, kAny});
  check.floating(scores, "scores");
  const int64_t classes = scores.size(1);
  check.tensor(deltas, "deltas", "[R, 4C]", {scores.size(0), 4 * classes});
  check_pairs(check, image_sizes, "image_sizes", proposals.size());
  int64_t total = 0;
  int64_t rows = 0;
  for (const Tensor& image : proposals) {
    check.tensor(image, "proposals", "[N, 4]", {kAny, 4});
    check.real(image, "proposals");
    total += image.size(0);
    rows = max(rows, image.size(0));
  }
  check.that(total == scores.size(0), "proposals", "as many as the rows of scores", total);
  check.that(rows * classes <= kMaxExtent, "scores", "at most 2^31 - 2^16 for each image",
             rows * classes);

  DecodeDetections problem{};
  problem.decoder = box_decoder(check, deltas, weights, max_log_scale, min_side, widen_exp);
  problem.deltas = view_2d(deltas);
  problem.rows = static_cast<int>(rows);
  problem.columns = static_cast<int>(classes);

  const Shape4d shape = {static_cast<int64_t>(proposals.size()), rows, classes, 4};
  const Tensor boxes = allocate_4d(scores, box_type_of(problem.decoder, deltas), shape, false);
  int next_row = 0;
  return solve_in_runs(problem, boxes, scores, image_sizes, [&] {
    for (int i = 0; i < problem.images; ++i) {
      problem.proposals[i] = view_2d(proposals[problem.first_image + i]);
      problem.first_rows[i] = next_row;
      next_row += problem.proposals[i].rows;
    }
    Twin::solve(problem, scores);
  });
}

template <typename Twin>
void implement(Library& library) {
  library.impl("_decode_proposals", TORCH_BOX(&decode_proposals<Twin>));
  library.impl("_decode_detections", TORCH_BOX(&decode_detections<Twin>));
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(detection_ops, library) {
  library.def(
      "_decode_proposals(Tensor scores, Tensor[] chosen, Tensor[] deltas, Tensor[] cell_anchors, "
      "SymInt[] strides, float least_score, SymInt[] image_sizes, float[] weights, "
      "float max_growth, float least_side, bool widen_exp) -> (Tensor, Tensor)");
  library.def(
      "_decode_detections(Tensor scores, Tensor deltas, Tensor[] proposals, SymInt[] image_sizes, "
      "float[] weights, float max_growth, float least_side, bool widen_exp) -> (Tensor, Tensor)");
}

OPS_REGISTER_TWINS(implement)

}  // namespace detection_ops
