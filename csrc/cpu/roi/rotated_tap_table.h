// Where rotated ROIAlign's inner loops get their taps.
#pragma once

#include <vector>

#include "cpu/roi/channel_block.h"
#include "cpu/roi/decoded_rois.h"
#include "cpu/roi/variants.h"

namespace detection_ops::cpu {

// Streams an ROI's taps through a fixed buffer. One for each thread.
template <typename T>
class TapFolder {
 public:
  // Calls `use(list)` for each part.
  template <typename Use>
  void fold(const SampleLattice& lattice, const Window& window, const Use& use) {
    for_each_panel(lattice, window, [&](const Panel& panel) {
      if (!buffer_.has_room_for(panel)) use(buffer_.take());
      kernels_.rotated_fold(lattice, panel, patch_, buffer_);
    });
    if (buffer_.run_count > 0) use(buffer_.take());
  }

 private:
  const RoiKernels<T>& kernels_ = simd_table<RoiSimd>();
  Patch patch_;
  TapBuffer<T> buffer_;
};

// Where several blocks of channels will each want an ROI's taps, and they are smaller than its
// bins, they are folded once beforehand.
template <typename T>
class RotatedTapTable {
 public:
  // `by_blocks` is whether the maps are likely to be taken a block of channels at a time.
  template <typename Problem>
  RotatedTapTable(const Problem& problem, const DecodedRois<RotatedRoi>& rois, bool by_blocks)
      : grid_(problem.grid) {
    const int64_t max_samples = max_stored_samples(problem.pooled);
    if (max_samples < max(int64_t{grid_.sampling_ratio} * grid_.sampling_ratio, 1) ||
        !variants::shared_taps.choose(by_blocks)) {
      return;
    }
    stored_.resize(problem.rois.count);
    for_each_span(problem.rois.count, tuning::kSharedTapsPerTask, [&](Span some) {
      TapFolder<T> folder;
      for (int k = some.begin; k < some.end; ++k) {
        const SampleLattice lattice(grid_, rois[k], problem.features.maps[rois[k].level]);
        if (lattice.samples_per_bin() <= max_samples) stored_[k].fill(lattice, folder);
      }
    });
  }

  // Calls `use(list)` for each part of some taps, which include all those in the rows `band`.
  template <typename Use>
  void for_each_list(int k, const RotatedRoi& roi, const View4d& maps, Span band,
                     TapFolder<T>& folder, const Use& use) const {
    if (!stored_.empty() && !stored_[k].runs.empty()) return use(stored_[k].list());
    const SampleLattice lattice(grid_, roi, maps);
    folder.fold(lattice, lattice.band_window(band), use);
  }

 private:
  struct Stored {
    std::vector<BinRun> runs;
    std::vector<PixelTap<T>> taps;

    void fill(const SampleLattice& lattice, TapFolder<T>& folder) {
      folder.fold(lattice, lattice.map_window(), [&](TapList<T> part) {
        runs.insert(runs.end(), part.runs, part.runs + part.run_count);
        taps.insert(taps.end(), part.taps, part.taps + part.tap_count);
      });
      runs.shrink_to_fit();
      taps.shrink_to_fit();
    }

    TapList<T> list() const {
      return {runs.data(), taps.data(), static_cast<int>(runs.size()),
              static_cast<int>(taps.size())};
    }
  };

  // For each bin. The taps must fit in the ROI's share of scratch memory, beside a block of its
  // bins, and their count in an int.
  static int64_t max_stored_samples(const View4d& pooled) {
    constexpr int64_t kSampleBytes = 4 * sizeof(PixelTap<T>) + sizeof(BinRun);
    const int64_t values = pooled.area() * (pooled.channels - tuning::kWideChannels);
    const int64_t bytes = min(values, INT32_MAX) * int64_t{sizeof(T)} - int64_t{sizeof(Stored)};
    return bytes / kSampleBytes / pooled.area();
  }

  RotatedGrid grid_;
  std::vector<Stored> stored_;
};

}  // namespace detection_ops::cpu
