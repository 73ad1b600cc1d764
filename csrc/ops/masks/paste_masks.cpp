// Pasting masks into their boxes: schemas, checks and allocation.
#include <cmath>

#include "cpu/masks/solve.h"
#include "cuda/masks/solve.h"
#include "ops/checks.h"
#include "ops/twins.h"

namespace detection_ops {
namespace {

template <typename Twin>
Tensor paste_masks(const Tensor& masks, const Tensor& boxes, int64_t height, int64_t width,
                   std::optional<double> threshold, bool aligned) {
  constexpr int64_t kAny = Checks::kAny;
  const Checks check("paste_masks", masks);
  check.tensor(masks, "masks", "[N, 1, h, w]", {kAny, 1, kAny, kAny});
  const DType dtype = check.floating(masks, "masks");
  const View4d texels = view_4d(masks);
  check.that(texels.count == 0 || texels.area() > 0, "masks", "at least 1 long on each side",
             min(texels.height, texels.width));
  check.tensor(boxes, "boxes", "[N, 4]", {texels.count, 4});
  check.real(boxes, "boxes");
  for (const int64_t side : {height, width}) {
    check.that(side >= 0 && side <= kMaxExtent, "image_size", "from 0 to 2^31 - 2^16 on each side",
               side);
  }
  const double cut = threshold.value_or(0);
  check.that(!std::isnan(cut), "threshold", "a number", cut);

  const ScalarType type = threshold ? ScalarType::Bool : masks.scalar_type();
  Tensor images = allocate_4d(masks, type, {texels.count, 1, height, width}, false);
  if (images.numel() > 0) {
    Twin::solve(
        PasteMasks{dtype, texels, view_2d(boxes), aligned, PasteMasks::box_scale_for(texels),
                   threshold.has_value(), cut, view_4d(images)},
        masks);
  }
  return images;
}

// `height` and `width` are the masks'.
template <typename Twin>
Tensor paste_masks_backward(const Tensor& grad, const Tensor& boxes, int64_t height, int64_t width,
                            bool aligned) {
  constexpr int64_t kAny = Checks::kAny;
  const Checks check("paste_masks_backward", grad);
  check.tensor(grad, "grad", "[N, 1, H, W]", {kAny, 1, kAny, kAny});
  const DType dtype = check.floating(grad, "grad");
  check.tensor(boxes, "boxes", "[N, 4]", {grad.size(0), 4});
  check.real(boxes, "boxes");
  check.that(height >= 0 && height <= kMaxExtent, "height", "from 0 to 2^31 - 2^16", height);
  check.that(width >= 0 && width <= kMaxExtent, "width", "from 0 to 2^31 - 2^16", width);

  Tensor gradient = allocate_4d(grad, grad.scalar_type(), {grad.size(0), 1, height, width}, false);
  if (gradient.numel() > 0) {
    const View4d masks = view_4d(gradient);
    Twin::solve(PasteMasksBackward{{dtype, masks, view_2d(boxes), aligned,
                                    PasteMasks::box_scale_for(masks), false, 0, view_4d(grad)}},
                grad);
  }
  return gradient;
}

template <typename Twin>
void implement(Library& library) {
  library.impl("paste_masks_backward", TORCH_BOX(&paste_masks_backward<Twin>));
  library.impl("paste_masks", TORCH_BOX(&paste_masks<Twin>));
}

}  // namespace

// Exported programs store these schemas. They may gain arguments with defaults, and nothing else.
STABLE_TORCH_LIBRARY_FRAGMENT(detection_ops, library) {
  library.def(
      "paste_masks(Tensor masks, Tensor boxes, SymInt height, SymInt width, float? threshold, "
      "bool aligned=False) -> Tensor");
  library.def(
      "paste_masks_backward(Tensor grad, Tensor boxes, SymInt height, SymInt width, bool aligned) "
      "-> Tensor");
}

OPS_REGISTER_TWINS(implement)

}  // namespace detection_ops
