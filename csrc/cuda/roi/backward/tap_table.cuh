// ROIAlign's taps on one tile, in shared memory, inverted: for each pair of rows or columns of
// pixels, the bins that read it and their weights. It holds a batch of ROIs, each in a slot.
//
// Bins and pixels both run along the axis, so an axis's weights are a band matrix. Neighbouring
// bins share at most two pairs, which lets the entry of (pair, bin) lie at pair + 2 * bin.
#pragma once

#include <utility>

#include "cuda/common/vector.cuh"
#include "cuda/roi/backward/bin_taps.cuh"
#include "cuda/roi/backward/schedule.cuh"

namespace detection_ops::cuda {

// Where an ROI has more bins than a table holds, it takes several: a window of bins each.
struct TapTablePlan {
  struct Axis {
    int window;  // bins
    int padded;  // to a power of two
    // Offsets in bytes, the last two for the first slot.
    int masks;
    int ranges;
    int band;
  };

  Axis rows;
  Axis columns;
  int windows;
  FastDivmod by_windows_across;
  FastDivmod by_lines;  // of bins in a window, on both axes
  int slots;
  int slot_bytes;
  bool few_samples;    // so that they are likely to be further apart than tiles
  const void* stored;  // BinTaps, or null

  OPS_INLINE const Axis& axis(bool vertical) const { return vertical ? rows : columns; }
  OPS_INLINE int bytes_for(int used_slots) const { return rows.ranges + used_slots * slot_bytes; }
  OPS_INLINE int bytes() const { return bytes_for(slots); }
};

// In shared memory: for each pair, a mask of the slots that touch it. Then for each slot, each
// pair's BinRange, the rows' weights and the columns'.
// With kSkipsRois, it leaves out those whose samples all miss the tile.
template <typename W, int kWarps, bool kSkipsRois>
class TapTable {
 public:
  using Weights = Vec<W, 2>;

  struct Shared {
    int rois[kWarpSize];
    int first_row;  // of the window
    int first_column;
  };

  // The taps of one ROI on one pair.
  struct Taps {
    Span bins;  // of the window
    const Weights* band;
    int reversed;

    __device__ __forceinline__ Weights of(int bin) const { return band[2 * (bin ^ reversed)]; }
  };

  static TapTablePlan plan(const AlignGrid& grid, const TileShape& shape, int max_bytes) {
    const auto axis = [](int bins) {
      const int window = min(bins, kMaxWindow);
      return TapTablePlan::Axis{window, 1 << ceil_log2(window)};
    };
    TapTablePlan plan = {axis(grid.height), axis(grid.width)};
    int bytes = 0;
    const auto place = [&](int count, int size) {
      return std::exchange(bytes, bytes + ceil_div(count * size, 16) * 16);
    };
    plan.rows.masks = place(shape.height() / 2, sizeof(unsigned));
    plan.columns.masks = place(shape.width() / 2, sizeof(unsigned));
    plan.rows.ranges = place(shape.height() / 2, sizeof(BinRange));
    plan.columns.ranges = place(shape.width() / 2, sizeof(BinRange));
    plan.rows.band = place(shape.height() / 2 + 2 * plan.rows.padded, sizeof(Weights));
    plan.columns.band = place(shape.width() / 2 + 2 * plan.columns.padded, sizeof(Weights));
    plan.slot_bytes = bytes - plan.rows.ranges;

    const int across = ceil_div(grid.width, kMaxWindow);
    plan.windows = across * ceil_div(grid.height, kMaxWindow);
    plan.by_windows_across = FastDivmod(across);
    plan.by_lines = FastDivmod(plan.rows.window + plan.columns.window);
    // With windows, batches of several would interleave their sums.
    const int fit = (max_bytes - plan.bytes_for(0)) / plan.slot_bytes;
    plan.slots = plan.windows > 1 ? 1 : min(fit, kWarpSize);
    plan.few_samples = grid.sampling_ratio > 0 &&
                       min(grid.height, grid.width) <= tuning::kFewSamples / grid.sampling_ratio;
    return plan;
  }

  __device__ __forceinline__ TapTable(const TapTablePlan& plan, const AlignGrid& grid,
                                      const DecodedRois& rois, const Task& task, Shared& shared,
                                      uint4* memory)
      : plan_(plan),
        grid_(grid),
        rois_(rois),
        tile_(task.tile),
        search_(rois, task.tile, task.candidates),
        shared_(shared),
        memory_(reinterpret_cast<char*>(memory)) {}

  // Block-collective. Fills the table with the next batch or window, if there is one.
  __device__ __forceinline__ bool next() {
    if (replays_) {
      replays_ = false;
      return true;
    }
    if (windows_left_ == 0) {
      slots_ = search_.next(plan_.slots, shared_.rois,
                            [&](int k) { return !kSkipsRois || may_sample(k); });
      if (slots_ == 0) return false;
      windows_left_ = plan_.windows;
    }
    --windows_left_;
    fills_ = min(fills_ + 1, 2);
    fill();
    return true;
  }

  // After the last, starts again. If one table held all the tile's taps, it is not filled again.
  __device__ __forceinline__ void rewind() {
    replays_ = fills_ == 1;
    if (fills_ < 2) return;
    search_.rewind();
    fills_ = 0;
  }

