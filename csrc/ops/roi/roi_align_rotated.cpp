// Rotated ROIAlign over a pyramid of one or more levels: the schemas.
#include "cpu/roi/solve.h"
#include "cuda/roi/solve.h"
#include "ops/roi/pyramid.h"
#include "ops/twins.h"

namespace detection_ops {
namespace {

template <typename Twin>
Tensor roi_align_rotated(const std::vector<Tensor>& features, int64_t height, int64_t width,
                         bool channels_last, const std::vector<Tensor>& boxes,
                         const std::optional<Tensor>& levels, bool per_image,
                         const std::vector<double>& scales, int64_t sampling_ratio, bool aligned,
                         std::optional<double> canonical_scale, double canonical_level,
                         int64_t box_format) {
  const Checks check = pyramid_checks("roi_align_rotated", features, canonical_scale);
  return pool_pyramid<Twin, RotatedAlignForward>(
      check, features, height, width, channels_last,
      {boxes, levels, per_image, scales, sampling_ratio, aligned, canonical_scale, canonical_level,
       check.rotated_format(box_format)});
}

template <typename Twin>
std::vector<Tensor> roi_align_rotated_backward(
    const Tensor& grad, int64_t images, const std::vector<int64_t>& heights,
    const std::vector<int64_t>& widths, const std::vector<int64_t>& channels_last,
    const std::vector<Tensor>& boxes, const std::optional<Tensor>& levels, bool per_image,
    const std::vector<double>& scales, int64_t sampling_ratio, bool aligned,
    std::optional<double> canonical_scale, double canonical_level, int64_t box_format) {
  const Checks check("roi_align_rotated_backward", grad);
  return pool_pyramid_backward<Twin, RotatedAlignBackward>(
      check, grad, images, heights, widths, channels_last,
      {boxes, levels, per_image, scales, sampling_ratio, aligned, canonical_scale, canonical_level,
       check.rotated_format(box_format)});
}

template <typename Twin>
void implement(Library& library) {
  library.impl("roi_align_rotated", TORCH_BOX(&roi_align_rotated<Twin>));
  library.impl("roi_align_rotated_backward", TORCH_BOX(&roi_align_rotated_backward<Twin>));
}

}  // namespace

// Exported programs store these schemas. They may gain arguments with defaults, and nothing else.
STABLE_TORCH_LIBRARY_FRAGMENT(detection_ops, library) {
  library.def(
      "roi_align_rotated(Tensor[] features, SymInt height, SymInt width, bool channels_last, "
      "Tensor[] boxes, Tensor? levels, bool per_image, float[] spatial_scales, int sampling_ratio, "
      "bool aligned, float? canonical_scale, float canonical_level, int box_format) -> Tensor");
  library.def(
      "roi_align_rotated_backward(Tensor grad, SymInt batch_size, SymInt[] heights, "
      "SymInt[] widths, int[] channels_last, "
      "Tensor[] boxes, Tensor? levels, bool per_image, float[] spatial_scales, int sampling_ratio, "
      "bool aligned, float? canonical_scale, float canonical_level, int box_format) -> Tensor[]");
}

OPS_REGISTER_TWINS(implement)

}  // namespace detection_ops
