// Rotated ROIAlign's sampling rule.
//
// An ROI's samples form a lattice in its own frame, which is turned against the map:
//
//                 column ->                 A bin is a block of the lattice, and is the mean of
//        row    . . | . . | . .             its samples. That is not separable, so each sample is
//         |     . . | . . | . .             interpolated by itself. A row of the lattice is a
//         v     ----+-----+----             straight line on the map, which is clipped before it
//               . . | . . | . .             is walked. So work follows the samples on the map,
//               . . | . . | . .             however large the ROI.
#pragma once

#include "core/bilinear.h"
#include "core/roi/rotated_roi.h"

namespace detection_ops {

struct RotatedGrid {
  using RoiType = RotatedRoi;

  int height;
  int width;
  int sampling_ratio;  // samples per bin and axis, or 0 for one per pixel
  bool aligned;

  // A higher ratio is lowered to this, or to one sample a pixel if that is more.
  static constexpr int kMaxDenseSamples = 64;
  // A longer ROI has no samples. This keeps their indices in an int, and their positions precise.
  static constexpr double kMaxSide = 0x1p30;
  // In pixels: far more than a position's rounding error, given that limit.
  static constexpr double kMargin = 0x1p-10;

  OPS_INLINE double position(double coordinate) const {
    return aligned ? coordinate - 0.5 : coordinate;
  }

  OPS_INLINE double side(double length) const { return aligned ? length : max(length, 1.0); }

  // Along one axis of a bin.
  OPS_INLINE int samples(double side, int bins) const {
    if (fabs(side) > kMaxSide) return 0;
    if (sampling_ratio == 0) return static_cast<int>(max(ceil(side / bins), 0.0));
    if (sampling_ratio <= kMaxDenseSamples) return sampling_ratio;
    return clamp(static_cast<int>(ceil(fabs(side) / bins)), kMaxDenseSamples, sampling_ratio);
  }
};

struct Position {
  double y;
  double x;
};

// The positions of the samples that read some pixels. They reach one pixel past the outer centres,
// at a map's edges too.
struct Window {
  Position low;
  Position high;

  OPS_INLINE static Window around(Span rows, Span columns) {
    // A sample exactly on the map's limit counts, whichever way its position was rounded.
    constexpr double kSlack = 0x1p-32;
    return {{rows.begin - (1 + kSlack), columns.begin - (1 + kSlack)},
            {rows.end + kSlack, columns.end + kSlack}};
  }

  OPS_INLINE bool contains(Position point) const {
    return point.y >= low.y && point.y <= high.y && point.x >= low.x && point.x <= high.x;
  }
};

// The rows or the columns of a lattice.
class LatticeAxis {
 public:
  LatticeAxis() = default;
  OPS_INLINE LatticeAxis(double side, int bins, int per_bin)
      : per_bin_(per_bin),
        count_(bins * per_bin),
        step_(side / max(count_, 1)),
        middle_((count_ - 1) * 0.5) {}

  OPS_INLINE Span all() const { return {0, count_}; }
  OPS_INLINE int per_bin() const { return per_bin_; }
  OPS_INLINE double spacing() const { return fabs(step_); }
  OPS_INLINE int bin_of(int sample) const { return sample / per_bin_; }

  // Those of `samples` that are in `bin`.
  OPS_INLINE Span in_bin(int bin, Span samples) const {
    return {max(bin * per_bin_, samples.begin), min((bin + 1) * per_bin_, samples.end)};
  }

  // From the ROI's centre, in pixels.
  OPS_INLINE double offset(int sample) const { return (sample - middle_) * step_; }

  // Holds those of `samples` for which `slope * offset(sample)` is in [low, high].
  OPS_INLINE Span solve(Span samples, double slope, double low, double high) const {
    // Any rate this small leaves a sample well within the margin of the middle.
    constexpr double kMinRate = 0x1p-100;
    const double rate = slope * step_;
    const double inverse = 1 / (fabs(rate) < kMinRate ? kMinRate : rate);
    const double a = middle_ + (low - RotatedGrid::kMargin) * inverse;
    const double b = middle_ + (high + RotatedGrid::kMargin) * inverse;
    return {static_cast<int>(clamp(ceil(min(a, b)), samples.begin, samples.end)),
            static_cast<int>(clamp(floor(max(a, b)) + 1, samples.begin, samples.end))};
  }

 private:
  int per_bin_;
  int count_;
  double step_;    // negative for a flipped ROI
  double middle_;  // the index that the ROI's centre would have
};

// The samples of one ROI on one map. There are none if the ROI is not valid.
class SampleLattice {
 public:
  SampleLattice() = default;
  OPS_INLINE SampleLattice(const RotatedGrid& grid, const RotatedRoi& roi, const View4d& maps)
      : centre_{grid.position(roi.y), grid.position(roi.x)},
        cos_(roi.cos),
        sin_(roi.sin),
        height_(maps.height),
        width_(maps.width) {
    const double height = grid.side(roi.height);
    const double width = grid.side(roi.width);
    const int down = grid.samples(height, grid.height);
    const int across = grid.samples(width, grid.width);
    const bool in_reach = max(fabs(roi.x), fabs(roi.y)) < 4 * RotatedGrid::kMaxSide;
    const bool any =
        roi.status == RoiStatus::kValid && maps.area() > 0 && in_reach && min(down, across) > 0;
    rows_ = {height, grid.height, any ? down : 0};
    columns_ = {width, grid.width, any ? across : 0};
    share_ = any ? 1 / (static_cast<double>(down) * across) : 0;
  }

