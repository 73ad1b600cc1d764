// ROIAlign over a pyramid of one or more levels: the schemas.
#include "cpu/roi/solve.h"
#include "cuda/roi/solve.h"
#include "ops/roi/pyramid.h"
#include "ops/twins.h"

namespace detection_ops {
namespace {

template <typename Twin>
Tensor roi_align(const std::vector<Tensor>& features, int64_t height, int64_t width,
                 bool channels_last, const std::vector<Tensor>& boxes,
                 const std::optional<Tensor>& levels, bool per_image,
                 const std::vector<double>& scales, int64_t sampling_ratio, bool aligned,
                 std::optional<double> canonical_scale, double canonical_level) {
  const Checks check = pyramid_checks("roi_align", features, canonical_scale);
  return pool_pyramid<Twin, RoiAlignForward>(check, features, height, width, channels_last,
                                             {boxes, levels, per_image, scales, sampling_ratio,
                                              aligned, canonical_scale, canonical_level});
}

template <typename Twin>
std::vector<Tensor> roi_align_backward(
    const Tensor& grad, int64_t images, const std::vector<int64_t>& heights,
    const std::vector<int64_t>& widths, const std::vector<int64_t>& channels_last,
    const std::vector<Tensor>& boxes, const std::optional<Tensor>& levels, bool per_image,
    const std::vector<double>& scales, int64_t sampling_ratio, bool aligned,
    std::optional<double> canonical_scale, double canonical_level) {
  const Checks check("roi_align_backward", grad);
  return pool_pyramid_backward<Twin, RoiAlignBackward>(
      check, grad, images, heights, widths, channels_last,
      {boxes, levels, per_image, scales, sampling_ratio, aligned, canonical_scale,
       canonical_level});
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
