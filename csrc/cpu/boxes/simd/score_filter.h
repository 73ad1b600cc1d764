// The score threshold, as a stream compaction.
#pragma once

#include <cmath>

#include "core/boxes/sort_keys.h"
#include "cpu/boxes/simd/kernels.h"
#include "cpu/boxes/tuning.h"
#include "cpu/common/memory.h"
#include "cpu/simd/vector.h"

namespace detection_ops::cpu {
namespace {

// For `bits != 0`.
OPS_INLINE int lowest_set_bit(uint64_t bits) {
#ifdef __GNUC__
  return __builtin_ctzll(bits);
#else
  int place = 0;
  for (; (bits & 1) == 0; bits >>= 1) ++place;
  return place;
#endif
}

// Branchless, as which values pass is unpredictable. Each lane gathers a bitmask from many vectors.
// Then every round pops one bit from the words that still have any.
template <typename T, typename Passes>
int filter(const T* values, int count, const Passes& passes, const T* next, int* places) {
  using P = Pack<T, kCacheLine / sizeof(T)>;  // no vector is wider
  using Bits = KeyOf<T>;
  using LaneBits = Vector<Bits, P::kLanes>;
  constexpr int kWordBits = 8 * sizeof(Bits);
  constexpr int kTile = kWordBits * P::kLanes;
  static_assert(tuning::kScoreRun % kTile == 0);

  struct Word {
    Bits passed;
    int first;  // the place of its lowest bit
  };
  Word words[tuning::kScoreRun / kWordBits];
  int live = 0;
  const auto keep_if_any = [&](int& kept, Word word) {
    words[kept] = word;
    kept += word.passed != 0 ? 1 : 0;
  };

  const int whole = count - count % P::kLanes;
  for (int first = 0; first < whole; first += kTile) {
    LaneBits passed = {};
    auto bit = broadcast<LaneBits>(Bits{1});
    for (int i = first; i < min(first + kTile, whole); i += P::kLanes, bit += bit) {
      prefetch_line(next + i);
      passed |= passes(load<typename P::Part>(values + i)) ? bit : LaneBits{};
    }
    Bits lanes[P::kLanes];
    store(lanes, passed);
    for (int lane = 0; lane < P::kLanes; ++lane) keep_if_any(live, {lanes[lane], first + lane});
  }

  int found = 0;
  while (live > 0) {
    int kept = 0;
    for (int i = 0; i < live; ++i) {
      const auto [passed, first] = words[i];
      places[found++] = first + lowest_set_bit(passed) * P::kLanes;
      keep_if_any(kept, {passed & (passed - 1), first});
    }
    live = kept;
  }
  for (int place = whole; place < count; ++place) {
    places[found] = place;
    found += passes(values[place]) ? 1 : 0;
  }
  return found;
}

// Most scans have no upper bound, and a second comparison would cost them a sixth.
template <typename T>
int filter_scores(const T* values, int count, ScoreRange<T> range, const T* next, int* places) {
  const auto above = [range](auto value) OPS_INLINE_LAMBDA { return value > range.above; };
  const auto within = [&](auto value)
                          OPS_INLINE_LAMBDA { return above(value) & (value <= range.up_to); };
  return range.up_to == static_cast<T>(HUGE_VAL) ? filter(values, count, above, next, places)
                                                 : filter(values, count, within, next, places);
}

}  // namespace
}  // namespace detection_ops::cpu
