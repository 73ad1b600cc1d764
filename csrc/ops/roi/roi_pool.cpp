// ROIPool: schemas, checks and allocation.
#include <limits>
#include <tuple>

#include "cpu/roi/solve.h"
#include "cuda/roi/solve.h"
#include "ops/roi/arguments.h"
#include "ops/twins.h"

namespace detection_ops {
namespace {

constexpr int64_t kAny = Checks::kAny;

PoolGrid pool_grid(const Checks& check, int64_t height, int64_t width) {
  check_output_size(check, height, width);
  return {static_cast<int>(height), static_cast<int>(width)};
}

// The argmax is an int32.
void check_area(const Checks& check, int64_t height, int64_t width) {
  check.that(height * width <= std::numeric_limits<int32_t>::max(), "input",
             "under 2^31 pixels a map", height * width);
}

// Without `with_argmax`, the argmax has no rows.
template <typename Twin>
std::tuple<Tensor, Tensor> roi_pool(const Tensor& input, int64_t height, int64_t width,
                                    bool channels_last, const std::vector<Tensor>& boxes,
                                    bool per_image, double scale, bool with_argmax) {
  const Checks check("roi_pool", input);
  check.tensor(input, "input", "[N, C, H, W]", {kAny, kAny, kAny, kAny});
  check_area(check, input.size(2), input.size(3));
  RoiPoolForward problem{};
  problem.op = check.op();
  problem.dtype = check.floating(input, "input");
  problem.rois = read_boxes(check, boxes, per_image, {scale}, input.size(0));
  problem.grid = pool_grid(check, height, width);
  problem.features = {{view_4d(input)}, 1};

  Shape4d shape = {problem.rois.count, input.size(1), height, width};
  Tensor output = allocate_4d(input, input.scalar_type(), shape, channels_last);
  if (!with_argmax) shape[0] = 0;
  Tensor argmax = allocate_4d(input, ScalarType::Int, shape, /*channels_last=*/true);
  problem.pooled = view_4d(output);
  if (with_argmax) problem.argmax = view_4d(argmax);
  if (output.numel() > 0) Twin::solve(problem, input);
  return {output, argmax};
}

template <typename Twin>
Tensor roi_pool_backward(const Tensor& grad, const Tensor& argmax, int64_t images, int64_t height,
                         int64_t width, bool channels_last, const std::vector<Tensor>& boxes,
                         bool per_image, double scale) {
  const Checks check("roi_pool_backward", grad);
  check_extent(check, "batch_size", images);
  check_extent(check, "height", height);
  check_extent(check, "width", width);
  check_area(check, height, width);
  RoiPoolBackward problem{};
  problem.op = check.op();
  problem.rois = read_boxes(check, boxes, per_image, {scale}, images);
  check.tensor(grad, "grad", "[K, C, H, W]", {problem.rois.count, kAny, kAny, kAny});
  problem.dtype = check.floating(grad, "grad");
  check.tensor(argmax, "argmax", "[K, C, H, W]",
               {grad.size(0), grad.size(1), grad.size(2), grad.size(3)});
  check.has_type(argmax, "argmax", ScalarType::Int);
  problem.grid = pool_grid(check, grad.size(2), grad.size(3));
  problem.pooled = view_4d(grad);
  problem.argmax = view_4d(argmax);

  Tensor gradient =
      allocate_4d(grad, grad.scalar_type(), {images, grad.size(1), height, width}, channels_last);
  problem.features = {{view_4d(gradient)}, 1};
  if (grad.size(1) > 0) Twin::solve(problem, grad);
  return gradient;
}

// Fast paths for one [K, 5] tensor: boxing a list costs more than a small kernel.

template <typename Twin>
std::tuple<Tensor, Tensor> roi_pool_one(const Tensor& input, const Tensor& boxes, int64_t height,
                                        int64_t width, double scale) {
  return roi_pool<Twin>(input, height, width, /*channels_last=*/false, {boxes}, /*per_image=*/false,
                        scale, /*with_argmax=*/true);
}

template <typename Twin>
Tensor roi_pool_one_backward(const Tensor& grad, const Tensor& argmax, const Tensor& boxes,
                             double scale, int64_t images, int64_t height, int64_t width,
                             bool channels_last) {
  return roi_pool_backward<Twin>(grad, argmax, images, height, width, channels_last, {boxes}, false,
                                 scale);
}

template <typename Twin>
void implement(Library& library) {
  library.impl("_roi_pool_one", TORCH_BOX(&roi_pool_one<Twin>));
  library.impl("_roi_pool_one_backward", TORCH_BOX(&roi_pool_one_backward<Twin>));
  library.impl("roi_pool", TORCH_BOX(&roi_pool<Twin>));
  library.impl("roi_pool_backward", TORCH_BOX(&roi_pool_backward<Twin>));
}

}  // namespace

// Exported programs store these schemas. They may gain arguments with defaults, and nothing else.
STABLE_TORCH_LIBRARY_FRAGMENT(detection_ops, library) {
  library.def(
      "roi_pool(Tensor input, SymInt height, SymInt width, bool channels_last, Tensor[] boxes, "
      "bool per_image, float spatial_scale, bool with_argmax) -> (Tensor, Tensor)");
  library.def(
      "roi_pool_backward(Tensor grad, Tensor argmax, SymInt batch_size, SymInt height, "
      "SymInt width, bool channels_last, Tensor[] boxes, bool per_image, float spatial_scale) "
      "-> Tensor");

  // These never reach an exported program.
  library.def(
      "_roi_pool_one(Tensor input, Tensor boxes, SymInt height, SymInt width, float spatial_scale) "
      "-> (Tensor, Tensor)");
  library.def(
      "_roi_pool_one_backward(Tensor grad, Tensor argmax, Tensor boxes, float spatial_scale, "
      "SymInt batch_size, SymInt height, SymInt width, bool channels_last) -> Tensor");
}

OPS_REGISTER_TWINS(implement)

}  // namespace detection_ops
