// ROIPool's bins, and its rule for the maximum.
#pragma once

#include "core/roi/roi.h"

namespace detection_ops {

// Whether `value` replaces `best` as a running maximum. As in max_pool2d, NaN does.
template <typename V>
OPS_INLINE auto replaces_maximum(const V& value, const V& best) {
  return (value > best) | is_nan(value);
}

// The new running maximum, by the same rule. For scalars, its only branch is seldom taken.
template <typename V>
OPS_INLINE V running_maximum(const V& value, const V& best) {
  return is_nan(value) ? value : max(best, value);
}

// One axis of one ROI. Edges are computed in integers: in floating point, 7 * (57 / 7) exceeds 57.
class PoolAxis {
 public:
  OPS_INLINE PoolAxis(double low, double high, int bins, int size)
      : start_(corner(low)), extent_(max(corner(high) - start_ + 1, 1)), bins_(bins), size_(size) {}

  OPS_INLINE Span footprint() const { return on_map(0, extent_); }

  OPS_INLINE Span pixels_of(int bin) const {
    return on_map(bin * extent_ / bins_, ceil_div((bin + 1) * extent_, bins_));
  }

  // The bins that hold any of `pixels`, which must overlap footprint().
  OPS_INLINE Span bins_overlapping(Span pixels) const {
    const int64_t begin = max(pixels.begin - start_, 0);
    const int64_t end = min(pixels.end - start_, extent_);
    return {static_cast<int>(begin * bins_ / extent_),
            static_cast<int>(ceil_div(end * bins_, extent_))};
  }

 private:
  // The clamp keeps `bins * extent` within 63 bits.
  OPS_INLINE static int64_t corner(double coordinate) {
    return static_cast<int64_t>(round(clamp(coordinate, -0x1p46, 0x1p46)));
  }

  OPS_INLINE Span on_map(int64_t begin, int64_t end) const {
    return {static_cast<int>(clamp(start_ + begin, 0, size_)),
            static_cast<int>(clamp(start_ + end, 0, size_))};
  }

  int64_t start_;
  int64_t extent_;
  int bins_;
  int size_;
};

struct PoolGrid {
  using RoiType = Roi;

  int height;
  int width;

  OPS_INLINE PoolAxis axis(bool vertical, double low, double high, int size) const {
    return {low, high, vertical ? height : width, size};
  }

  OPS_INLINE PoolAxis axis(bool vertical, const Roi& roi, int size) const {
    return axis(vertical, vertical ? roi.y1 : roi.x1, vertical ? roi.y2 : roi.x2, size);
  }

  OPS_INLINE PoolAxis rows(const Roi& roi, int size) const { return axis(true, roi, size); }
  OPS_INLINE PoolAxis columns(const Roi& roi, int size) const { return axis(false, roi, size); }
};

// The argmax of a bin that holds no pixel.
constexpr int32_t kNoPixel = -1;

}  // namespace detection_ops
