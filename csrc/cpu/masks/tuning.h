// Constants that change the speed of the CPU kernels for masks.
#pragma once

#include <cstdint>

namespace detection_ops::cpu::tuning {

// A task of paste_masks writes about this many pixels.
constexpr int kPastePixelsPerTask = 1 << 19;

}  // namespace detection_ops::cpu::tuning
