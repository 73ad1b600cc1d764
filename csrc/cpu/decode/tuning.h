// Constants that change the speed of box decoding on the CPU.
#pragma once

#include <cstdint>

namespace detection_ops::cpu::tuning {

// A task decodes this many of an R-CNN's candidates.
constexpr int kBoxesPerTask = 4096;

}  // namespace detection_ops::cpu::tuning
