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

constexpr BoxFormat kRotatedFormats[] = {BoxFormat::kCxcywhr, BoxFormat::kXywhr,
                                         BoxFormat::kXyxyxyxy, BoxFormat::kCxcywha};

// Likewise. Those on whole pixels turn by eighths, so that some edges coincide. A few angles are
// vast, for the range reduction.
View2d draw_rotated_boxes(Trial& trial, DType dtype, int count, BoxFormat format) {
  const double field = 4 * std::sqrt(count);
  std::vector<double> values;
  for (int row = 0; row < count; ++row) {
    double box[] = {trial.between(-field / 4, field), trial.between(-field / 4, field),
                    trial.between(-1, 20), trial.between(-1, 8), trial.between(-8, 8)};
    if (trial.one_in(2)) {
      for (double& value : box) value = std::floor(value);
    } else if (trial.one_in(8)) {
      box[4] = std::ldexp(box[4], trial.below(120));
    }
    const auto [x, y, width, height, eighths] = box;
    std::vector<double> fields = {x, y, width, height, eighths * 45};
    if (format == BoxFormat::kCxcywha) fields[4] = eighths * kPi / 4;
    if (format == BoxFormat::kXyxyxyxy) {
      const auto [sin, cos] = sincos_degrees(eighths * 45);
      const double ux = width * cos, uy = width * sin, vx = -height * sin, vy = height * cos;
      fields = {x, y, x + ux, y + uy, x + ux + vx, y + uy + vy, x + vx, y + vy};
    }
    for (const double value : fields) values.push_back(trial.one_in(90) ? trial.hostile() : value);
  }
  return trial.input_2d(dtype, values, field_count(format));
}

View2d draw_boxes(Trial& trial, DType dtype, int count, BoxFormat format) {
  return is_rotated(format) ? draw_rotated_boxes(trial, dtype, count, format)
                            : draw_boxes(trial, dtype, count);
}

Metric draw_nms_metric(Trial& trial, BoxFormat format) {
  return trial.any(
      {Metric::kIou, Metric::kIos, is_rotated(format) ? Metric::kProbIou : Metric::kDiou});
}

// Whole numbers below `limit`, so that some tie.
View2d draw_column(Trial& trial, DType dtype, int count, int limit) {
  std::vector<double> values(count);
  for (double& value : values) value = trial.one_in(30) ? trial.hostile() : trial.below(limit) - 1;
  return trial.input_2d(dtype, values);
}

