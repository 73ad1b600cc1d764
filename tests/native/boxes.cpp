// The ops on boxes alone.
#include <cmath>

#include "cpu/boxes/solve.h"
#include "trial.h"

namespace detection_ops::native {
namespace {

// Crowded, and half of them on whole pixels, so that some overlaps equal the threshold.
View2d draw_boxes(Trial& trial, DType dtype, int count) {
  const double field = 4 * std::sqrt(count);
  std::vector<double> corners;
  for (int row = 0; row < count; ++row) {
    const double x = trial.between(-field / 4, field);
    const double y = trial.between(-field / 4, field);
    const bool whole = trial.one_in(2);
    for (const double corner : {x, y, x + trial.between(-1, 12), y + trial.between(-1, 12)}) {
      corners.push_back(trial.one_in(60) ? trial.hostile() : whole ? std::floor(corner) : corner);
    }
  }
  return trial.input_2d(dtype, corners, 4);
}

// Whole numbers below `limit`, so that some tie.
View2d draw_column(Trial& trial, DType dtype, int count, int limit) {
  std::vector<double> values(count);
  for (double& value : values) value = trial.one_in(30) ? trial.hostile() : trial.below(limit) - 1;
  return trial.input_2d(dtype, values);
}

Nms draw_nms(Trial& trial, DType dtype, int count, int groups) {
  Nms problem{};
  problem.boxes = draw_boxes(trial, dtype, count);
  problem.scores = draw_column(trial, trial.any(kFloatingTypes), count, count);
  if (groups > 0) {
    const DType id_type = trial.any({DType::kInt64, DType::kUInt8, DType::kFloat32});
    problem.groups = draw_column(trial, id_type, count, groups);
  }
  problem.rule.threshold = trial.any({0.0, 0.25, 0.5, 0.7, 1.0});
  problem.rule.offset = trial.below(2);
  problem.rule.metric = trial.any({Metric::kIou, Metric::kIos, Metric::kDiou});
  problem.max_output = trial.one_in(4) ? 1 + trial.below(count) : count;
  problem.kept = static_cast<int64_t*>(trial.output(DType::kInt64, problem.max_output));
  return problem;
}

void solve_nms(Trial& trial, const Nms& problem) {
  trial.record(DType::kInt64, problem.kept, cpu::solve(problem));
}

OPS_CASE(nms, trial) {
  const DType dtype =
      trial.each({DType::kFloat16, DType::kBFloat16, DType::kFloat32, DType::kFloat64,
                  DType::kUInt8, DType::kUInt16, DType::kUInt32, DType::kUInt64, DType::kInt8,
                  DType::kInt16, DType::kInt32, DType::kInt64});
  const int count = trial.each({1, 17, 130, 700});
  solve_nms(trial, draw_nms(trial, dtype, count, trial.each({0, 3, 80})));
}

// Enough boxes for the threads to share one group, or to take a group each.
OPS_CASE(nms_of_many, trial) {
  const DType dtype = trial.each({DType::kFloat32, DType::kFloat64});
  solve_nms(trial, draw_nms(trial, dtype, 4500, trial.each({0, 7})));
}

OPS_CASE(merge_boxes, trial) {
  const DType dtype =
      trial.each({DType::kFloat16, DType::kFloat32, DType::kFloat64, DType::kInt32});
  const int count = trial.each({1, 130, 1500});
  MergeBoxes problem{draw_nms(trial, dtype, count, trial.each({0, 3})), trial.each({false, true}),
                     nullptr, nullptr, nullptr};
  const DType box_type = is_floating(dtype) ? dtype : DType::kFloat64;
  problem.rule.offset = 0;
  problem.max_output = count;
  problem.kept = static_cast<int64_t*>(trial.output(DType::kInt64, count));
  problem.owners = static_cast<int64_t*>(trial.output(DType::kInt64, count));
  problem.merged_boxes = trial.output(box_type, int64_t{4} * count);
  problem.merged_scores = trial.output(problem.scores.dtype, count);
  const int clusters = cpu::solve(problem);
  trial.record(DType::kInt64, problem.owners, count);
  trial.record(box_type, problem.merged_boxes, int64_t{4} * clusters);
  trial.record(problem.scores.dtype, problem.merged_scores, clusters);
}

// Enough kept, and enough left, for a BVH.
OPS_CASE(nms_bvh, trial) {
  constexpr int kCount = 12000;
  Nms problem = draw_nms(trial, trial.each({DType::kFloat32, DType::kFloat64}), kCount, 0);
  problem.rule.threshold = 0.5;
  problem.max_output = kCount;
  problem.kept = static_cast<int64_t*>(trial.output(DType::kInt64, kCount));
  solve_nms(trial, problem);
}

OPS_CASE(soft_nms, trial) {
  const DType dtype = trial.each({DType::kFloat16, DType::kFloat32, DType::kInt32});
  const int count = trial.each({1, 600});
  const Nms nms = draw_nms(trial, dtype, count, trial.each({0, 3}));
  const SoftNms problem{nms, trial.each({false, true}), trial.any({0.001, 0.5}),
                        trial.any({0.0, 2.0}), trial.output(nms.scores.dtype, nms.max_output)};
  const int chosen = cpu::solve(problem);
  trial.record(DType::kInt64, problem.kept, chosen);
  trial.record(nms.scores.dtype, problem.kept_scores, chosen);
}

// The table's rows, split into [images, rows, classes], and then its columns.
StridedView as_batch(const View2d& table, int64_t rows, int64_t classes) {
  const int64_t stride = table.row_stride;
  return {table.data,
          {rows * classes * stride, classes * stride, stride, table.column_stride},
          table.dtype};
}

OPS_CASE(multiclass_nms, trial) {
  const DType score_type = trial.each(kFloatingTypes);
  const DType box_type = trial.any(kFloatingTypes);
  MulticlassNms problem{};
  problem.images = 2;
  problem.rows = trial.each({1, 70});
  problem.classes = trial.each({1, 19});
  const int count = problem.images * problem.rows * problem.classes;
  problem.boxes = as_batch(draw_boxes(trial, box_type, count), problem.rows, problem.classes);
  problem.scores =
      as_batch(draw_column(trial, score_type, count, 50), problem.rows, problem.classes);
  problem.format = trial.any({BoxFormat::kXyxy, BoxFormat::kXywh, BoxFormat::kCxcywh});
  problem.score_threshold = trial.any({-kInfinity, 45.0});
  problem.rule = {0.25, 0, trial.any({Metric::kIou, Metric::kIos, Metric::kDiou})};
  problem.class_agnostic = trial.one_in(2);
  problem.multi_label = trial.each({false, true});
  problem.max_candidates = trial.any({20, count});
  problem.max_detections = trial.any({5, 1200});

  const int64_t places = int64_t{problem.images} * problem.max_detections;
  const auto integers = [&](int64_t size) {
    return static_cast<int64_t*>(trial.output(DType::kInt64, size));
  };
  problem.found = {trial.output(box_type, 4 * places), trial.output(score_type, places),
                   integers(places), integers(places), integers(problem.images)};
  cpu::solve(problem);
  trial.record(box_type, problem.found.boxes, 4 * places);
  trial.record(score_type, problem.found.scores, places);
  trial.record(DType::kInt64, problem.found.labels, places);
  trial.record(DType::kInt64, problem.found.indices, places);
  trial.record(DType::kInt64, problem.found.counts, problem.images);
}

OPS_CASE(box_iou, trial) {
  const DType dtype = trial.each({DType::kFloat32, DType::kFloat64, DType::kInt16});
  const auto draw_set = [&](int count) {
    const View2d table = draw_boxes(trial, dtype, count);
    return BoxSets{{table.data, {0, table.row_stride, table.column_stride}, dtype}, count};
  };
  BoxIou problem{draw_set(trial.each({1, 70})), draw_set(trial.each({3, 16, 1030})), 1,
                 dtype == DType::kFloat64 ? dtype : DType::kFloat32, nullptr};
  const int64_t pairs = problem.offset(1, 0, 0);
  problem.iou = trial.output(problem.dtype, pairs);
  cpu::solve(problem);
  trial.record(problem.dtype, problem.iou, pairs);
}

}  // namespace
}  // namespace detection_ops::native
