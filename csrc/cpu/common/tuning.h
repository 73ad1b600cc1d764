// Constants that change the speed of the shared CPU code.
#pragma once

#include <cstdint>

namespace detection_ops::cpu::tuning {

// A transposing copy goes by tiles that fit in L1. It finishes this many values, which stay in L2,
// before it starts on more positions.
constexpr int kTilePositions = 256;
constexpr int kTileChannels = 8;
constexpr int kTransposeL2Values = 1 << 16;
// Rows of this length are copied by an unrolled loop.
constexpr int kUnrolledRowLength = 32;
// The fewest bytes of a gradient that are worth a task to clear.
constexpr int64_t kMinZeroFillBytes = 256 << 10;
// Allocations from this size up ask for huge pages, which usually have the second size.
constexpr int64_t kHugePagesMinBytes = int64_t{4} << 20;
constexpr int64_t kHugePage = int64_t{2} << 20;

}  // namespace detection_ops::cpu::tuning
