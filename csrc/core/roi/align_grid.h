// ROIAlign's sampling rule.
//
// The mean of a bin's bilinear samples is separable:
//
//     bin(i, j) = sum over y and x of  row_weight(i, y) * column_weight(j, x) * map(y, x)
//
// So each axis folds a bin's samples into a short list of (pixel, weight) taps, which every channel
// then reuses. The backward pass applies the same taps the other way round.
#pragma once

#include "core/roi/roi.h"

namespace detection_ops {

template <typename T>
struct alignas(2 * sizeof(T)) Tap {
  int pixel;
  T weight;
};

// One axis of one ROI.
class AlignAxis {
 public:
  OPS_INLINE AlignAxis(double low, double high, int bins, int sampling_ratio, bool aligned,
                       int size)
      : start_(aligned ? low - 0.5 : low),
        bins_(bins),
        sampling_ratio_(sampling_ratio),
        size_(size) {
    const double extent = aligned ? (high - 0.5) - start_ : max(high - start_, 1.0);
    bin_size_ = extent / bins;
    const double samples = sampling_ratio > 0 ? sampling_ratio : ceil(bin_size_);
    const double lowest = min(start_, start_ + extent);
    const double highest = max(start_, start_ + extent);
    if (samples < 1 || samples > kMaxSamples || highest < -1 || lowest > size || size == 0) return;
    samples_ = static_cast<int64_t>(samples);
    footprint_ = {static_cast<int>(clamp(lowest, 0, size - 1)),
                  static_cast<int>(clamp(highest + 1, 0, size - 1)) + 1};
  }

  // Holds every tap of every bin.
  OPS_INLINE Span footprint() const { return footprint_; }

  // Whether its bins run towards lower pixels.
  OPS_INLINE bool is_flipped() const { return bin_size_ < 0; }

  // Bounds the pixels from a bin's first tap to its last. A margin covers the rounding.
  OPS_INLINE double max_bin_pixels() const {
    if (samples_ == 0) return 0;
    const double reach = fabs(bin_size_) - over_samples(fabs(bin_size_));
    return ceil(reach + 0x1p-10) + 2;
  }

  // Holds every bin that has a tap in `pixels`.
  OPS_INLINE Span bins_overlapping(Span pixels) const {
    if (fabs(bin_size_) < 0x1p-20) return {0, bins_};
    const double a = (pixels.begin - 1 - start_) / bin_size_;
    const double b = (pixels.end - start_) / bin_size_;
    return {static_cast<int>(clamp(min(a, b) - 1, 0, bins_)),
            static_cast<int>(clamp(max(a, b) + 2, 0, bins_))};
  }

  // Calls `emit(pixel, weight)` for each pixel with a weight in `bin`, in ascending order. Takes
  // time in proportion to the pixels, however many samples there are.
  template <typename T, typename Emit>
  OPS_INLINE void for_each_tap(int bin, const Emit& emit) const {
    for_each_tap<T>(bin, {0, INT32_MAX}, emit);
  }

  // Likewise for those of its pixels that are `wanted`, in time in proportion to those.
  template <typename T, typename Emit>
  OPS_INLINE void for_each_tap(int bin, Span wanted, const Emit& emit) const {
    if (footprint_.empty()) return;
    const double share = over_samples(1);
    const double step = fabs(bin_size_) * share;
    const auto flush = [&](int pixel, double total) {
      const auto weight = static_cast<T>(total * share);
      if (weight != 0 && pixel >= wanted.begin && pixel < wanted.end) emit(pixel, weight);
    };
    const int last_pixel = footprint_.end - 1;
    const auto fraction_past = [&](int cell, double position) {
      return cell < last_pixel && position > cell ? position - cell : 0;
    };
    // Samples count from one pixel before the first centre to one pixel after the last.
    int64_t first = 0;
    int64_t last = samples_;
    double origin = sample(bin, 0);
    if (samples_ == 1) {  // a lone sample needs no sums
      if (origin < -1 || origin > size_) return;
      const int cell = max(static_cast<int>(min(origin, last_pixel)), footprint_.begin);
      flush(cell, 1 - fraction_past(cell, origin));
      return flush(cell + 1, fraction_past(cell, origin));
    }
    if (origin < -1) {
      first = first_sample(bin, [](double position) { return position >= -1; });
      origin = sample(bin, first);
    }
    if (origin + fabs(bin_size_) >= size_) {
      last = first_sample(bin, [&](double position) { return position > size_; });
    }

    // Counts are doubles, which hold them exactly and spare the loop its conversions.
    const auto count = static_cast<double>(last - first);
    int pixel = footprint_.begin;
    double here = 0;  // the weight so far of `pixel`
    double next = 0;  // and of `pixel + 1`
    double taken = 0;
    if (const double lead = wanted.begin - 1 - origin; wanted.begin > 0 && lead > 2 * step) {
      taken = step > 0 ? floor(lead / step) - 1 : count;
    }
    while (taken < count && pixel < wanted.end) {
      double position = origin + taken * step;
      const int cell = max(static_cast<int>(min(position, last_pixel)), pixel);
      if (cell != pixel) {
        flush(pixel, here);
        const bool adjacent = cell == pixel + 1;
        if (!adjacent) flush(pixel + 1, next);
        here = adjacent ? next : 0;
        next = 0;
        pixel = cell;
      }
      // Interpolation is linear between two centres, so a run of samples there acts as its mean.
      double mass = 1;
      if (step < kDenseStep) {
        mass = run_length(position, cell, step, count - taken);
        position = min(position + 0.5 * (mass - 1) * step, cell + 1);
      }
      const double fraction = fraction_past(cell, position);
      here += mass * (1 - fraction);
      next += mass * fraction;
      taken += mass;
    }
    flush(pixel, here);
    flush(pixel + 1, next);
  }

