// The two designs of ROIPool's backward pass.
#pragma once

#include "cuda/roi/solve.h"

namespace detection_ops::cuda {

// By tiles of the gradient (see schedule.cuh). Its time follows the area that the ROIs cover.
void gather_maxima(const RoiPoolBackward& problem, Context& context);

// Its time follows the bins. The pooled elements and the pixels must each be under 2^31 - 2^16.
void sort_maxima(const RoiPoolBackward& problem, Context& context);

// Its scratch memory for each pooled element: two pairs, and the radix sort's own.
constexpr int kSortBytes = 17;

}  // namespace detection_ops::cuda
