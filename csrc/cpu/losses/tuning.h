// Constants that change the speed of the losses on the CPU.
#pragma once

#include <cstdint>

namespace detection_ops::cpu::tuning {

// Logits in a tile, whose four buffers stay in L1.
constexpr int kFocalTile = 1024;
// A task takes this many tiles at least, which pays for waking a thread, and at most a huge page of
// float32, so that threads fault on different pages.
constexpr int64_t kFocalMinTilesPerTask = 16;
constexpr int64_t kFocalMaxTilesPerTask = 512;

}  // namespace detection_ops::cpu::tuning