  // Bounds the taps of all bins together. Neighbouring bins share at most three pixels.
  OPS_INLINE static int64_t max_taps(int bins, int sampling_ratio, int size) {
    const int64_t dense = size + int64_t{3} * bins;
    return sampling_ratio > 0 ? min(dense, int64_t{2} * sampling_ratio * bins) : dense;
  }

  // Where a bin's taps go in an array of max_taps, given its first, whatever the other bins do.
  OPS_INLINE int64_t offset_of(int bin, int first_pixel) const {
    const int64_t highest = max_taps(bins_, sampling_ratio_, size_);
    if (highest == int64_t{2} * sampling_ratio_ * bins_) return int64_t{2} * sampling_ratio_ * bin;
    return first_pixel + int64_t{3} * (bin_size_ < 0 ? bins_ - 1 - bin : bin);
  }

 private:
  // With more samples than this, a pixel weighs under 1e-12 and positions lose their precision.
  static constexpr double kMaxSamples = 0x1p40;
  // Samples further apart than this are cheaper to take one at a time.
  static constexpr double kDenseStep = 0.25;

  // The position of the bin's `i`-th lowest sample, rounded as torchvision rounds it.
  OPS_INLINE double sample(int bin, int64_t i) const {
    const auto index = static_cast<double>(bin_size_ < 0 ? samples_ - 1 - i : i);
    return start_ + bin * bin_size_ + over_samples((index + 0.5) * bin_size_);
  }

  // The usual counts give the same bits without a division, which takes a GPU ten instructions.
  OPS_INLINE double over_samples(double value) const {
    if (samples_ <= 2) return samples_ == 1 ? value : value * 0.5;
    return value / static_cast<double>(samples_);
  }

  template <typename Predicate>
  OPS_INLINE int64_t first_sample(int bin, const Predicate& holds) const {
    int64_t low = 0;
    int64_t high = samples_;
    while (low < high) {
      const int64_t middle = low + (high - low) / 2;
      if (holds(sample(bin, middle))) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    return low;
  }

  // How many of the `left` samples from `position` on come before the next pixel centre.
  OPS_INLINE double run_length(double position, int cell, double step, double left) const {
    if (cell == footprint_.end - 1 || step == 0) return left;
    const double next_centre = position < cell ? cell : cell + 1;
    const double further = (next_centre - position) / step;
    return 1 + floor(min(further, left - 1));
  }

  double start_;
  double bin_size_;  // negative for a flipped ROI
  int64_t samples_ = 0;
  int bins_;
  int sampling_ratio_;
  int size_;
  Span footprint_ = {0, 0};
};

struct AlignGrid {
  using RoiType = Roi;

  int height;
  int width;
  int sampling_ratio;  // samples per bin and axis, or 0 for one per pixel
  bool aligned;

  OPS_INLINE AlignAxis axis(bool vertical, double low, double high, int size) const {
    return {low, high, vertical ? height : width, sampling_ratio, aligned, size};
  }

  OPS_INLINE AlignAxis axis(bool vertical, const Roi& roi, int size) const {
    return axis(vertical, vertical ? roi.y1 : roi.x1, vertical ? roi.y2 : roi.x2, size);
  }

  OPS_INLINE AlignAxis rows(const Roi& roi, int size) const { return axis(true, roi, size); }
  OPS_INLINE AlignAxis columns(const Roi& roi, int size) const { return axis(false, roi, size); }

  // A quick, conservative test, for a positive sampling_ratio: false only if no tap is in `pixels`.
  OPS_INLINE bool may_sample(bool vertical, double low, double high, Span pixels) const {
    constexpr double kMargin = 1.75;  // a tap's reach, the shift if aligned, and rounding
    const double step =
        (high - low) / (static_cast<double>(vertical ? height : width) * sampling_ratio);
    if (!(step > 1 && high - low < 0x1p40)) return true;
    const double next = ceil((pixels.begin - kMargin - low) / step - 0.5);
    return low + (next + 0.5) * step < pixels.end + kMargin;
  }

  // Bounds the taps of one ROI, on both axes.
  OPS_INLINE int64_t max_taps(const View4d& maps) const {
    return AlignAxis::max_taps(height, sampling_ratio, maps.height) +
           AlignAxis::max_taps(width, sampling_ratio, maps.width);
  }
};

}  // namespace detection_ops
