// The kernel variants of the deformable ops on CUDA.
#pragma once

#include "core/variant.h"

namespace detection_ops::cuda::variants {

// All move the rounding of sums.

// A lane takes a vector of channels, instead of one.
inline Variant deform_vectors("cuda.deform.vectors");
// The backward pass takes several images at a time, instead of one.
inline Variant deform_batched_sort("cuda.deform.batched_sort");
// A block sorts each map's samples, instead of the device all of them.
inline Variant deform_block_sort("cuda.deform.block_sort");

}  // namespace detection_ops::cuda::variants