  OPS_INLINE const LatticeAxis& rows() const { return rows_; }
  OPS_INLINE const LatticeAxis& columns() const { return columns_; }
  OPS_INLINE int64_t samples_per_bin() const {
    return int64_t{rows_.per_bin()} * columns_.per_bin();
  }

  // A sample outside it counts as zero.
  OPS_INLINE Window map_window() const { return band_window({0, height_}); }
  OPS_INLINE Window band_window(Span rows) const { return Window::around(rows, {0, width_}); }

  // These two hold every sample in the window, by projecting it on to the ROI's axes.
  OPS_INLINE Span rows_near(const Window& window) const {
    return project(window, rows_, {cos_, -sin_});
  }

  OPS_INLINE Span columns_near(const Window& window) const {
    return project(window, columns_, {sin_, cos_});
  }

  // Where a row passes the middle of the ROI's width.
  OPS_INLINE Position origin_of(int row) const {
    const double offset = rows_.offset(row);
    return {centre_.y + offset * cos_, centre_.x - offset * sin_};
  }

  OPS_INLINE Position position(Position origin, int column) const {
    const double offset = columns_.offset(column);
    return {origin.y + offset * sin_, origin.x + offset * cos_};
  }

  // Exactly those of a row's `columns` that are in the window. They are adjacent, as rounding keeps
  // the positions monotonic. The result's size is never negative.
  OPS_INLINE Span clip(Position origin, Span columns, const Window& window) const {
    if (columns.empty()) return {0, 0};
    if (is_inside(origin, columns.begin, window) && is_inside(origin, columns.end - 1, window))
      return columns;
    columns = columns_.solve(columns, sin_, window.low.y - origin.y, window.high.y - origin.y);
    columns = columns_.solve(columns, cos_, window.low.x - origin.x, window.high.x - origin.x);
    while (!columns.empty() && !is_inside(origin, columns.begin, window)) ++columns.begin;
    while (!columns.empty() && !is_inside(origin, columns.end - 1, window)) --columns.end;
    return columns;
  }

  OPS_INLINE Position clamped(Position position) const {
    return {clamp(position.y, 0, height_ - 1), clamp(position.x, 0, width_ - 1)};
  }

  // For a clamped position. The weights add up to the sample's share of its bin.
  template <typename W>
  OPS_INLINE BilinearTaps<W> taps(Position position) const {
    return {linear_taps<W>(position.y, share_), linear_taps<W>(position.x)};
  }

 private:
  OPS_INLINE bool is_inside(Position origin, int column, const Window& window) const {
    return window.contains(position(origin, column));
  }

  OPS_INLINE Span project(const Window& window, const LatticeAxis& axis, Position direction) const {
    const double top = (window.low.y - centre_.y) * direction.y;
    const double bottom = (window.high.y - centre_.y) * direction.y;
    const double left = (window.low.x - centre_.x) * direction.x;
    const double right = (window.high.x - centre_.x) * direction.x;
    if (axis.all().empty()) return {0, 0};
    return axis.solve(axis.all(), 1, min(top, bottom) + min(left, right),
                      max(top, bottom) + max(left, right));
  }

  Position centre_;
  double cos_;
  double sin_;
  double share_;
  LatticeAxis rows_;
  LatticeAxis columns_;
  int height_;  // of the map
  int width_;
};

// The pixels under the ROI's upright hull.
struct RotatedFootprint : Footprint {
  double area;  // estimates those under the ROI itself, which may be far fewer
};

OPS_INLINE RotatedFootprint footprint_of(const RotatedGrid& grid, const RotatedRoi& roi,
                                         const View4d& maps) {
  const double width = fabs(grid.side(roi.width));
  const double height = fabs(grid.side(roi.height));
  if (roi.status != RoiStatus::kValid || max(width, height) > RotatedGrid::kMaxSide) return {};
  const auto pixels = [&](double centre, double extent, int size) {
    const double low = grid.position(centre) - (extent / 2 + RotatedGrid::kMargin);
    const double high = grid.position(centre) + (extent / 2 + RotatedGrid::kMargin);
    if (high < -1 || low > size || size == 0) return Span{0, 0};
    return Span{static_cast<int>(clamp(low, 0, size - 1)),
                static_cast<int>(clamp(high + 1, 0, size - 1)) + 1};
  };
  const Span rows = pixels(roi.y, fabs(roi.sin) * width + fabs(roi.cos) * height, maps.height);
  const Span columns = pixels(roi.x, fabs(roi.cos) * width + fabs(roi.sin) * height, maps.width);
  if (rows.empty() || columns.empty()) return {};
  const double hull = static_cast<double>(rows.size()) * columns.size();
  return {{rows, columns}, min((width + 1) * (height + 1), hull)};
}

}  // namespace detection_ops
