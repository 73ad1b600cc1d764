// Channels-last copies of tensors, so that the lanes of a warp can read adjacent channels.
#pragma once

#include "cuda/rois.cuh"
#include "cuda/tuning.h"

namespace detection_ops::cuda {

inline bool worth_transposing(const Maps& maps, const Maps& pooled) {
  return maps.stride_c != 1 && maps.channels >= tuning::kTransposeFromChannels &&
         pooled.elements() >= tuning::kTransposeFromElements;
}

// `pooled`, or a channels-last copy of it if that is worth making.
Maps transpose_pooled(const Maps& pooled, DType dtype, Context& context);

// The problem's features, with a channels-last copy in place of each level that is worth it. A copy
// holds values only where `rois` reach.
Pyramid transpose_features(const RoiProblem& problem, const DeviceRois& rois, Context& context);

}  // namespace detection_ops::cuda
