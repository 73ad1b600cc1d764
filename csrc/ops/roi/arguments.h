// The arguments that ROIAlign and ROIPool share, checked and turned into views.
#pragma once

#include <vector>

#include "core/roi/problems.h"
#include "ops/checks.h"

namespace detection_ops {

// Keeps the bins of one ROI within 32 bits.
constexpr int64_t kMaxOutputSide = 1 << 15;

// `boxes` is one [K, 5] tensor or, with `per_image`, an [L, 4] tensor for each image. A rotated
// format has more columns. Every box is sent to the first level until the caller sets up the
// decoder otherwise.
RoiSource read_boxes(const Checks& check, const std::vector<Tensor>& boxes, bool per_image,
                     const std::vector<double>& scales, int64_t images,
                     BoxFormat format = BoxFormat::kXyxy);

void check_output_size(const Checks& check, int64_t height, int64_t width);

// Checks a size that stands for one axis of a tensor, such as the height of a gradient to be made.
void check_extent(const Checks& check, const char* name, int64_t size);

}  // namespace detection_ops
