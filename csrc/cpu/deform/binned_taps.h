// A tile's taps, sorted by the task that will add them.
#pragma once

#include <algorithm>
#include <numeric>

#include "cpu/deform/simd/kernels.h"

namespace detection_ops::cpu {

// Pixels are dealt to the bins block-cyclically. That balances the bins wherever the samples crowd:
// on a pyramid's small levels, or around a convolution's chunk of rows.
template <typename W>
class BinnedTaps {
 public:
  // A stable counting sort. `bins` is a power of two.
  void assign(const Tap<W>* taps, int count, int bins) {
    const auto bin_of = [&](int i) { return (taps[i].pixel >> tuning::kBinRunBits) & (bins - 1); };
    std::fill_n(starts_, bins + 2, 0);
    for (int i = 0; i < count; ++i) ++starts_[bin_of(i) + 2];
    std::partial_sum(starts_, starts_ + bins + 2, starts_);
    for (int i = 0; i < count; ++i) taps_[starts_[bin_of(i) + 1]++] = taps[i];
  }

  const Tap<W>* taps(int bin) const { return taps_ + starts_[bin]; }
  int count(int bin) const { return starts_[bin + 1] - starts_[bin]; }

 private:
  int starts_[tuning::kMaxBins + 2];
  Tap<W> taps_[Samples<W>::kMaxTaps];
};

}  // namespace detection_ops::cpu
