// Software prefetching for small ROIs on a large map. Each has too little work of its own to
// overlap its cache misses, so they are started a few ROIs ahead.
#pragma once

#include "core/roi/roi.h"
#include "cpu/common/memory.h"
#include "cpu/roi/simd/kernels.h"
#include "cpu/roi/tuning.h"

namespace detection_ops::cpu {

// Some rows and channels of a map. A row of a small ROI is taken to be one cache line in NHWC, and
// one for each channel in NCHW.
template <typename T>
class Lookahead {
 public:
  Lookahead(const HwcView<T>& map, Span rows, int width, int channels)
      : map_(map), rows_(rows), width_(width), planes_(map.stride_c == 1 ? 1 : channels) {
    const double bytes = static_cast<double>(rows.size()) * width * channels * sizeof(T);
    if (bytes >= tuning::kLookaheadMinBytes) max_rows_ = tuning::kLookaheadMaxLines / planes_;
  }

  // ROIs that read more rows than this are left to the hardware.
  int max_rows() const { return max_rows_; }

  // Starts on `count` rows from `top`, at the ROI's middle column.
  OPS_INLINE void fetch_rows(const Roi& roi, double top, double count) const {
    fetch_rows(roi.x1 / 2 + roi.x2 / 2, top, count);
  }

  OPS_INLINE void fetch_rows(double column, double top, double count) const {
    if (count < 1 || count > max_rows_) return;
    const auto x = static_cast<int>(clamp(column, 0, width_ - 1));
    const auto begin = static_cast<int>(clamp(top, rows_.begin, rows_.end));
    const int end = min(begin + static_cast<int>(count), rows_.end);
    for (int y = begin; y < end; ++y) {
      for (int c = 0; c < planes_; ++c) prefetch_line(map_.at(y, x) + c * map_.stride_c);
    }
  }

  // For `y * width + x`, if the rows are contiguous.
  OPS_INLINE void fetch_pixel(int32_t pixel, int channel) const {
    const int64_t place = pixel - int64_t{rows_.begin} * width_;
    if (place < 0 || place >= int64_t{rows_.size()} * width_) return;
    prefetch_line(map_.at(rows_.begin, 0) + place * map_.stride_x + channel * map_.stride_c);
  }

 private:
  HwcView<T> map_;
  Span rows_;
  int width_;
  int planes_;
  int max_rows_ = 0;
};

}  // namespace detection_ops::cpu
