// The two designs of ROIPool's backward pass.
#pragma once

#include "cuda/roi/solve.h"

namespace detection_ops::cuda {

// By tiles of the gradient (see schedule.cuh). Its time follows the area that the ROIs cover.
void gather_maxima(const RoiPoolBackward& problem, Context& context);

// By sorting (see sorted_scatter.cuh).
void sort_maxima(const RoiPoolBackward& problem, Context& context);

}  // namespace detection_ops::cuda