  __device__ __forceinline__ bool was_empty() const { return fills_ == 0; }

  // The slots with taps on a quad, given its pair of rows and of columns.
  __device__ __forceinline__ unsigned slots_on(int y, int x) const {
    return at<unsigned>(plan_.rows.masks, 0)[y] & at<unsigned>(plan_.columns.masks, 0)[x];
  }

  __device__ __forceinline__ int roi_in(int slot) const { return shared_.rois[slot]; }

  __device__ __forceinline__ int first_bin(bool vertical) const {
    return vertical ? shared_.first_row : shared_.first_column;
  }

  __device__ __forceinline__ Taps taps(int slot, bool vertical, int pair) const {
    const TapTablePlan::Axis& axis = plan_.axis(vertical);
    const BinRange range = at<BinRange>(axis.ranges, slot)[pair];
    return {{kMaxWindow - range.from_end, range.end & UINT8_MAX},
            at<Weights>(axis.band, slot) + pair,
            range.end >> 8};
  }

 private:
  static constexpr int kMaxWindow = 128;

  // [kMaxWindow - from_end, end), which is empty when zeroed. For a flipped ROI, the second byte of
  // `end` is the mask that reverses its bins.
  struct alignas(8) BinRange {
    int from_end;
    int end;
  };

  template <typename Item>
  __device__ __forceinline__ Item* at(int offset, int slot) const {
    return reinterpret_cast<Item*>(memory_ + (offset + slot * plan_.slot_bytes));
  }

  __device__ __forceinline__ bool may_sample(int k) const {
    if (!plan_.few_samples) return true;
    const Edges* edges = &rois_.edges[int64_t{2} * k];
    return grid_.may_sample(false, edges[0].low, edges[0].high, tile_.columns) &
           grid_.may_sample(true, edges[1].low, edges[1].high, tile_.rows);
  }

  // A thread for each row and each column of bins.
  __device__ __forceinline__ void fill() const {
    __syncthreads();
    const int thread = unhoisted_thread_id();
#pragma unroll 1
    for (int i = thread * 16; i < plan_.bytes_for(slots_); i += kThreads * 16)
      *at<uint4>(i, 0) = {};
    if (thread == 0) {
      const auto [down, across] = plan_.by_windows_across.divmod(windows_left_);
      shared_.first_row = down * kMaxWindow;
      shared_.first_column = across * kMaxWindow;
    }
    __syncthreads();
#pragma unroll 1
    for (int i = thread; i < slots_ * plan_.by_lines.value(); i += kThreads) {
      const auto [slot, line] = plan_.by_lines.divmod(i);
      const bool vertical = line < plan_.rows.window;
      enter(slot, vertical, vertical ? line : line - plan_.rows.window);
    }
    __syncthreads();
  }

  __device__ __forceinline__ void enter(int slot, bool vertical, int bin) const {
    const int bin_of_roi = first_bin(vertical) + bin;
    if (bin_of_roi >= (vertical ? grid_.height : grid_.width)) return;
    const TapTablePlan::Axis layout = vertical ? plan_.rows : plan_.columns;
    const Span pixels = vertical ? tile_.rows : tile_.columns;
    const auto add_tap = [&](unsigned offset, W weight, int reversed) {
      at<W>(layout.band, slot)[4 * (bin ^ reversed) + offset] = weight;
      BinRange& range = at<BinRange>(layout.ranges, slot)[offset / 2];
      atomicMax(&range.from_end, kMaxWindow - bin);
      atomicMax(&range.end, reversed << 8 | (bin + 1));
      atomicOr(&at<unsigned>(layout.masks, 0)[offset / 2], 1U << slot);
    };

    if (plan_.stored) {
      const int line = vertical ? bin_of_roi : grid_.height + bin_of_roi;
      const BinTaps<W> taps = static_cast<const BinTaps<W>*>(
          plan_.stored)[int64_t{roi_in(slot)} * (grid_.height + grid_.width) + line];
      if (taps.first_pixel != BinTaps<W>::kNotStored) {
#pragma unroll
        for (int i = 0; i < BinTaps<W>::kPixels; ++i) {
          const unsigned offset = taps.first_pixel + i - pixels.begin;
          if (offset < pixels.size() && taps.weights[i] != 0) add_tap(offset, taps.weights[i], 0);
        }
        return;
      }
    }
    const AlignAxis axis = rois_.axis(grid_, roi_in(slot), vertical, tile_.maps);
    const int reversed = axis.is_flipped() ? layout.padded - 1 : 0;
    axis.for_each_tap<W>(bin_of_roi, pixels, [&](int pixel, W weight) {
      add_tap(pixel - pixels.begin, weight, reversed);
    });
  }

  static constexpr int kThreads = kWarps * kWarpSize;

  const TapTablePlan& plan_;
  const AlignGrid& grid_;
  const DecodedRois& rois_;
  const Tile& tile_;
  RoiSearch<kWarps> search_;
  Shared& shared_;
  char* memory_;
  int slots_ = 0;
  int windows_left_ = 0;
  int fills_ = 0;  // since the search began, up to two
  bool replays_ = false;
};

}  // namespace detection_ops::cuda
