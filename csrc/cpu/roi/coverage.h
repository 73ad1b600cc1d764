// The union of the ROIs' footprints on a map, for staging only those pixels, a band at a time.
#pragma once

#include <algorithm>
#include <vector>

#include "cpu/roi/bands.h"
#include "cpu/roi/channel_block.h"

namespace detection_ops::cpu {

class Coverage {
 public:
  // To nothing, or to the whole map.
  void reset(const View4d& maps, bool covered) {
    bands_ = Bands(maps);
    cells_ = ceil_div(maps.width, kCell);
    tallest_ = 0;
    covered_.assign(int64_t{maps.height} * cells_, covered ? 1 : 0);
  }

  void add(const Footprint& footprint) {
    for (int y = footprint.rows.begin; y < footprint.rows.end; ++y) {
      char* row = covered_.data() + int64_t{y} * cells_;
      std::fill(row + footprint.columns.begin / kCell, row + ceil_div(footprint.columns.end, kCell),
                1);
    }
    tallest_ = max(tallest_, bands_.holding(footprint.rows).size());
  }

  // The rows that a ring buffer needs, to hold any ROI that ends in its latest band: a power of
  // two.
  int64_t window() const {
    int64_t rows = bands_.rows();
    for (int64_t bands = 1; bands < tallest_; bands *= 2) rows *= 2;
    return rows;
  }

  // Copies the covered runs of pixels in `band`. The rest is never read.
  template <typename T>
  void stage(const ChannelBlock<T>& features, int band, HwcView<Wide<T>> copy) const {
    const View4d& maps = features.maps;
    const auto [top, bottom] = bands_.rows_of({band, band + 1}, maps.height);
    const int together = rows_contiguous(maps) ? bottom - top : 1;
    for (int y = top; y < bottom; y += together) {
      for_each_run({y, y + together}, maps.width,
                   [&](Span run) { features.pack_run(y, run.begin, run.size(), copy); });
    }
  }

 private:
  static constexpr int kCell = tuning::kCoverageCell;

  // Takes `rows` as one long row.
  template <typename Visit>
  void for_each_run(Span rows, int width, const Visit& visit) const {
    Span run = {0, 0};
    for (int y = rows.begin; y < rows.end; ++y) {
      const char* const row = covered_.data() + int64_t{y} * cells_;
      const char* const row_end = row + cells_;
      const auto column = [&](const char* cell) {
        return (y - rows.begin) * width + min(static_cast<int>(cell - row) * kCell, width);
      };
      for (const char* cell = std::find(row, row_end, 1); cell != row_end;
           cell = std::find(cell, row_end, 1)) {
        if (run.empty() || column(cell) - run.end > tuning::kCoverageGap) {
          if (!run.empty()) visit(run);
          run.begin = column(cell);
        }
        cell = std::find(cell, row_end, 0);
        run.end = column(cell);
      }
    }
    if (!run.empty()) visit(run);
  }

  Bands bands_;
  int cells_ = 0;    // in a row
  int tallest_ = 0;  // the most bands that one ROI spans
  std::vector<char> covered_;
};

}  // namespace detection_ops::cpu
