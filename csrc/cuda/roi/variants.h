// The kernel variants of the ROI ops on CUDA. tuning.h has the thresholds that choose them.
#pragma once

#include "core/variant.h"

namespace detection_ops::cuda::variants {

// forward/small_output.cuh.
inline Variant small_output("cuda.roi.small_output");
// forward/nhwc.cuh for NHWC features, instead of the kernel for any strides.
inline Variant nhwc("cuda.roi.nhwc");
// Likewise for NCHW features, after a transpose.
inline Variant transpose_features("cuda.roi.transpose_features");
// A thread of the NHWC kernel takes 16 bytes of channels, instead of one.
inline Variant nhwc_vectors("cuda.roi.nhwc_vectors");
// A thread of the NCHW kernel takes several channels.
inline Variant nchw_vectors("cuda.roi.nchw_vectors");
// Its table is in global memory. It cannot be turned off, as shared memory is then too small.
inline Variant nchw_spill("cuda.roi.nchw_spill");
// Transposes an NCHW gradient before gathering from it.
inline Variant transpose_grad("cuda.roi.transpose_grad");
// Each backward block decodes the ROIs, instead of an earlier launch.
inline Variant inline_decode("cuda.roi.inline_decode");
// Orders the tiles by cost, and lets them be split.
inline Variant work_list("cuda.roi.work_list");
// Sets aside a workspace for splits. Unlike the others, this and work_list move the rounding.
inline Variant splits("cuda.roi.splits");
// For a few channels, a lane loads a bin, instead of a channel.
inline Variant narrow_list("cuda.roi_align.narrow_list");
// A lane takes four channels, instead of one.
inline Variant backward_vectors("cuda.roi_align.backward_vectors");

}  // namespace detection_ops::cuda::variants
