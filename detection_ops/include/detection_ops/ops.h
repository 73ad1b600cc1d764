// The inference ops of detection_ops, on at::Tensor. Each has the name, the defaults and the
// results of its Python function. Results have no autograd.
//
// This header needs only LibTorch. It calls the ops through the dispatcher, where loading
// libdetection_ops registers them, so the library serves any LibTorch from 2.10 on.
//
// A wrong shape, dtype or value throws std::invalid_argument, an index out of bounds
// std::out_of_range, and a failed allocation std::bad_alloc. Tensors of a layout or a device that
// has no kernel throw c10::Error.
#pragma once

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace detection_ops {

// Only multiclass_nms takes kXywh and kCxcywh. The last four are rotated.
enum class BoxFormat : uint8_t { kXyxy, kXywh, kCxcywh, kCxcywhr, kXywhr, kXyxyxyxy, kCxcywha };
enum class Metric : uint8_t { kIou, kIos, kDiou, kProbIou, kIof };
enum class SoftNmsMethod : uint8_t { kLinear, kGaussian };
enum class MergeMethod : uint8_t { kUnion, kWeighted };

// `7` or `{7, 14}`.
struct Size {
  Size(int64_t side) : height(side), width(side) {}
  Size(int64_t height, int64_t width) : height(height), width(width) {}

  int64_t height;
  int64_t width;
};

// One tensor whose rows start with an image's index, or a tensor of boxes for each image.
struct Rois {
  Rois(at::Tensor rows) : tensors{std::move(rows)}, per_image(false) {}
  Rois(std::vector<at::Tensor> boxes) : tensors(std::move(boxes)), per_image(true) {}

  std::vector<at::Tensor> tensors;
  bool per_image;
};

namespace detail {

inline c10::OperatorHandle find_op(const std::string& name) {
  const auto op = c10::Dispatcher::singleton().findSchema({"detection_ops::" + name, ""});
  if (!op) {
    throw std::runtime_error("detection_ops::" + name +
                             " is not registered: link to CMake's detection_ops::detection_ops, "
                             "or open libdetection_ops first");
  }
  return *op;
}

template <typename Argument>
c10::IValue to_ivalue(const Argument& argument) {
  if constexpr (std::is_enum_v<Argument>) {
    return static_cast<int64_t>(argument);
  } else {
    return argument;
  }
}

// Takes every argument of the op's schema, and returns its results.
template <typename... Arguments>
std::vector<at::Tensor> call(const c10::OperatorHandle& op, const Arguments&... arguments) {
  const at::AutoDispatchBelowAutograd no_autograd;
  std::vector<c10::IValue> stack = {to_ivalue(arguments)...};
  op.callBoxed(stack);
  std::vector<at::Tensor> results;
  results.reserve(stack.size());
  for (c10::IValue& result : stack) results.push_back(std::move(result).toTensor());
  return results;
}

// Whether channels vary fastest in memory. A slice of a channels-last tensor counts.
inline bool is_channels_last(const at::Tensor& maps) {
  if (!maps.defined() || maps.layout() != at::kStrided || maps.dim() != 4) return false;
  const int64_t next_pixel = maps.stride(maps.size(3) > 1 ? 3 : 2);
  return maps.size(1) != 1 && maps.stride(1) > 0 && maps.stride(1) < next_pixel;
}

// ROIAlign, upright or rotated. Only a pyramid has a canonical scale.
inline at::Tensor align(const std::vector<at::Tensor>& features, const Rois& rois, Size size,
                        const std::vector<double>& scales, int64_t sampling_ratio, bool aligned,
                        BoxFormat format, const std::optional<at::Tensor>& levels = {},
                        std::optional<double> canonical_scale = {}, double canonical_level = 0) {
  static const auto kUpright = find_op("roi_align");
  static const auto kRotated = find_op("roi_align_rotated");
  const bool channels_last = !features.empty() && is_channels_last(features[0]);
  const auto pool = [&](const c10::OperatorHandle& op, auto... last) {
    return call(op, features, size.height, size.width, channels_last, rois.tensors, levels,
                rois.per_image, scales, sampling_ratio, aligned, canonical_scale, canonical_level,
                last...)[0];
  };
  return format == BoxFormat::kXyxy ? pool(kUpright) : pool(kRotated, format);
}

}  // namespace detail

struct NmsOptions {
  std::optional<int64_t> max_output = {};
  int64_t offset = 0;
  Metric metric = Metric::kIou;
  BoxFormat fmt = BoxFormat::kXyxy;
};

// The indices of the boxes that are kept, best first. Only boxes with equal `idxs` meet.
inline at::Tensor batched_nms(const at::Tensor& boxes, const at::Tensor& scores,
                              const std::optional<at::Tensor>& idxs, double iou_threshold,
                              const NmsOptions& options = {}) {
  static const auto kOp = detail::find_op("nms");
  return detail::call(kOp, boxes, scores, idxs, iou_threshold, options.max_output, options.offset,
                      options.metric, options.fmt)[0];
}

inline at::Tensor nms(const at::Tensor& boxes, const at::Tensor& scores, double iou_threshold,
                      const NmsOptions& options = {}) {
  return batched_nms(boxes, scores, std::nullopt, iou_threshold, options);
}

struct SoftNmsOptions {
  SoftNmsMethod method = SoftNmsMethod::kGaussian;
  double sigma = 0.5;
  double iou_threshold = 0.3;
  double score_threshold = 1e-3;
  std::optional<int64_t> max_output = {};
  int64_t offset = 0;
  BoxFormat fmt = BoxFormat::kXyxy;
};

// The indices in the order chosen, and the scores that they had then.
inline std::pair<at::Tensor, at::Tensor> soft_nms(const at::Tensor& boxes, const at::Tensor& scores,
                                                  const std::optional<at::Tensor>& idxs = {},
                                                  const SoftNmsOptions& options = {}) {
  static const auto kOp = detail::find_op("soft_nms");
  const auto results =
      detail::call(kOp, boxes, scores, idxs, options.method, options.sigma, options.iou_threshold,
                   options.score_threshold, options.max_output, options.offset, options.fmt);
  return {results[0], results[1]};
}

struct MulticlassNmsOptions {
  std::optional<int64_t> pre_nms_top_k = {};
  bool class_agnostic = false;
  bool multi_label = true;
  BoxFormat box_format = BoxFormat::kXyxy;
  Metric metric = Metric::kIou;
};

// Each image has `counts[image]` rows, and then padding.
struct Detections {
  at::Tensor boxes, scores, labels, indices, counts;
};

// `boxes` is [B, N, 4] or [B, N, C, 4], and `scores` is [B, N, C].
inline Detections multiclass_nms(const at::Tensor& boxes, const at::Tensor& scores,
                                 double score_threshold, double iou_threshold,
                                 int64_t max_detections, const MulticlassNmsOptions& options = {}) {
  static const auto kOp = detail::find_op("multiclass_nms");
  const auto results = detail::call(kOp, boxes, scores, score_threshold, iou_threshold,
                                    max_detections, options.pre_nms_top_k, options.class_agnostic,
                                    options.multi_label, options.box_format, options.metric);
  return {results[0], results[1], results[2], results[3], results[4]};
}

struct MergeOptions {
  Metric metric = Metric::kIou;
  MergeMethod method = MergeMethod::kUnion;
};

// `owners[i]` is the row that box `i` went to.
struct Merged {
  at::Tensor boxes, scores, indices, owners;
};

inline Merged merge_boxes(const at::Tensor& boxes, const at::Tensor& scores, double iou_threshold,
                          const std::optional<at::Tensor>& idxs = {},
                          const MergeOptions& options = {}) {
  static const auto kOp = detail::find_op("merge_boxes");
  const auto results =
      detail::call(kOp, boxes, scores, idxs, iou_threshold, options.metric, options.method);
  return {results[0], results[1], results[2], results[3]};
}

struct IouOptions {
  BoxFormat fmt = BoxFormat::kXyxy;
  Metric metric = Metric::kIou;
  bool paired = false;
};

// The boxes are [N, 4] and [M, 4], or [B, N, 4] and [B, M, 4].
inline at::Tensor box_iou(const at::Tensor& boxes1, const at::Tensor& boxes2,
                          const IouOptions& options = {}) {
  static const auto kUpright = detail::find_op("box_iou");
  static const auto kRotated = detail::find_op("box_iou_rotated");
  if (options.fmt == BoxFormat::kXyxy) {
    return detail::call(kUpright, boxes1, boxes2, options.metric, options.paired)[0];
  }
  return detail::call(kRotated, boxes1, boxes2, options.metric, options.paired, options.fmt)[0];
}

inline at::Tensor roi_align(const at::Tensor& input, const Rois& boxes, Size output_size,
                            double spatial_scale = 1, int64_t sampling_ratio = -1,
                            bool aligned = false) {
  return detail::align({input}, boxes, output_size, {spatial_scale}, sampling_ratio, aligned,
                       BoxFormat::kXyxy);
}

inline at::Tensor roi_align_rotated(const at::Tensor& input, const Rois& boxes, Size output_size,
                                    double spatial_scale = 1, int64_t sampling_ratio = -1,
                                    bool aligned = true, BoxFormat fmt = BoxFormat::kCxcywhr) {
  if (fmt < BoxFormat::kCxcywhr) {
    throw std::invalid_argument("roi_align_rotated: fmt must be rotated, got an upright format");
  }
  return detail::align({input}, boxes, output_size, {spatial_scale}, sampling_ratio, aligned, fmt);
}

struct PyramidOptions {
  std::optional<at::Tensor> levels = {};
  double canonical_scale = 224;
  int64_t canonical_level = 4;
  BoxFormat fmt = BoxFormat::kXyxy;
};

// `features` share a dtype, and come finest first.
inline at::Tensor multilevel_roi_align(const std::vector<at::Tensor>& features, const Rois& boxes,
                                       Size output_size, const std::vector<double>& spatial_scales,
                                       int64_t sampling_ratio = -1, bool aligned = false,
                                       const PyramidOptions& options = {}) {
  return detail::align(features, boxes, output_size, spatial_scales, sampling_ratio, aligned,
                       options.fmt, options.levels, options.canonical_scale,
                       static_cast<double>(options.canonical_level));
}

inline at::Tensor roi_pool(const at::Tensor& input, const Rois& boxes, Size output_size,
                           double spatial_scale = 1) {
  static const auto kOp = detail::find_op("roi_pool");
  return detail::call(kOp, input, output_size.height, output_size.width,
                      detail::is_channels_last(input), boxes.tensors, boxes.per_image,
                      spatial_scale, /*with_argmax=*/false)[0];
}

struct PasteOptions {
  std::optional<double> threshold = {};
  bool aligned = false;
};

// `masks` is [N, 1, h, w], and the result [N, 1, H, W].
inline at::Tensor paste_masks(const at::Tensor& masks, const at::Tensor& boxes, Size image_size,
                              const PasteOptions& options = {}) {
  static const auto kOp = detail::find_op("paste_masks");
  return detail::call(kOp, masks, boxes, image_size.height, image_size.width, options.threshold,
                      options.aligned)[0];
}

inline at::Tensor ms_deform_attn(const at::Tensor& value, const std::vector<Size>& spatial_shapes,
                                 const at::Tensor& sampling_locations,
                                 const at::Tensor& attention_weights,
                                 const std::optional<std::vector<int64_t>>& points_per_level = {}) {
  static const auto kOp = detail::find_op("ms_deform_attn");
  std::vector<int64_t> sides;
  for (const Size level : spatial_shapes) sides.insert(sides.end(), {level.height, level.width});
  return detail::call(kOp, value, /*spatial_shapes=*/std::nullopt, sides, sampling_locations,
                      attention_weights, points_per_level)[0];
}

inline at::Tensor deform_conv2d(const at::Tensor& input, const at::Tensor& offset,
                                const at::Tensor& weight,
                                const std::optional<at::Tensor>& bias = {}, Size stride = 1,
                                Size padding = 0, Size dilation = 1,
                                const std::optional<at::Tensor>& mask = {}) {
  static const auto kOp = detail::find_op("deform_conv2d");
  return detail::call(kOp, input, offset, weight, bias, mask, stride.height, stride.width,
                      padding.height, padding.width, dilation.height, dilation.width,
                      detail::is_channels_last(input))[0];
}

}  // namespace detection_ops
