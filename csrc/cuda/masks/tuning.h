// Constants that change the speed of the CUDA kernels for masks.
#pragma once

#include <cstdint>

namespace detection_ops::cuda::tuning {

// A block of paste_masks writes about this many bytes. Not tuned.
constexpr int kPasteBytesPerBlock = 32 << 10;

}  // namespace detection_ops::cuda::tuning
