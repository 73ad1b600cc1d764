// Pasting masks into their boxes: schema, checks and allocation.
#include <cmath>

#include "cpu/masks/solve.h"
#include "cuda/masks/solve.h"
#include "ops/checks.h"
#include "ops/twins.h"

namespace detection_ops {
namespace {

template <typename Twin>
Tensor paste_masks(const Tensor& masks, const Tensor& boxes, int64_t height, int64_t width,
                   std::optional<double> threshold) {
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
    Twin::solve(PasteMasks{dtype, texels, view_2d(boxes), PasteMasks::box_scale_for(texels),
                           threshold.has_value(), cut, view_4d(images)},
                masks);
  }
  return images;
}

template <typename Twin>
void implement(Library& library) {
  library.impl("paste_masks", TORCH_BOX(&paste_masks<Twin>));
}

}  // namespace

// Exported programs store this schema. It may gain arguments with defaults, and nothing else.
STABLE_TORCH_LIBRARY_FRAGMENT(detection_ops, library) {
  library.def(
      "paste_masks(Tensor masks, Tensor boxes, SymInt height, SymInt width, float? threshold) "
      "-> Tensor");
}

OPS_REGISTER_TWINS(implement)

}  // namespace detection_ops
