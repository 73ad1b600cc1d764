// The two designs of ROIPool's backward pass.
#pragma once

#include "cuda/roi/solve.h"

namespace detection_ops::cuda {

// By tiles of the gradient (see schedule.cuh). Its time follows the area that the ROIs cover.
void gather_maxima(const RoiPoolBackward& problem, Context& context);

// Its time follows the bins. Those and the pixels must each be under 2^31 - 2^16 over all channels
// and images. It takes 16 bytes for each element of the pooled gradient.
void sort_maxima(const RoiPoolBackward& problem, Context& context);

}  // namespace detection_ops::cuda
