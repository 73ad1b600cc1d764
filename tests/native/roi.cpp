// ROIAlign, upright and rotated, and ROIPool, forward and backward.
#include <cmath>
#include <stdexcept>

#include "cpu/roi/solve.h"
#include "trial.h"

namespace detection_ops::native {
namespace {

constexpr int kImages = 2;
constexpr double kImageSide = 80;

enum class Pass : uint8_t { kForward, kBackward };

// Some are flipped, empty, off the map, on a pixel's edge, or not numbers at all.
void add_corners(Trial& trial, std::vector<double>& row) {
  const double x = trial.between(-15, kImageSide);
  const double y = trial.between(-15, kImageSide / 2);
  const double side = trial.any({-20.0, 0.0, 1.0, 12.0, 30.0, 60.0, 150.0});
  const bool whole = trial.one_in(3);
  for (const double corner : {x, y, x + trial.between(0, side), y + trial.between(0, side)}) {
    row.push_back(trial.one_in(16) ? trial.hostile() : whole ? std::floor(corner) : corner);
  }
}

// Likewise, and some are turned by whole quarters. Corners need not make a rectangle.
void add_rotated(Trial& trial, BoxFormat format, std::vector<double>& row) {
  if (format == BoxFormat::kXyxyxyxy) {
    add_corners(trial, row);
    return add_corners(trial, row);
  }
  const double x = trial.between(-15, kImageSide);
  const double y = trial.between(-15, kImageSide / 2);
  const double side = trial.any({-20.0, 0.0, 1.0, 12.0, 30.0, 60.0, 150.0, 1e9});
  const bool whole = trial.one_in(3);
  const double angle = whole ? 90 * trial.below(5) : trial.between(-400, 400);
  for (const double field : {x, y, trial.between(0, side), trial.between(0, side), angle}) {
    row.push_back(trial.one_in(20) ? trial.hostile() : whole ? std::floor(field) : field);
  }
}

RoiSource draw_rois(Trial& trial, int levels, BoxFormat format) {
  RoiSource source{};
  source.format = format;
  const DType dtype = trial.one_in(4) ? DType::kInt32 : trial.any(kFloatingTypes);
  const bool per_image = trial.one_in(3);
  for (int image = 0; image < (per_image ? kImages : 1); ++image) {
    const int count = trial.any({1, 6, 20});
    std::vector<double> rows;
    for (int row = 0; row < count; ++row) {
      if (!per_image) rows.push_back(trial.one_in(10) ? -1 : trial.below(kImages));
      is_rotated(format) ? add_rotated(trial, format, rows) : add_corners(trial, rows);
    }
    source.tables.push_back({trial.input_2d(dtype, rows, field_count(format) + (per_image ? 0 : 1)),
                             per_image ? image : BoxTable::kImageInRow, source.count});
    source.count += count;
  }

  RoiDecoder& decoder = source.decoder;
  decoder.levels = levels;
  decoder.images = kImages;
  for (int level = 0; level < levels; ++level) decoder.scales[level] = 0.5 / (1 << level);
  if (trial.one_in(2)) {
    decoder.choose_levels_by_area(20, 2);
  } else {
    std::vector<double> chosen(source.count);
    for (double& level : chosen) level = trial.below(levels);
    decoder.chosen_levels = trial.input_2d(DType::kInt64, chosen);
  }
  return source;
}

RoiProblem draw_problem(Trial& trial, Pass pass, int levels, BoxFormat format) {
  RoiProblem problem{};
  problem.op = "roi_op";
  problem.dtype = trial.each(kFloatingTypes);
  const Layout read =
      trial.each({Layout::kContiguous, Layout::kChannelsLast, Layout::kGapped, Layout::kExpanded});
  const Layout written = trial.each({Layout::kContiguous, Layout::kChannelsLast});
  // One channel, less than a vector, vectors of each width with a remainder, and several blocks.
  const int channels = trial.each({1, 3, 43, 265});
  const int shrink = channels > 100 ? 4 : 1;  // deep problems are slow under an emulator

  const bool spiked = trial.one_in(3);
  const auto value = [&] {
    return spiked && trial.one_in(200) ? trial.hostile() : trial.between(-4, 4);
  };
  const auto maps = [&](Shape shape, Pass read_in) {
    return pass == read_in ? trial.input_4d(problem.dtype, shape, read, value)
                           : trial.output_4d(problem.dtype, shape, written);
  };
  const int height = trial.one_in(8) ? trial.below(2) : 19 / shrink;
  const int width = trial.one_in(8) ? trial.below(2) : 37 / shrink;
  problem.features.levels = levels;
  for (int level = 0; level < levels; ++level) {
    problem.features.maps[level] =
        maps({kImages, channels, height >> level, width >> level}, Pass::kForward);
  }
  problem.rois = draw_rois(trial, levels, format);
  const int bin_rows = ceil_div(trial.any({1, 2, 7}), shrink);
  const int bin_columns = trial.any({1, 5, 11});
  problem.pooled = maps({problem.rois.count, channels, bin_rows, bin_columns}, Pass::kBackward);
  return problem;
}

template <typename Problem>
Problem draw_align(Trial& trial, Pass pass, BoxFormat format = BoxFormat::kXyxy) {
  const RoiProblem common = draw_problem(trial, pass, trial.any({1, 1, 3}), format);
  const int sampling_ratio = trial.any({0, 0, 1, 2, 9, std::numeric_limits<int>::max()});
  return {common, {common.pooled.height, common.pooled.width, sampling_ratio, trial.one_in(2)}};
}

template <typename Problem>
Problem draw_rotated(Trial& trial, Pass pass) {
  const BoxFormat format = trial.any(
      {BoxFormat::kCxcywhr, BoxFormat::kXywhr, BoxFormat::kXyxyxyxy, BoxFormat::kCxcywha});
  auto problem = draw_align<Problem>(trial, pass, format);
  // Every sample is visited, so thousands in each bin would be slow under an emulator.
  if (problem.pooled.channels > 1)
    problem.grid.sampling_ratio = min(problem.grid.sampling_ratio, 3);
  return problem;
}

template <typename Problem>
Problem draw_pool(Trial& trial, Pass pass) {
  const RoiProblem common = draw_problem(trial, pass, 1, BoxFormat::kXyxy);
  return {common, {common.pooled.height, common.pooled.width}, {}};
}

Shape shape_of(const View4d& maps) {
  return {maps.count, maps.channels, maps.height, maps.width};
}

OPS_CASE(roi_align, trial) {
  const auto problem = draw_align<RoiAlignForward>(trial, Pass::kForward);
  cpu::solve(problem);
  trial.record(problem.dtype, problem.pooled);
}

// A map that is large enough to be taken from the top down, with ROIs much shorter than it.
OPS_CASE(roi_align_swept, trial) {
  constexpr int kChannels = 8;
  constexpr int kRois = 150;
  constexpr int kHeight = 331;
  constexpr int kWidth = 199;
  RoiAlignForward problem{};
  problem.op = "roi_align";
  problem.dtype = trial.each({DType::kFloat32, DType::kBFloat16});
  const Layout layout = trial.each({Layout::kContiguous, Layout::kChannelsLast});
  problem.features.levels = 1;
  problem.features.maps[0] = trial.input_4d(problem.dtype, {1, kChannels, kHeight, kWidth}, layout,
                                            [&] { return trial.between(-4, 4); });
  std::vector<double> rows;
  for (int k = 0; k < kRois; ++k) {
    const double x = trial.between(-30, kWidth + 10);
    const double y = trial.between(-30, kHeight + 10);
    rows.insert(rows.end(), {0, x, y, x + trial.between(-5, 40), y + trial.between(-5, 40)});
  }
  const View2d boxes = trial.input_2d(DType::kFloat64, rows, 5);
  problem.rois = {{{boxes, BoxTable::kImageInRow, 0}}, {{1.0}, {}, {}, 1, 1}, kRois};
  problem.grid = {7, 7, 2, true};
  problem.pooled = trial.output_4d(problem.dtype, {kRois, kChannels, 7, 7}, layout);
  cpu::solve(problem);
  trial.record(problem.dtype, problem.pooled);
}

OPS_CASE(roi_align_backward, trial) {
  const auto problem = draw_align<RoiAlignBackward>(trial, Pass::kBackward);
  cpu::solve(problem);
  for (const View4d& gradient : problem.features.maps) trial.record(problem.dtype, gradient);
}

OPS_CASE(roi_align_rotated, trial) {
  const auto problem = draw_rotated<RotatedAlignForward>(trial, Pass::kForward);
  cpu::solve(problem);
  trial.record(problem.dtype, problem.pooled);
}

OPS_CASE(roi_align_rotated_backward, trial) {
  const auto problem = draw_rotated<RotatedAlignBackward>(trial, Pass::kBackward);
  cpu::solve(problem);
  for (const View4d& gradient : problem.features.maps) trial.record(problem.dtype, gradient);
}

OPS_CASE(roi_pool, trial) {
  auto problem = draw_pool<RoiPoolForward>(trial, Pass::kForward);
  if (!trial.one_in(3)) {
    problem.argmax =
        trial.output_4d(DType::kInt32, shape_of(problem.pooled), Layout::kChannelsLast);
  }
  cpu::solve(problem);
  trial.record(problem.dtype, problem.pooled);
  trial.record(DType::kInt32, problem.argmax);
}

OPS_CASE(roi_pool_backward, trial) {
  auto problem = draw_pool<RoiPoolBackward>(trial, Pass::kBackward);
  const View4d& gradient = problem.features.maps[0];
  // The caller supplies the argmax, so it may point outside the map.
  const auto pixel = [&] {
    return trial.one_in(20) ? trial.hostile()
                            : trial.below(static_cast<int>(gradient.area()) + 2) - 1;
  };
  const Layout layout = trial.any({Layout::kContiguous, Layout::kChannelsLast, Layout::kGapped});
  problem.argmax = trial.input_4d(DType::kInt32, shape_of(problem.pooled), layout, pixel);
  cpu::solve(problem);
  trial.record(problem.dtype, gradient);
}

OPS_CASE(bad_image_index, trial) {
  const double image = trial.each({-2.0, double{kImages}, 0x1p32, 1e300, -kInfinity, kNan});
  RoiAlignForward problem{};
  problem.op = "roi_align";
  problem.features.levels = 1;
  const View2d row = trial.input_2d(DType::kFloat64, {image, 0, 0, 1, 1}, 5);
  problem.rois = {{{row, BoxTable::kImageInRow, 0}}, {{1.0}, {}, {}, 1, kImages}, 1};
  try {
    cpu::solve(problem);
  } catch (const std::out_of_range&) {
    return trial.record(image);
  }
  throw std::logic_error("a bad image index was accepted");
}

}  // namespace
}  // namespace detection_ops::native
