// ROIAlign over a pyramid of one or more levels: schemas, checks and allocation.
#include <limits>

#include "cpu/roi/solve.h"
#include "cuda/roi/solve.h"
#include "ops/errors.h"
#include "ops/roi/arguments.h"
#include "ops/twins.h"

namespace detection_ops {
namespace {

constexpr int64_t kAny = Checks::kAny;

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

  RoiSource rois(const Checks& check, size_t level_count, int64_t images) const {
    check.that(level_count <= kMaxLevels, "features", "at most 16 maps", level_count);
    check.that(scales.size() == level_count, "spatial_scales", "as long as features",
               scales.size());
    RoiSource source = read_boxes(check, boxes, per_image, scales, images);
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

  AlignGrid grid(const Checks& check, int64_t height, int64_t width) const {
    check_output_size(check, height, width);
    check.that(sampling_ratio <= std::numeric_limits<int>::max(), "sampling_ratio", "below 2^31",
               sampling_ratio);
    return {static_cast<int>(height), static_cast<int>(width),
            static_cast<int>(max(sampling_ratio, 0)), aligned};
  }
};

template <typename Twin>
Tensor roi_align(const std::vector<Tensor>& features, int64_t height, int64_t width,
                 bool channels_last, const std::vector<Tensor>& boxes,
                 const std::optional<Tensor>& levels, bool per_image,
                 const std::vector<double>& scales, int64_t sampling_ratio, bool aligned,
                 std::optional<double> canonical_scale, double canonical_level) {
  if (features.empty()) {
    throw_invalid_argument("multilevel_roi_align: features must hold a map, got none");
  }
  // Only the pyramid form has a canonical scale, and messages use the name that the caller knows.
  const bool single = features.size() == 1 && !canonical_scale;
  const Tensor& first = features[0];
  const Checks check(single ? "roi_align" : "multilevel_roi_align", first);
  RoiAlignForward problem{};
  problem.op = check.op();
  int64_t images = kAny;
  int64_t channels = kAny;
  for (size_t level = 0; level < features.size(); ++level) {
    const std::string name = single ? "input" : "features[" + std::to_string(level) + "]";
    check.tensor(features[level], name, "[N, C, H, W]", {images, channels, kAny, kAny});
    problem.dtype = check.floating(features[level], name);
    check.has_type(features[level], name, first.scalar_type());
    images = first.size(0);
    channels = first.size(1);
  }

  const Sampling sampling{boxes,          levels,  per_image,       scales,
                          sampling_ratio, aligned, canonical_scale, canonical_level};
  problem.rois = sampling.rois(check, features.size(), images);
  problem.grid = sampling.grid(check, height, width);
  for (const Tensor& maps : features) {
    problem.features.maps[problem.features.levels++] = view_4d(maps);
  }
  Tensor output = allocate_4d(first, first.scalar_type(),
                              {problem.rois.count, channels, height, width}, channels_last);
  problem.pooled = view_4d(output);
  if (output.numel() > 0) Twin::solve(problem, first);
  return output;
}

template <typename Twin>
std::vector<Tensor> roi_align_backward(
    const Tensor& grad, int64_t images, const std::vector<int64_t>& heights,
    const std::vector<int64_t>& widths, const std::vector<int64_t>& channels_last,
    const std::vector<Tensor>& boxes, const std::optional<Tensor>& levels, bool per_image,
    const std::vector<double>& scales, int64_t sampling_ratio, bool aligned,
    std::optional<double> canonical_scale, double canonical_level) {
  const Checks check("roi_align_backward", grad);
  const size_t level_count = heights.size();
  check.that(level_count > 0 && widths.size() == level_count && channels_last.size() == level_count,
             "heights", "as long as widths and channels_last, and not empty", level_count);
  check_extent(check, "batch_size", images);
  const Sampling sampling{boxes,          levels,  per_image,       scales,
                          sampling_ratio, aligned, canonical_scale, canonical_level};
  RoiAlignBackward problem{};
  problem.op = check.op();
  problem.rois = sampling.rois(check, level_count, images);
  check.tensor(grad, "grad", "[K, C, H, W]", {problem.rois.count, kAny, kAny, kAny});
  problem.dtype = check.floating(grad, "grad");
  problem.grid = sampling.grid(check, grad.size(2), grad.size(3));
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

// Fast paths for one map and one [K, 5] tensor: boxing a list costs more than a small kernel.

template <typename Twin>
Tensor roi_align_one(const Tensor& input, const Tensor& boxes, int64_t height, int64_t width,
                     bool channels_last, double scale, int64_t sampling_ratio, bool aligned) {
  return roi_align<Twin>({input}, height, width, channels_last, {boxes}, std::nullopt, false,
                         {scale}, sampling_ratio, aligned, std::nullopt, 0);
}

template <typename Twin>
Tensor roi_align_one_backward(const Tensor& grad, const Tensor& boxes, int64_t images,
                              int64_t height, int64_t width, bool channels_last, double scale,
                              int64_t sampling_ratio, bool aligned) {
  return roi_align_backward<Twin>(grad, images, {height}, {width}, {channels_last ? 1 : 0}, {boxes},
                                  std::nullopt, false, {scale}, sampling_ratio, aligned,
                                  std::nullopt, 0)[0];
}

template <typename Twin>
void implement(Library& library) {
  library.impl("_roi_align_one", TORCH_BOX(&roi_align_one<Twin>));
  library.impl("_roi_align_one_backward", TORCH_BOX(&roi_align_one_backward<Twin>));
  library.impl("_roi_align_any_backward", TORCH_BOX(&roi_align_backward<Twin>));
  library.impl("roi_align", TORCH_BOX(&roi_align<Twin>));
  library.impl("roi_align_backward", TORCH_BOX(&roi_align_backward<Twin>));
}

}  // namespace

// Exported programs store these schemas. They may gain arguments with defaults, and nothing else.
STABLE_TORCH_LIBRARY_FRAGMENT(detection_ops, library) {
  library.def(
      "roi_align(Tensor[] features, SymInt height, SymInt width, bool channels_last, "
      "Tensor[] boxes, Tensor? levels, bool per_image, float[] spatial_scales, int sampling_ratio, "
      "bool aligned, float? canonical_scale, float canonical_level) -> Tensor");
  const std::string backward =
      "(Tensor grad, SymInt batch_size, SymInt[] heights, SymInt[] widths, int[] channels_last, "
      "Tensor[] boxes, Tensor? levels, bool per_image, float[] spatial_scales, int sampling_ratio, "
      "bool aligned, float? canonical_scale, float canonical_level) -> Tensor[]";
  library.def(("roi_align_backward" + backward).c_str());

  // These never reach an exported program.
  library.def(("_roi_align_any_backward" + backward).c_str());
  library.def(
      "_roi_align_one(Tensor input, Tensor boxes, SymInt height, SymInt width, bool channels_last, "
      "float spatial_scale, int sampling_ratio, bool aligned) -> Tensor");
  library.def(
      "_roi_align_one_backward(Tensor grad, Tensor boxes, SymInt batch_size, SymInt height, "
      "SymInt width, bool channels_last, float spatial_scale, int sampling_ratio, bool aligned) "
      "-> Tensor");
}

OPS_REGISTER_TWINS(implement)

}  // namespace detection_ops
