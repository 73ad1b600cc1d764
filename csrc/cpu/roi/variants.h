// The kernel variants of the ROI ops on the CPU. tuning.h has the thresholds that choose them.
#pragma once

#include "core/variant.h"

namespace detection_ops::cpu::variants {

// Copies NCHW features to NHWC, instead of reading them in place. Half types always do.
inline Variant forward_staging("cpu.roi.forward_staging");
// Stages all of a map first, instead of a block of channels for each task.
inline Variant staged_map("cpu.roi.staged_map");
// Sorts a map's ROIs by row.
inline Variant row_sort("cpu.roi.row_sort");
// With those, stages only the latest rows.
inline Variant ring_buffer("cpu.roi.ring_buffer");
// Adds to a buffer, instead of to the gradient in place. Half types always do.
inline Variant backward_staging("cpu.roi.backward_staging");
// Cuts a gradient into bands of rows, with a list of ROIs each.
inline Variant backward_bands("cpu.roi.backward_bands");
// One task adds to all channels of an NHWC gradient.
inline Variant all_channels("cpu.roi.all_channels");
// Lays out the taps once, instead of for each block of channels.
inline Variant shared_taps("cpu.roi_align.shared_taps");
// The separable filter, with vectors across channels.
inline Variant separable_nhwc("cpu.roi_align.separable_nhwc");
// The separable filter, with vectors along rows.
inline Variant separable_nchw("cpu.roi_align.separable_nchw");
// Adds masked vectors to all of a bin's pixels, instead of a scalar at each argmax.
inline Variant masked_scatter("cpu.roi_pool.masked_scatter");

}  // namespace detection_ops::cpu::variants
