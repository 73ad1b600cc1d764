// A map's rows in bands, and ROIs sorted or binned by band.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "cpu/common/threads.h"
#include "cpu/roi/decoded_rois.h"
#include "cpu/roi/tuning.h"

namespace detection_ops::cpu {

class Bands {
 public:
  Bands() = default;

  // Of at least this many rows, up to 2^30.
  explicit Bands(double min_rows) {
    while (rows() < min(min_rows, 0x1p30)) ++shift_;
  }

  // Each is long enough to stream.
  explicit Bands(const View4d& maps) : Bands(double{tuning::kBandPixels} / max(maps.width, 1)) {}

  // A power of two, so that no band wraps round in a ring buffer of rows.
  int rows() const { return 1 << shift_; }

  // How many bands hold the rows above row `y`.
  int above(int y) const { return static_cast<int>((int64_t{y} + rows() - 1) >> shift_); }

  // The bands that hold any of these rows, which are {0, 0} if there are none.
  Span holding(Span span) const { return {span.begin >> shift_, above(span.end)}; }

  // The rows of some bands of a map.
  Span rows_of(Span bands, int height) const {
    return {bands.begin << shift_, static_cast<int>(min(int64_t{bands.end} << shift_, height))};
  }

  // Lists each ROI, in their given order, under every band that holds some of `rows_of_roi(k)`.
  template <typename RowsOf>
  Buckets bin(Buckets::Items rois, int height, const RowsOf& rows_of_roi) const {
    Scratch<Span> memory;
    Span* spans = memory.reserve(rois.count);
    const int grain =
        clamp(rois.count / (4 * thread_count()), tuning::kMinBinnedPerTask, tuning::kRoisPerTask);
    for_each_span(rois.count, grain, [&](Span some) {
      for (int i = some.begin; i < some.end; ++i) spans[i] = holding(rows_of_roi(rois.first[i]));
    });
    return {above(height), [&](const auto& put) {
              for (int i = 0; i < rois.count; ++i) {
                for (int band = spans[i].begin; band < spans[i].end; ++band)
                  put(rois.first[i], band);
              }
            }};
  }

  // Orders ROIs by the band in which `footprint(k)` ends, and then from left to right.
  template <typename ReachOf>
  std::vector<int> top_down(Buckets::Items rois, const ReachOf& footprint) const {
    std::vector<std::array<int, 3>> places;
    places.reserve(rois.count);
    for (const int k : rois) {
      const Footprint pixels = footprint(k);
      places.push_back({above(pixels.rows.end), pixels.columns.begin, k});
    }
    std::sort(places.begin(), places.end());
    std::vector<int> order(rois.count);
    for (int i = 0; i < rois.count; ++i) order[i] = places[i].back();
    return order;
  }

 private:
  int shift_ = 0;
};

}  // namespace detection_ops::cpu
