// A map's rows in bands, and the sort of ROIs by band.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "cpu/roi/decoded_rois.h"
#include "cpu/roi/tuning.h"

namespace detection_ops::cpu {

// Each band is long enough to stream.
class Bands {
 public:
  Bands() = default;

  explicit Bands(const View4d& maps) {
    while (rows() * max(maps.width, 1) < tuning::kBandPixels) ++shift_;
  }

  // A power of two, so that no band wraps round in a ring buffer of rows.
  int rows() const { return 1 << shift_; }

  // How many bands hold the rows above row `y`.
  int above(int y) const { return static_cast<int>((int64_t{y} + rows() - 1) >> shift_); }

  int spanned_by(Span span) const { return above(span.end) - (span.begin >> shift_); }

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
