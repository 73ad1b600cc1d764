// ROIAlign's taps, laid out for the inner loops.
#pragma once

#include "cpu/roi/channel_block.h"
#include "cpu/roi/decoded_rois.h"
#include "cpu/roi/variants.h"

// GCC would leave the lambdas of `for_each_tap` out of line, and their state in memory.
#ifdef __GNUC__
#define OPS_FLATTEN __attribute__((flatten))
#else
#define OPS_FLATTEN
#endif

namespace detection_ops::cpu {

template <typename T>
struct RoiTaps {
  AxisTaps<T> rows;
  AxisTaps<T> columns;
};

// Memory for the taps of some ROIs, in a slot each.
template <typename T>
class TapStore {
 public:
  static int64_t slot_bytes(const AlignGrid& grid, int64_t max_taps) {
    return max_taps * int64_t{sizeof(Tap<T>)} + starts_in(grid) * int64_t{sizeof(int64_t)} +
           int64_t{sizeof(RoiTaps<T>)};
  }

  OPS_INLINE void reserve(int slots, const AlignGrid& grid, int64_t max_taps) {
    max_taps_ = max_taps;
    taps_ = tap_memory_.reserve(slots * max_taps);
    starts_ = start_memory_.reserve(slots * starts_in(grid));
    rois_ = roi_memory_.reserve(slots);
  }

  // The result is written in place: a copy of it would stall on store forwarding.
  OPS_INLINE const RoiTaps<T>& fill(int slot, const AlignGrid& grid, const AlignAxis& rows,
                                    const AlignAxis& columns) {
    Tap<T>* taps = taps_ + slot * max_taps_;
    int64_t* starts = starts_ + slot * starts_in(grid);
    RoiTaps<T>& roi = rois_[slot];
    lay_out(rows, grid.height, taps, starts, roi.rows);
    lay_out(columns, grid.width, taps + starts[grid.height], starts + grid.height + 1, roi.columns);
    return roi;
  }

  const RoiTaps<T>& operator[](int slot) const { return rois_[slot]; }

 private:
  static int64_t starts_in(const AlignGrid& grid) { return int64_t{grid.height} + grid.width + 2; }

  OPS_INLINE static void lay_out(const AlignAxis& axis, int bins, Tap<T>* taps, int64_t* starts,
                                 AxisTaps<T>& result) {
    int64_t count = 0;
    Span footprint = {INT32_MAX, 0};
    for (int bin = 0; bin < bins; ++bin) {
      starts[bin] = count;
      axis.for_each_tap<T>(bin, [&](int pixel, T weight) {
        taps[count++] = {pixel, weight};
        footprint = {min(footprint.begin, pixel), max(footprint.end, pixel + 1)};
      });
    }
    starts[bins] = count;
    result = {taps, starts, bins, count > 0 ? footprint : Span{0, 0}};
  }

  Scratch<Tap<T>> tap_memory_;
  Scratch<int64_t> start_memory_;
  Scratch<RoiTaps<T>> roi_memory_;
  Tap<T>* taps_ = nullptr;
  int64_t* starts_ = nullptr;
  RoiTaps<T>* rois_ = nullptr;
  int64_t max_taps_ = 0;
};

// Finds the taps of a call's ROIs. Where several blocks of channels will each want them, and they
// are small beside the bins, they are laid out once beforehand.
template <typename T>
class TapTable {
 public:
  // `by_blocks` is whether the maps are likely to be taken a block of channels at a time.
  template <typename Problem>
  TapTable(const Problem& problem, const Rois& rois, bool by_blocks) : grid_(problem.grid) {
    if (!variants::shared_taps.wanted(by_blocks)) return;
    const Pyramid& features = problem.features;
    int64_t max_taps = 0;
    for (int level = 0; level < features.levels; ++level) {
      max_taps = max(max_taps, grid_.max_taps(features.maps[level]));
    }
    const int64_t bytes = TapStore<T>::slot_bytes(grid_, max_taps);
    const int64_t bins = problem.pooled.area() * problem.pooled.channels;
    const bool small = bytes * tuning::kSharedTapsMinRatio <= bins * int64_t{sizeof(T)};
    if (!variants::shared_taps.choose(small)) return;

    const int count = problem.rois.count;
    store_.reserve(count, grid_, max_taps);
    shared_ = true;
    for_each_span(count, tuning::kSharedTapsPerTask, [&](Span some) {
      for (int k = some.begin; k < some.end; ++k) {
        const Roi& roi = rois[k];
        if (roi.status != RoiStatus::kValid) continue;
        const View4d& maps = features.maps[roi.level];
        store_.fill(k, grid_, grid_.rows(roi, maps.height), grid_.columns(roi, maps.width));
      }
    });
  }

  // If the taps are not shared, they last until `own` is next used.
  OPS_FLATTEN const RoiTaps<T>& find(int k, const Roi& roi, const View4d& maps,
                                     TapStore<T>& own) const {
    if (shared_) return store_[k];
    const AlignAxis rows = grid_.rows(roi, maps.height);
    const AlignAxis columns = grid_.columns(roi, maps.width);
    own.reserve(1, grid_, max_taps(grid_.height, rows) + max_taps(grid_.width, columns));
    return own.fill(0, grid_, rows, columns);
  }

 private:
  int64_t max_taps(int bins, const AlignAxis& axis) const {
    return AlignAxis::max_taps(bins, grid_.sampling_ratio, axis.footprint().size());
  }

  AlignGrid grid_;
  TapStore<T> store_;
  bool shared_ = false;
};

}  // namespace detection_ops::cpu
