// The kernel variants of the ROI ops on CUDA. tuning.h has the thresholds that choose them.
#pragma once

#include "core/variant.h"

namespace detection_ops::cuda::variants {

// forward/small_output.cuh.
inline Variant small_output("cuda.roi.small_output");
// forward/direct.cuh.
inline Variant direct("cuda.roi.direct");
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
// An earlier launch fills its tables, instead of each block.
inline Variant prepared_tables("cuda.roi.prepared_tables");
// Transposes an NCHW gradient before gathering from it.
inline Variant transpose_grad("cuda.roi_align.transpose_grad");
// A thread loads several channels at a time, instead of one.
inline Variant backward_vectors("cuda.roi_align.backward_vectors");
// backward/bin_taps.cuh.
inline Variant stored_taps("cuda.roi_align.stored_taps");
// Clears the gradient, and then skips the tiles that no ROI overlaps.
inline Variant clear_first("cuda.roi.clear_first");

// Unlike the others, these move the rounding of sums.

// Bins the ROIs in backward/loose_grid.cuh.
inline Variant binning("cuda.roi.binning");
// Orders the tiles by cost, and lets them be split.
inline Variant work_list("cuda.roi.work_list");
// Sets aside a workspace for splits.
inline Variant splits("cuda.roi.splits");
// backward/sorted_scatter.cuh.
inline Variant sorted_scatter("cuda.roi.sorted_scatter");
// For few channels: larger tiles, in which a warp works on several pixels at a time.
inline Variant narrow("cuda.roi.narrow");

}  // namespace detection_ops::cuda::variants
