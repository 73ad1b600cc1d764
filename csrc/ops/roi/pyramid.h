// Checks and allocation for ROIAlign over a pyramid of one or more levels, upright or rotated.
#pragma once

#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "ops/errors.h"
#include "ops/roi/arguments.h"

namespace detection_ops {

// The arguments that say where each bin samples. Forward and backward take the same ones.
struct Sampling {
  const std::vector<Tensor>& boxes;
  const std::optional<Tensor>& levels;
  bool per_image;
  const std::vector<double>& scales;
  int64_t sampling_ratio;
  bool aligned;
  std::optional<double> canonical_scale;
  double canonical_level;
  BoxFormat format = BoxFormat::kXyxy;

  RoiSource rois(const Checks& check, size_t level_count, int64_t images) const {
    check.that(level_count <= kMaxLevels, "features", "at most 16 maps", level_count);
    check.that(scales.size() == level_count, "spatial_scales", "as long as features",
               scales.size());
    RoiSource source = read_boxes(check, boxes, per_image, scales, images, format);
    const double side = canonical_scale.value_or(0);
    check.that((is_finite(side) && side > 0) || (!canonical_scale && level_count == 1),
               "canonical_scale", "positive and finite", side);
    check.that(is_finite(canonical_level), "canonical_level", "finite", canonical_level);
    if (levels) {
      check.tensor(*levels, "levels", "[K]", {source.count});
      check.integer(*levels, "levels");
      source.decoder.chosen_levels = view_2d(*levels);
    } else if (level_count > 1) {
      for (size_t level = 1; level < level_count; ++level) {
        check.that(scales[level] <= scales[level - 1], "spatial_scales",
                   "in descending order unless levels is given", scales[level]);
      }
      source.decoder.choose_levels_by_area(side, canonical_level);
    }
    return source;
  }

  template <typename Grid>
  Grid grid(const Checks& check, int64_t height, int64_t width) const {
    check_output_size(check, height, width);
    check.that(sampling_ratio <= std::numeric_limits<int>::max(), "sampling_ratio", "below 2^31",
               sampling_ratio);
    return {static_cast<int>(height), static_cast<int>(width),
            static_cast<int>(max(sampling_ratio, 0)), aligned};
  }
};

// Only the pyramid form has a canonical scale, and messages use the name that the caller knows.
inline bool is_single_map(const std::vector<Tensor>& features,
                          std::optional<double> canonical_scale) {
  return features.size() == 1 && !canonical_scale;
}

// `op` is the name of the form for a single map.
inline Checks pyramid_checks(const char* op, const std::vector<Tensor>& features,
                             std::optional<double> canonical_scale) {
  if (features.empty()) {
    throw_invalid_argument("multilevel_roi_align: features must hold a map, got none");
  }
  return {is_single_map(features, canonical_scale) ? op : "multilevel_roi_align", features[0]};
}

template <typename Twin, typename Problem>
Tensor pool_pyramid(const Checks& check, const std::vector<Tensor>& features, int64_t height,
                    int64_t width, bool channels_last, const Sampling& sampling) {
  const bool single = is_single_map(features, sampling.canonical_scale);
  const Tensor& first = features[0];
  Problem problem{};
  problem.op = check.op();
  int64_t images = Checks::kAny;
  int64_t channels = Checks::kAny;
  for (size_t level = 0; level < features.size(); ++level) {
    const std::string name = single ? "input" : "features[" + std::to_string(level) + "]";
    check.tensor(features[level], name, "[N, C, H, W]",
                 {images, channels, Checks::kAny, Checks::kAny});
    problem.dtype = check.floating(features[level], name);
    check.has_type(features[level], name, first.scalar_type());
    images = first.size(0);
    channels = first.size(1);
  }

  problem.rois = sampling.rois(check, features.size(), images);
  problem.grid = sampling.grid<decltype(problem.grid)>(check, height, width);
  for (const Tensor& maps : features) {
    problem.features.maps[problem.features.levels++] = view_4d(maps);
  }
  Tensor output = allocate_4d(first, first.scalar_type(),
                              {problem.rois.count, channels, height, width}, channels_last);
  problem.pooled = view_4d(output);
  if (output.numel() > 0) Twin::solve(problem, first);
  return output;
}

template <typename Twin, typename Problem>
std::vector<Tensor> pool_pyramid_backward(const Checks& check, const Tensor& grad, int64_t images,
                                          const std::vector<int64_t>& heights,
                                          const std::vector<int64_t>& widths,
                                          const std::vector<int64_t>& channels_last,
                                          const Sampling& sampling) {
  const size_t level_count = heights.size();
  check.that(level_count > 0 && widths.size() == level_count && channels_last.size() == level_count,
             "heights", "as long as widths and channels_last, and not empty", level_count);
  check_extent(check, "batch_size", images);
  Problem problem{};
  problem.op = check.op();
  problem.rois = sampling.rois(check, level_count, images);
  check.tensor(grad, "grad", "[K, C, H, W]",
               {problem.rois.count, Checks::kAny, Checks::kAny, Checks::kAny});
  problem.dtype = check.floating(grad, "grad");
  problem.grid = sampling.grid<decltype(problem.grid)>(check, grad.size(2), grad.size(3));
  problem.pooled = view_4d(grad);

  std::vector<Tensor> gradients;
  for (size_t level = 0; level < level_count; ++level) {
    check_extent(check, "height", heights[level]);
    check_extent(check, "width", widths[level]);
    gradients.push_back(allocate_4d(grad, grad.scalar_type(),
                                    {images, grad.size(1), heights[level], widths[level]},
                                    channels_last[level] != 0));
    problem.features.maps[problem.features.levels++] = view_4d(gradients.back());
  }
  if (grad.size(1) > 0) Twin::solve(problem, grad);
  return gradients;
}

}  // namespace detection_ops
