// Loops over a pixel's channels, in register-sized packs.
#pragma once

#include "cpu/roi/tuning.h"
#include "cpu/simd/vector.h"

namespace detection_ops::cpu {

namespace {

// kCount values of T that lie any stride apart. They share one loop, and so its mispredicted
// branches.
template <typename T, int kCount>
struct Scalars {
  static constexpr int kLanes = 1;
  static constexpr int kParts = kCount;
  using Part = T;

  OPS_INLINE static int64_t offset(int part, int64_t stride) { return part * stride; }
};

// Covers [0, channels) with calls of `visit(first channel, a Pack or Scalars)`, widest first.
template <typename T, typename Visit>
OPS_INLINE void for_each_pack(int channels, bool adjacent, const Visit& visit) {
  using tuning::kNarrowChannels;
  using tuning::kWideChannels;
  int c = 0;
  if (adjacent) {
    for (; c + kWideChannels <= channels; c += kWideChannels) visit(c, Pack<T, kWideChannels>{});
    for (; c + kNarrowChannels <= channels; c += kNarrowChannels) {
      visit(c, Pack<T, kNarrowChannels>{});
    }
  }
  for (; c + 4 <= channels; c += 4) visit(c, Scalars<T, 4>{});
  if (c + 3 == channels) return visit(c, Scalars<T, 3>{});  // as in colour images
  for (; c < channels; ++c) visit(c, Scalars<T, 1>{});
}

// Calls `visit(channels, adjacent)`, with constants for a staged block, where the loop over packs
// then vanishes.
template <typename Visit>
OPS_INLINE void with_static_depth(int channels, bool adjacent, const Visit& visit) {
  if (adjacent && channels == tuning::kWideChannels) return visit(tuning::kWideChannels, true);
  visit(channels, adjacent);
}

}  // namespace

}  // namespace detection_ops::cpu