Nms draw_nms(Trial& trial, DType dtype, int count, int groups,
             BoxFormat format = BoxFormat::kXyxy) {
  Nms problem{};
  problem.format = format;
  problem.boxes = draw_boxes(trial, dtype, count, format);
  problem.scores = draw_column(trial, trial.any(kFloatingTypes), count, count);
  if (groups > 0) {
    const DType id_type = trial.any({DType::kInt64, DType::kUInt8, DType::kFloat32});
    problem.groups = draw_column(trial, id_type, count, groups);
  }
  problem.rule.threshold = trial.any({0.0, 0.25, 0.5, 0.7, 1.0});
  problem.rule.offset = is_rotated(format) ? 0 : trial.below(2);
  problem.rule.metric = draw_nms_metric(trial, format);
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

OPS_CASE(nms_rotated, trial) {
  const BoxFormat format = trial.each(kRotatedFormats);
  const DType dtype =
      trial.each({DType::kFloat16, DType::kFloat32, DType::kFloat64, DType::kInt32});
  const int count = trial.each({17, 700});
  solve_nms(trial, draw_nms(trial, dtype, count, trial.each({0, 3}), format));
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
void solve_through_bvh(Trial& trial, BoxFormat format) {
  constexpr int kCount = 12000;
  Nms problem = draw_nms(trial, trial.each({DType::kFloat32, DType::kFloat64}), kCount, 0, format);
  if (is_rotated(format)) problem.rule.metric = trial.each({Metric::kIou, Metric::kProbIou});
  problem.rule.threshold = 0.5;
  problem.max_output = kCount;
  problem.kept = static_cast<int64_t*>(trial.output(DType::kInt64, kCount));
  solve_nms(trial, problem);
}

OPS_CASE(nms_bvh, trial) {
  solve_through_bvh(trial, BoxFormat::kXyxy);
}

OPS_CASE(nms_bvh_rotated, trial) {
  solve_through_bvh(trial, BoxFormat::kCxcywha);
}

void solve_soft_nms(Trial& trial, BoxFormat format) {
  const DType dtype = trial.each({DType::kFloat16, DType::kFloat32, DType::kInt32});
  const int count = trial.each({1, 600});
  const Nms nms = draw_nms(trial, dtype, count, trial.each({0, 3}), format);
  const SoftNms problem{nms, trial.each({false, true}), trial.any({0.001, 0.5}),
                        trial.any({0.0, 2.0}), trial.output(nms.scores.dtype, nms.max_output)};
  const int chosen = cpu::solve(problem);
  trial.record(DType::kInt64, problem.kept, chosen);
  trial.record(nms.scores.dtype, problem.kept_scores, chosen);
}

OPS_CASE(soft_nms, trial) {
  solve_soft_nms(trial, BoxFormat::kXyxy);
}

OPS_CASE(soft_nms_rotated, trial) {
  solve_soft_nms(trial, trial.any(kRotatedFormats));
}

// The table's rows, split into [images, rows, classes], and then its columns.
StridedView as_batch(const View2d& table, int64_t rows, int64_t classes) {
  const int64_t stride = table.row_stride;
  return {table.data,
          {rows * classes * stride, classes * stride, stride, table.column_stride},
          table.dtype};
}

// xyxy stands for any upright format.
void solve_multiclass_nms(Trial& trial, BoxFormat format) {
  const DType score_type = trial.each(kFloatingTypes);
  const DType box_type = trial.any(kFloatingTypes);
  MulticlassNms problem{};
  problem.images = 2;
  problem.rows = trial.each({1, 70});
  problem.classes = trial.each({1, 19});
  const int count = problem.images * problem.rows * problem.classes;
  problem.boxes =
      as_batch(draw_boxes(trial, box_type, count, format), problem.rows, problem.classes);
  problem.scores =
      as_batch(draw_column(trial, score_type, count, 50), problem.rows, problem.classes);
  problem.format = is_rotated(format)
                       ? format
                       : trial.any({BoxFormat::kXyxy, BoxFormat::kXywh, BoxFormat::kCxcywh});
  problem.score_threshold = trial.any({-kInfinity, 45.0});
  problem.rule = {0.25, 0, draw_nms_metric(trial, format)};
  problem.class_agnostic = trial.one_in(2);
  problem.multi_label = trial.each({false, true});
  problem.max_candidates = trial.any({20, count});
  problem.max_detections = trial.any({5, 1200});

  const int64_t places = int64_t{problem.images} * problem.max_detections;
  const auto integers = [&](int64_t size) {
    return static_cast<int64_t*>(trial.output(DType::kInt64, size));
  };
  const int64_t fields = field_count(format) * places;
  problem.found = {trial.output(box_type, fields), trial.output(score_type, places),
                   integers(places), integers(places), integers(problem.images)};
  cpu::solve(problem);
  trial.record(box_type, problem.found.boxes, fields);
  trial.record(score_type, problem.found.scores, places);
  trial.record(DType::kInt64, problem.found.labels, places);
  trial.record(DType::kInt64, problem.found.indices, places);
  trial.record(DType::kInt64, problem.found.counts, problem.images);
}

OPS_CASE(multiclass_nms, trial) {
  solve_multiclass_nms(trial, BoxFormat::kXyxy);
}

OPS_CASE(multiclass_nms_rotated, trial) {
  solve_multiclass_nms(trial, trial.any(kRotatedFormats));
}

StridedView as_one_set(const View2d& table) {
  return {table.data, {0, table.row_stride, table.column_stride}, table.dtype};
}

BoxSets draw_set(Trial& trial, DType dtype, int count, BoxFormat format = BoxFormat::kXyxy) {
  return {as_one_set(draw_boxes(trial, dtype, count, format)), count, format};
}

void solve_box_iou(Trial& trial, const BoxSets& rows, const BoxSets& columns, Metric metric,
                   bool paired) {
  const DType dtype = rows.boxes.dtype == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
  const int64_t pairs = int64_t{rows.count} * (paired ? 1 : columns.count);
  const BoxIou problem{rows, columns, 1, dtype, trial.output(dtype, pairs), metric, paired};
  cpu::solve(problem);
  trial.record(dtype, problem.iou, pairs);
}

OPS_CASE(box_iou, trial) {
  const DType dtype = trial.each({DType::kFloat32, DType::kFloat64, DType::kInt16});
  const BoxSets rows = draw_set(trial, dtype, trial.each({1, 70}));
  const BoxSets columns = draw_set(trial, dtype, trial.each({3, 16, 1030}));
  solve_box_iou(trial, rows, columns, Metric::kIou, /*paired=*/false);
}

void solve_with_options(Trial& trial, BoxFormat format, Metric metric) {
  const DType dtype = trial.each({DType::kFloat32, DType::kFloat64, DType::kInt16});
  const BoxSets rows = draw_set(trial, dtype, 70, format);
  const BoxSets columns = draw_set(trial, dtype, trial.each({3, 70}), format);
  solve_box_iou(trial, rows, columns, metric, /*paired=*/false);
  if (columns.count == rows.count) solve_box_iou(trial, rows, columns, metric, /*paired=*/true);
}

OPS_CASE(box_iou_metrics, trial) {
  solve_with_options(trial, BoxFormat::kXyxy,
                     trial.each({Metric::kIou, Metric::kIos, Metric::kIof, Metric::kDiou}));
}

constexpr Metric kRotatedMetrics[] = {Metric::kIou, Metric::kIos, Metric::kIof, Metric::kProbIou};

OPS_CASE(box_iou_rotated, trial) {
  const BoxFormat format = trial.each(kRotatedFormats);
  solve_with_options(trial, format, trial.each(kRotatedMetrics));
}

OPS_CASE(box_iou_rotated_backward, trial) {
  constexpr int kCount = 30;
  const BoxFormat format = trial.each(kRotatedFormats);
  const Metric metric = trial.each(kRotatedMetrics);
  const DType dtype = trial.each({DType::kFloat16, DType::kFloat32, DType::kFloat64});
  const bool paired = trial.each({false, true});
  std::vector<double> weights(int64_t{kCount} * kCount);
  for (double& weight : weights) weight = trial.between(-1, 1);
  const int64_t fields = int64_t{kCount} * field_count(format);
  RotatedIouBackward problem{draw_set(trial, dtype, kCount, format),
                             draw_set(trial, dtype, kCount, format),
                             1,
                             trial.one_in(2) ? metric : transposed(metric),
                             paired,
                             as_one_set(trial.input_2d(DType::kFloat32, weights, kCount)),
                             trial.output(dtype, fields)};
  if (paired) problem.grad.strides[2] = 0;
  cpu::solve(problem);
  trial.record(dtype, problem.result, fields);
}

}  // namespace
}  // namespace detection_ops::native
